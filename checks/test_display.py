"""`display_query_result` on Chinook, in the official Inspector."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from harness.paths import CHECKS_DIRECTORY, get_data_path
from harness.processes import TIMEOUT_SECONDS, build_serve_commands, run_command, start_http_server

MARKUP = "<img src=x onerror=document.body.remove()>"
SALES = "round(sum(Total), 2) AS revenue FROM Invoice"
CASES = {
    "table": {
        "query": f"SELECT Name, Composer, '{MARKUP}' AS markup, Bytes FROM Track WHERE AlbumId < 9"
    },
    "bar": {
        "query": f"SELECT BillingCountry AS country, {SALES} GROUP BY 1 ORDER BY 2 DESC LIMIT 12"
    },
    "line": {
        "query": f"SELECT strftime('%Y', InvoiceDate) AS year, BillingCountry AS country, {SALES} "
        "WHERE country IN ('Brazil', 'Canada', 'France', 'USA') GROUP BY 1, 2"
    },
    "area": {
        "query": f"SELECT strftime('%Y-%m', InvoiceDate) AS month, {SALES} GROUP BY 1",
        "chart": "area",
    },
    "scatter": {"query": "SELECT Milliseconds / 1000 AS seconds, Bytes FROM Track"},
}


def test_inspector_renders_table_and_each_chart(tmp_path: Path) -> None:
    database = get_data_path("chinook/chinook.sqlite")
    script = str(CHECKS_DIRECTORY / "typescript/query-view.ts")
    with start_http_server(build_serve_commands(str(database)).http) as url:
        # The Inspector stores its settings in the home directory.
        command = ["env", f"HOME={tmp_path}", "node", script, url, str(tmp_path)]
        report = json.loads(run_command(command, json.dumps(CASES), 3 * TIMEOUT_SECONDS))

    with closing(sqlite3.connect(f"file:{database}?immutable=1", uri=True)) as connection:
        for name, arguments in CASES.items():
            view, rows = report[name], connection.execute(arguments["query"]).fetchall()
            kinds = [title.split()[0].lower() for title in view["charts"]]
            assert kinds == ([] if name == "table" else [name])
            assert len(set(view["colors"])) == 2
            assert float(view["firstRow"][-1]) == max(row[-1] for row in rows)
            _, *records = csv.reader(io.StringIO(view["csv"]))
            assert records == [["" if cell is None else str(cell) for cell in row] for row in rows]
    assert MARKUP in report["table"]["firstRow"]
