"""The README's first command."""

from harness.client import connect_client
from harness.paths import get_program_path
from harness.processes import start_http_server
from harness.schema import MODERN


def test_demo_counts_open_orders() -> None:
    command = [get_program_path("tercet"), "serve", "--demo", "--http", "--listen", "127.0.0.1:0"]
    with start_http_server(command) as url, connect_client(url, MODERN) as client:
        count_rows, status_rows = (
            client.call_tool("run_sql_query", query=query)["structuredContent"]["rows"]
            for query in [
                "SELECT count(*) FROM orders WHERE status = 'open'",
                "SELECT status, count(*) FROM orders GROUP BY status",
            ]
        )
    assert count_rows == [[dict(status_rows)["open"]]]
