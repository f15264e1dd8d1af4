"""The official clients, against `tercet serve` on Chinook."""

import json
import sqlite3
from contextlib import closing

import pytest

from harness.official_clients import CLIENTS, RequestPlan, run_client
from harness.paths import get_data_path
from harness.processes import TRANSPORTS, Transport, build_serve_commands

CHINOOK = "chinook/chinook.sqlite"
TRACKS_SQL = "SELECT TrackId, Name, Composer, Bytes FROM Track WHERE TrackId <= 100 ORDER BY 1"
QUESTION = "Which genre sells best in São Paulo?"


def query_sqlite(query: str) -> list[list[object]]:
    with closing(
        sqlite3.connect(f"{get_data_path(CHINOOK).as_uri()}?mode=ro", uri=True)
    ) as database:
        return [list(row) for row in database.execute(query)]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("client", "revision"), CLIENTS)
def test_client_uses_chinook(client: str, revision: str, transport: Transport) -> None:
    queries = [TRACKS_SQL, "SELECT 9007199254740993", "SELECT * FROM Trak"]
    with build_serve_commands(str(get_data_path(CHINOOK))).open_endpoint(transport) as server:
        plan = RequestPlan(
            server,
            handshake=revision < "2026-07-28",
            calls=[{"name": "run_sql_query", "arguments": {"query": query}} for query in queries],
            reads=["db://chinook/schema", "db://chinook/tables/Genre"],
            prompts=[{"name": "analyze", "arguments": {"question": QUESTION}}],
        )
        report = run_client(client, plan)

    assert report.revision == revision

    lists = report.lists
    assert [tool["name"] for tool in lists["tools"]] == ["describe_schema", "run_sql_query"]
    assert "db://chinook/schema" in [resource["uri"] for resource in lists["resources"]]
    assert [template["uriTemplate"] for template in lists["resourceTemplates"]] == [
        "db://chinook/tables/{table}"
    ]
    assert [prompt["name"] for prompt in lists["prompts"]] == ["analyze"]

    tracks, big_integer, misspelt = report.calls
    assert tracks["structuredContent"]["columns"] == ["TrackId", "Name", "Composer", "Bytes"]
    assert tracks["structuredContent"]["rows"] == query_sqlite(TRACKS_SQL)
    assert json.loads(tracks["content"][0]["text"]) == tracks["structuredContent"]
    assert big_integer["structuredContent"]["rows"] == [["9007199254740993"]]
    assert misspelt["isError"] is True
    assert "Track" in misspelt["content"][0]["text"]

    schema, genre = (read["contents"][0]["text"] for read in report.reads)
    for [table] in query_sqlite("SELECT name FROM sqlite_master WHERE type = 'table'"):
        assert str(table) in schema
    assert "GenreId" in genre
    assert "InvoiceLineId" not in genre

    prompt = json.dumps(report.prompts[0]["messages"], ensure_ascii=False)
    assert QUESTION in prompt
    assert "InvoiceLineId" in prompt
