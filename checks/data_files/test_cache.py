"""The cache of imports, across processes, and data files among other sources."""

import json
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from data_files.support import serve_sources, write_config
from harness.paths import get_program_path
from harness.processes import run_command

SUM_QUERY = "SELECT count(*), sum(n) FROM numbers"


def write_numbers(directory: Path, row_count: int) -> Path:
    path = directory / "numbers.csv"
    path.write_text("n,label\n" + "".join(f"{n},row {n}\n" for n in range(row_count)))
    return path


def fetch_sum(path: Path) -> list[list[int]]:
    with serve_sources(path) as client:
        return client.fetch_rows(SUM_QUERY)


def list_databases(cache_directory: Path) -> list[Path]:
    return [path for path in cache_directory.glob("*/*.tercet-cache") if path.stem != "manifest"]


def test_processes_share_one_private_import(tmp_path: Path, cache_directory: Path) -> None:
    path = write_numbers(tmp_path, 20_000)
    expected = [[20_000, sum(range(20_000))]]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(fetch_sum, [path] * 3)) == [expected] * 3
    (database,) = list_databases(cache_directory)
    assert [stat.S_IMODE(own.stat().st_mode) for own in (database.parent, database)] == [
        0o700,
        0o600,
    ]
    written = database.stat().st_mtime_ns
    assert fetch_sum(path) == expected
    assert database.stat().st_mtime_ns == written
    assert list(tmp_path.iterdir()) == [path]


def test_import_reports_progress_and_survives_a_kill(tmp_path: Path, cache_directory: Path) -> None:
    row_count = 500_000
    path = write_numbers(tmp_path, row_count)
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "progressToken": 1,
    }
    call = {"name": "run_sql_query", "arguments": {"query": SUM_QUERY}, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    command = [get_program_path("tercet"), "serve", str(path)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdin
        assert server.stdout
        print(json.dumps(request), file=server.stdin, flush=True)
        progress = json.loads(server.stdout.readline())["params"]
        server.kill()
    assert 0 < progress["progress"] <= progress["total"] == path.stat().st_size
    assert not list(cache_directory.glob("*/manifest.*"))
    assert fetch_sum(path) == [[row_count, sum(range(row_count))]]
    assert len(list_databases(cache_directory)) == 1


def test_listing_imports_nothing(tmp_path: Path, cache_directory: Path) -> None:
    with serve_sources(write_numbers(tmp_path, 3)) as files:
        assert len(files.client.get_result("tools/list")["tools"]) == 2
        assert "db://files/schema" in json.dumps(files.client.get_result("resources/list"))
    assert not cache_directory.exists()


def test_directory_does_not_bypass_exclusions(tmp_path: Path) -> None:
    (tmp_path / "staff.csv").write_text("name,salary\nAda,90000\n")
    (tmp_path / "notes.md").write_text("notes")
    settings = "exclude_columns = ['staff.salary']\n[folders.project]\npath = '.'"
    with serve_sources(write_config(tmp_path, "*.csv", settings)) as files:
        assert files.fetch_rows("SELECT name FROM staff") == [["Ada"]]
        assert "90000" not in files.fetch_error("SELECT salary FROM staff")
        assert "salary" not in files.describe_schema()
        (tmp_path / "later.csv").write_text("id\n1\n")
        resources = json.dumps(files.client.get_result("resources/list"))
        assert "notes.md" in resources
        assert "staff.csv" not in resources
        assert "later.csv" not in resources


def test_init_writes_the_files_of_the_command_line(tmp_path: Path) -> None:
    write_numbers(tmp_path, 3)
    (tmp_path / "items.json").write_text('\ufeff [{"n": 2, "item": "tea"}]', encoding="utf-8")
    tercet = get_program_path("tercet")
    subprocess.run([tercet, "init", "numbers.csv", "items.json"], cwd=tmp_path, check=True)
    config = tmp_path / "tercet.toml"
    assert 'files = ["numbers.csv", "items.json"]' in config.read_text()
    query = "query=SELECT label, item FROM numbers JOIN items USING (n)"
    assert "tea" in run_command([tercet, "call", "run_sql_query", query, "--from", str(config)])
