"""Runs commands, and servers that stop at the end of a `with` block."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.paths import get_program_path

# The timeout of every wait. It is long enough that machine load alone does not reach it.
TIMEOUT_SECONDS = 120

Transport = Literal["stdio", "http"]
TRANSPORTS: tuple[Transport, ...] = ("stdio", "http")

# A URL, or the command of a stdio server.
Endpoint = str | list[str]


def run_command(command: Sequence[str], stdin: str = "", timeout: float = TIMEOUT_SECONDS) -> str:
    """Runs `command`, asserts that it succeeds, and returns its stdout."""
    completed = subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", timeout=timeout
    )
    assert completed.returncode == 0, f"{command} failed:\n{completed.stdout}\n{completed.stderr}"
    return completed.stdout


@contextmanager
def start_http_server(command: Sequence[str]) -> Iterator[str]:
    """Starts an HTTP server, and yields the URL that it prints to stderr."""
    with tempfile.NamedTemporaryFile() as stderr:
        log = Path(stderr.name)
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr)
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not (url := re.search(rb"http://127\.0\.0\.1:\d+/mcp", log.read_bytes())):
                assert process.poll() is None, f"{command} exited"
                assert time.monotonic() < deadline, f"{command} printed no URL"
                time.sleep(0.02)
            yield url[0].decode()
            assert process.poll() is None, f"{command} exited while in use"
        finally:
            process.kill()
            process.wait()
            print(log.read_text())  # pytest shows this on failure


@dataclass(frozen=True)
class ServerCommands:
    """The commands that start one server on each transport."""

    stdio: list[str]
    http: list[str]

    @contextmanager
    def open_endpoint(self, transport: Transport) -> Iterator[Endpoint]:
        if transport == "stdio":
            yield self.stdio
        else:
            with start_http_server(self.http) as url:
                yield url


def build_serve_commands(*sources: str) -> ServerCommands:
    command = [get_program_path("tercet"), "serve"]
    return ServerCommands([*command, *sources], [*command, "--listen", "127.0.0.1:0", *sources])


def build_example_commands(name: str) -> ServerCommands:
    program = get_program_path(f"examples/{name}")
    return ServerCommands([program], [program, "0"])
