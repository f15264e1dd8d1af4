"""The official clients, through one gateway to old and new real servers and a database."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.client import connect_client
from harness.official_clients import CLIENTS, RequestPlan, run_client
from harness.paths import get_data_path, get_program_path
from harness.processes import build_serve_commands, run_command, start_http_server
from harness.schema import MODERN

FEATURES_URI = "demo://resource/static/document/features.md"


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("gateway")
    git = ["git", "-C", str(directory), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run_command([*git, "init"])
    run_command([*git, "commit", "--allow-empty", "--message", "The first commit"])
    (directory / "tercet.toml").write_text(f"""
        databases.chinook = {{ url = '{get_data_path("chinook/chinook.sqlite")}', ad_hoc = true }}
        [servers]
        everything.command = "mcp-server-everything"
        git = {{ command = "mcp-server-git", deny = ["git_reset"] }}
        time.command = "mcp-server-time"
        memory.command = "mcp-server-memory"
        memory.env.MEMORY_FILE_PATH = '{directory / "memory.jsonl"}'
    """)
    return directory


def build_gateway_command(project_directory: Path, *sources: str) -> list[str]:
    serve_command = build_serve_commands(
        str(project_directory / "tercet.toml"), *sources, "--budget", "none"
    ).http
    return [
        "env",
        f"TERCET_CATALOG_DIR={project_directory}/catalogs",
        *serve_command,
        "--timeout",
        "120",
    ]


@pytest.fixture(scope="module")
def url(project_directory: Path) -> Iterator[str]:
    with start_http_server(build_gateway_command(project_directory)) as url:
        wait_for_servers(url, ["everything", "git", "time", "memory"])
        yield url


def wait_for_servers(url: str, servers: list[str]) -> None:
    """Waits until each of `servers` is listed. Under load a server can miss the first list."""
    with connect_client(url, "2025-11-25") as client:
        notification = "notifications/tools/list_changed"
        while not all(
            f'"{server}__' in json.dumps(client.get_result("tools/list")) for server in servers
        ):
            client.wait_for_message(notification)
            client.server_messages.clear()


@pytest.mark.parametrize(("client", "revision"), CLIENTS)
def test_client_uses_each_source(
    client: str, revision: str, url: str, project_directory: Path
) -> None:
    entity = {"name": f"{client} {revision}", "entityType": "client", "observations": ["came"]}
    time_arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    calls = {
        "everything__get-sum": ({"a": 40, "b": 2.5}, "42.5"),
        "memory__create_entities": ({"entities": [entity]}, entity["name"]),
        "git__git_log": ({"repo_path": str(project_directory)}, "The first commit"),
        "time__convert_time": (time_arguments, "T21:00:00+09:00"),
        "run_sql_query": ({"query": "SELECT count(*) FROM Track"}, "[[3503]]"),
    }
    plan = RequestPlan(
        url,
        handshake=revision < MODERN,
        calls=[{"name": name, "arguments": arguments} for name, (arguments, _) in calls.items()],
        reads=[FEATURES_URI, "demo://resource/dynamic/text/7", "db://chinook/tables/Genre"],
        prompts=[{"name": "everything__args-prompt", "arguments": {"city": "Oslo"}}],
    )
    report = run_client(client, plan)

    assert report.revision == revision
    tools = {tool["name"] for tool in report.lists["tools"]}
    assert tools >= calls.keys()
    assert "git__git_reset" not in tools
    for result, (_, expected) in zip(report.calls, calls.values(), strict=True):
        assert not result.get("isError"), result
        assert expected in result["content"][0]["text"]
    for read, expected in zip(report.reads, ["Features", "Resource 7", "GenreId"], strict=True):
        assert expected in read["contents"][0]["text"]
    assert "Oslo" in json.dumps(report.prompts[0]["messages"])


def test_servers_cover_modern_and_handshake_revisions(project_directory: Path) -> None:
    call = [
        get_program_path("tercet"),
        "call",
        "--json",
        "--from",
        str(project_directory / "tercet.toml"),
    ]
    assert "resultType" in json.loads(
        run_command([*call, "time__get_current_time", "timezone=UTC"])
    )
    assert "resultType" not in json.loads(run_command([*call, "memory__read_graph"]))


@pytest.mark.parametrize("revision", [MODERN, "2025-11-25"])
def test_input_requests_and_progress_of_a_handshake_server_are_forwarded(
    revision: str, url: str
) -> None:
    with connect_client(url, revision) as client:
        sampled = client.call_tool("everything__trigger-sampling-request", prompt="A capital?")
        assert "Paris" in sampled["content"][0]["text"]
        client.call_tool("everything__trigger-elicitation-request")
        assert len(client.get_received_params("elicitation/create")) == 1

        name, arguments = (
            "everything__trigger-long-running-operation",
            {"duration": 0.3, "steps": 3},
        )
        client.get_result("tools/call", name=name, arguments=arguments, _meta={"progressToken": 7})
        assert [
            params["progress"] for params in client.get_received_params("notifications/progress")
        ] == [1, 2, 3]

        reference = {"type": "ref/prompt", "name": "everything__completable-prompt"}
        argument = {"name": "department", "value": "En"}
        completed = client.get_result("completion/complete", ref=reference, argument=argument)
        assert completed["completion"]["values"] == ["Engineering"]


def test_resources_and_links_of_duplicate_servers_resolve(project_directory: Path) -> None:
    host_file = project_directory / ".mcp.json"
    host_file.write_text(json.dumps({"mcpServers": {"twin": {"command": "mcp-server-everything"}}}))
    with start_http_server(build_gateway_command(project_directory, str(host_file))) as url:
        wait_for_servers(url, ["everything", "twin"])
        with connect_client(url, MODERN) as client:
            uris = [
                resource["uri"] for resource in client.get_result("resources/list")["resources"]
            ]
            assert {
                f"tercet://{server}/{FEATURES_URI}" for server in ["everything", "twin"]
            } <= set(uris)
            blocks = client.call_tool("twin__get-resource-links", count=2)["content"]
            links = [block["uri"] for block in blocks if block["type"] == "resource_link"]
            assert [link.split("/")[2] for link in links] == ["twin", "twin"]
            for uri in uris + links:
                assert client.get_result("resources/read", uri=uri)["contents"][0]["uri"] == uri
