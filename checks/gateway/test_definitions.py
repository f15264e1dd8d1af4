"""The official clients accept the gateway's lists, whatever definitions an upstream sends."""

import json
import sys

import pytest

from gateway import listing_server
from gateway.mutations import VALID_DEFINITIONS, build_valid_definition, generate_definitions
from harness.client import connect_client
from harness.official_clients import CLIENTS, RequestPlan, run_client
from harness.paths import get_program_path
from harness.schema import MODERN, REVISIONS

SEED = 1
# With this many for each member, every list fits in one page.
EDGE_CASE_COUNT = 6


def write_lists(directory, step=1):
    """Writes every `step`th generated definition of each list, starting with the valid one."""
    for name in VALID_DEFINITIONS:
        definitions = generate_definitions(name, SEED, EDGE_CASE_COUNT)[::step]
        (directory / name).write_text(f"[{','.join(definitions)}]")
    return directory


@pytest.fixture(scope="module")
def lists_directory(tmp_path_factory):
    return write_lists(tmp_path_factory.mktemp("lists"))


def build_gateway_command(source, directory):
    """Returns the command that serves the lists in `directory` from a source of kind `source`."""
    upstream = [sys.executable, listing_server.__file__, str(directory)]
    command = [get_program_path("tercet"), "serve", "--budget", "none"]
    if source == "unnamed":
        return [*command, "--", *upstream, MODERN]
    if source == "saved":
        lists = ",".join(f'"{name}":{(directory / name).read_text()}' for name in VALID_DEFINITIONS)
        (directory / "catalog.json").write_text(f"{{{lists}}}")
        return [*command, str(directory / "catalog.json")]
    entry = {"command": upstream[0], "args": [*upstream[1:], "2025-11-25"]}
    (directory / ".mcp.json").write_text(json.dumps({"mcpServers": {"up": entry}}))
    return [*command, str(directory / ".mcp.json")]


@pytest.mark.parametrize(("client", "revision"), CLIENTS)
def test_official_client_accepts_every_list(client, revision, lists_directory):
    command = build_gateway_command("unnamed", lists_directory)
    lists = run_client(client, RequestPlan(command, handshake=revision < MODERN)).lists
    for name, (key, _) in VALID_DEFINITIONS.items():
        keys = [definition[key] for definition in lists[name]]
        assert build_valid_definition(name, "valid")[key] in keys
        # Most mutations are repaired rather than withheld.
        assert len(keys) > len(generate_definitions(name, SEED, EDGE_CASE_COUNT)) / 2


@pytest.mark.parametrize(
    ("source", "revision"), [*(("named", revision) for revision in REVISIONS), ("saved", MODERN)]
)
def test_lists_match_the_schema_and_keep_the_valid_definition(source, revision, tmp_path):
    # Validation in Python is slow, so these lists are a sample.
    command = build_gateway_command(source, write_lists(tmp_path, step=11))
    # The result budget would add an alternative to the valid output schema.
    command.append("--max-result-tokens=none")
    with connect_client(command, revision) as client:
        for method, name in listing_server.LISTS.items():
            expected = build_valid_definition(name, "valid")
            if source == "named" and VALID_DEFINITIONS[name][0] == "name":
                expected["name"] = "up__valid"
            if name == "tools":
                # The gateway drives a task of 2025-11-25 itself, so no client may request one.
                expected["execution"] = {"taskSupport": "forbidden"}
            assert expected in client.get_result(method)[name]
