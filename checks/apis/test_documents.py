"""Every operation of real documents is listed, and the official clients accept the lists."""

import json
import re
from collections import Counter

import pytest
from jsonschema import Draft202012Validator

from apis.support import get_document_path, get_installed_path, list_example_paths
from harness.official_clients import CLIENTS, RequestPlan, run_client
from harness.paths import get_program_path
from harness.processes import run_command, start_http_server
from harness.schema import MODERN

# The tools of each group fit in one page, which is all that some of the clients fetch.
GROUPS = [["github.json", "petstore.yaml", "stripe.yaml"], ["kubernetes.json"], []]
MAX_SCHEMA_BYTES = 33_000
# Validating a schema in Python is slow, so only about this many of each group's are validated.
SAMPLE_COUNT = 40
# Each client at its latest revision.
LATEST_CLIENTS = list(dict(reversed(CLIENTS)).items())
# Prints the number of operations in each document, as PyYAML reads it.
COUNT_SCRIPT = """
import json, sys, yaml
METHODS = {"get", "head", "post", "put", "patch", "delete", "options", "trace"}
for path in sys.argv[1:]:
    with open(path, "rb") as file:
        root = json.load(file) if path.endswith("json") else yaml.load(file, yaml.CBaseLoader)
    def resolve(item):
        keys, target = item.get("$ref", "#").split("/")[1:], root if "$ref" in item else item
        for key in keys:
            target = target[key.replace("~1", "/")]
        return target
    print(sum(len(METHODS & resolve(item).keys()) for item in root.get("paths", {}).values()))
"""


@pytest.fixture(scope="module", params=GROUPS, ids=["github-stripe", "kubernetes", "examples"])
def documents(request):
    paths = [get_document_path(name) for name in request.param] or list_example_paths()
    return {f"d{index}": path for index, path in enumerate(paths)}


@pytest.fixture(scope="module")
def url(documents, tmp_path_factory):
    """One server for the group. No operation is called."""
    config = tmp_path_factory.mktemp("apis") / "tercet.toml"
    tables = [
        f"[apis.{name}]\nspec = '{path}'\nwrites = true\n" for name, path in documents.items()
    ]
    config.write_text("".join(tables))
    options = ["--budget=none", "--max-result-tokens=none", "--listen=127.0.0.1:0"]
    with start_http_server([get_program_path("tercet"), "serve", str(config), *options]) as url:
        yield url


@pytest.fixture(scope="module")
def operation_counts(documents):
    python = get_installed_path("TERCET_API_ENVIRONMENT") / "bin/python"
    output = run_command([str(python), "-c", COUNT_SCRIPT, *map(str, documents.values())])
    return +Counter(dict(zip(documents, map(int, output.split()), strict=True)))


@pytest.mark.parametrize(("client", "revision"), LATEST_CLIENTS)
def test_official_client_lists_every_operation(client, revision, url, operation_counts):
    lists = run_client(client, RequestPlan(url, handshake=revision < MODERN)).lists
    assert Counter(tool["name"].split("__")[0] for tool in lists["tools"]) == operation_counts
    assert len(lists["resourceTemplates"]) > 50


def test_names_are_legal_and_schemas_are_valid_and_bounded(url):
    tools = run_client("typescript", RequestPlan(url, handshake=False)).lists["tools"]
    for index, tool in enumerate(tools):
        schema = tool["inputSchema"]
        text = json.dumps(schema, separators=(",", ":"), ensure_ascii=False)
        assert re.fullmatch(r"[\w-]{1,64}", tool["name"], re.ASCII)
        assert all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in schema["properties"])
        assert len(text.encode()) <= MAX_SCHEMA_BYTES
        if index % (len(tools) // SAMPLE_COUNT) == 0:
            Draft202012Validator.check_schema(schema)
