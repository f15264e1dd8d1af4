"""The time and memory to store a large result."""

import json
import sys
from functools import partial
from pathlib import Path

from harness.schema import MODERN
from suite.cases import CaseRun, Part, Rows
from suite.connections import HttpConnection, get_memory_megabytes, get_text
from suite.programs import build_program

# Its reply is serialised in advance, so that it leaves the cores to Tercet.
UPSTREAM = """
import json, sys
results = {
    "initialize": b'{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},'
        b'"serverInfo":{"name":"large","version":"1"}}',
    "tools/list": b'{"tools":[{"name":"read","inputSchema":{"type":"object"}}]}',
    "tools/call": open("result.json", "rb").read(),
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        outcome = [b'"result":', result] if result else [b'"error":{"code":-32601,"message":""}']
        head = b'{"jsonrpc":"2.0","id":%s,' % json.dumps(request["id"]).encode()
        sys.stdout.buffer.writelines([head, *outcome, b"}\\n"])
        sys.stdout.flush()
"""


def generate_log(size: int) -> str:
    line = '2026-01-25T14:30:00Z INFO request {:08} "GET /orders" finished in 12 ms\n'
    return "".join(map(line.format, range(size // len(line.format(0)))))


def generate_records(size: int) -> str:
    record = '{{"id":1{:07},"customer":"Customer 42","status":"paid","total":19.99}}'
    return f"[{','.join(map(record.format, range(size // (len(record.format(0)) + 1))))}]"


def create_upstream(text: str) -> str:
    """Writes a server whose tool `large__read` returns `text`, and returns its configuration."""
    Path("result.json").write_text(json.dumps({"content": [{"type": "text", "text": text}]}))
    Path("upstream.py").write_text(UPSTREAM)
    return f"servers.large = {{ command = '{sys.executable}', args = ['upstream.py'] }}\n"


def measure_large_result(kind: str, megabytes: int, run: CaseRun) -> Rows:
    text = (generate_log if kind == "Log" else generate_records)(megabytes * 1_000_000)
    Path("tercet.toml").write_text(create_upstream(text))
    command = [build_program("tercet"), "serve", "--listen", "127.0.0.1:PORT"]

    def run_round() -> dict[str, float]:
        with HttpConnection(command, MODERN) as server:
            server.call_method("tools/list")
            seconds, result = server.call_method("tools/call", name="large__read")
            assert "result://" in get_text(result), result
            return {
                "Until the preview, ms": seconds * 1e3,
                "CPU, ms": server.process.get_cpu_seconds() * 1e3,
                "Peak memory, MB": get_memory_megabytes(server.process.pid),
            }

    return run.run_rounds({f"{kind}, {megabytes} MB": run_round})


TABLES: Part = {
    "A large result": {
        f"result-{kind.lower()}-{megabytes}mb": partial(measure_large_result, kind, megabytes)
        for kind in ("Log", "JSON")
        for megabytes in (3, 30)
    }
}
