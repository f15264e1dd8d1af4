"""Low-overhead connections to running servers, for timing one request at a time."""

import copy
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from harness.engines import find_free_port
from harness.schema import MODERN, Json

HANDSHAKE = "2025-11-25"
CLIENT_INFO = {"name": "bench", "version": "1"}
META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
}
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


class Process:
    """A process that runs for the duration of a `with` block. On failure its stderr is shown."""

    def __init__(
        self, command: Sequence[str], inherited_fds: Sequence[int] = (), **variables: str
    ) -> None:
        self._command, self._log = command, tempfile.TemporaryFile()  # noqa: SIM115
        pipe, environment = subprocess.PIPE, os.environ | variables
        self.start_time = time.perf_counter()
        self._child = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=self._log,
            bufsize=1 << 20,
            env=environment,
            pass_fds=inherited_fds,
            process_group=0,
        )
        assert self._child.stdin
        assert self._child.stdout
        self.pid, self.input, self.output = self._child.pid, self._child.stdin, self._child.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._log, suppress(BrokenPipeError), self._child:
            if self.is_running():
                os.killpg(self.pid, signal.SIGKILL)
            self._log.seek(0)
            if error and (stderr := self._log.read()[-2000:].decode(errors="replace")):
                error.add_note(f"{self._command[0]} stderr: {stderr}")

    def is_running(self) -> bool:
        return self._child.poll() is None

    def close_and_wait(self) -> None:
        self.input.close()
        self._child.wait()

    def write(self, data: bytes) -> None:
        self.input.write(data)
        self.input.flush()

    def read_line(self) -> bytes:
        line: bytes = self.output.readline()
        assert line, f"{self._command} exited"
        return line

    def get_cpu_seconds(self) -> float:
        """Returns the user and system time of all threads so far, excluding child processes."""
        return time.clock_gettime(
            ~self.pid << 3 | 2
        )  # The clock id that clock_getcpuclockid returns.


def time_command(command: Sequence[str], statuses: Sequence[int] = (0,)) -> tuple[float, bytes]:
    """Runs `command`, and returns its duration in seconds and its stdout."""
    start_time = time.perf_counter()
    completed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    seconds = time.perf_counter() - start_time
    assert completed.returncode in statuses, (
        command,
        completed.stdout[-500:],
        completed.stderr[-2000:],
    )
    return seconds, completed.stdout


def get_memory_megabytes(pid: int, field: str = "VmHWM") -> float:
    """Returns `field` of the process's status. The default is peak resident memory."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


class Connection(ABC):
    """A server process and an initialized connection, for the duration of a `with` block."""

    def __init__(self, command: Sequence[str], revision: str, **variables: str) -> None:
        self.revision, self.request_ids = revision, itertools.count()
        self.process = Process(command, (), **variables)

    def __enter__(self) -> Self:
        try:
            self.connect()
            if self.revision != MODERN:
                self._initialize()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.process.__exit__(None, error, None)

    def encode_request(self, request_id: int, method: str, params: Json) -> bytes:
        params = {"_meta": META} | params if self.revision == MODERN else params
        return self.encode_frame(
            {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        )

    def unwrap_result(self, reply: Json) -> Json:
        """Returns the result in `reply`, and asserts that it is a success."""
        result: Json = reply.get("result", {"isError": True})
        assert not result.get("isError"), f"{reply!s:.500}"
        assert self.revision != MODERN or result["resultType"] == "complete"
        return result

    def call_method(self, method: str, /, **params: Any) -> tuple[float, Json]:
        """Sends a request, and returns its latency in seconds and its result."""
        request_id = next(self.request_ids)
        seconds, reply = self.exchange_frame(self.encode_request(request_id, method, params))
        assert reply["id"] == request_id, f"{reply!s:.500}"
        return seconds, self.unwrap_result(reply)

    def fetch_all_pages(self, method: str, /, **params: Any) -> list[tuple[float, Json]]:
        """Repeats `call_method` until the result has no `nextCursor`."""
        pages = [self.call_method(method, **params)]
        while cursor := pages[-1][1].get("nextCursor"):
            pages.append(self.call_method(method, cursor=cursor))
        return pages

    def send_notification(self, method: str, /, **params: Any) -> None:
        self.send_frame(self.encode_frame({"jsonrpc": "2.0", "method": method, "params": params}))

    def _initialize(self) -> None:
        params = {"protocolVersion": self.revision, "capabilities": {}, "clientInfo": CLIENT_INFO}
        assert self.call_method("initialize", **params)[1]["protocolVersion"] == self.revision
        self.initialize_seconds = time.perf_counter() - self.process.start_time
        self.send_notification("notifications/initialized")

    def connect(self) -> None:  # noqa: B027
        """Waits until the server accepts requests."""

    @abstractmethod
    def encode_frame(self, message: Json) -> bytes: ...

    @abstractmethod
    def send_frame(self, frame: bytes) -> object: ...

    @abstractmethod
    def exchange_frame(self, frame: bytes) -> tuple[float, Json]: ...


class StdioConnection(Connection):
    def encode_frame(self, message: Json) -> bytes:
        return _encode_json(message).encode() + b"\n"

    def send_frame(self, frame: bytes) -> None:
        self.process.write(frame)

    def exchange_frame(self, frame: bytes) -> tuple[float, Json]:
        start_time = time.perf_counter()
        self.send_frame(frame)
        while True:
            line, end_time = self.process.read_line(), time.perf_counter()
            if "id" in (message := json.loads(line)):
                return end_time - start_time, message


class HttpConnection(Connection):
    """One keep-alive connection. `PORT` in the server's command is replaced with a free port."""

    def __init__(self, command: Sequence[str], revision: str, **variables: str) -> None:
        self._port, self._socket = find_free_port(), socket.socket()
        self.address = f"127.0.0.1:{self._port}"
        self.headers = {
            "host": self.address,
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": revision,
        }
        arguments = [re.sub(r"\bPORT$", str(self._port), argument) for argument in command]
        # Some servers log each request to stdout, and would block once that pipe is full.
        super().__init__(["sh", "-c", 'exec "$@" >&2', "sh", *arguments], revision, **variables)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._socket.close()
        super().__exit__(None, error, None)

    def connect(self) -> None:
        self._socket.close()
        while True:
            assert self.process.is_running(), "the server exited before it listened"
            with suppress(ConnectionRefusedError):
                self._socket = socket.create_connection(("127.0.0.1", self._port))
                break
            time.sleep(0.01)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def open_another(self) -> Self:
        """Returns a second connection to the same process, which ends with that process."""
        other = copy.copy(self)
        other._socket = socket.socket()
        other.connect()
        return other

    def encode_frame(self, message: Json) -> bytes:
        body, headers, params = (
            _encode_json(message).encode(),
            dict(self.headers),
            message["params"],
        )
        if self.revision == MODERN:
            headers["mcp-method"] = message["method"]
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                headers["mcp-name"] = name
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST /mcp HTTP/1.1\r\n{head}content-length: {len(body)}\r\n\r\n".encode() + body

    def send_frame(self, frame: bytes) -> tuple[float, bytes]:
        """Sends `frame`, and returns the seconds until the response is complete, and its body."""
        start_time, response, size = time.perf_counter(), bytearray(), None
        self._socket.sendall(frame)
        while not (len(response) >= size if size else response.endswith(b"\r\n0\r\n\r\n")):
            received, end_time = self._socket.recv(1 << 16), time.perf_counter()
            assert received, f"the server closed the connection after {response[:500]!r}"
            response += received
            head = response[: response.find(b"\r\n\r\n") + 4]
            if length := re.search(rb"(?i)content-length: *(\d+)", head):
                size = len(head) + int(length[1])
        assert head.startswith((b"HTTP/1.1 200", b"HTTP/1.1 202")), response[:500]
        if session_match := re.search(rb"(?i)mcp-session-id: *(\S+)", head):
            self.headers["mcp-session-id"] = session_match[1].decode()
        body = bytes(response[len(head) :])
        # Only chunk size lines match: no chunk has a CRLF followed by nothing but hex digits.
        return end_time - start_time, body if size else re.sub(
            rb"(^|\r\n)[0-9a-fA-F]+\r\n", b"", body
        )

    def exchange_frame(self, frame: bytes) -> tuple[float, Json]:
        seconds, body = self.send_frame(frame)
        events = [] if body.startswith(b"{") else re.findall(rb"(?m)^data: *(\{.*)", body)
        return seconds, json.loads(events[-1] if events else body)


def get_text(result: Json) -> str:
    """Returns the first text of a tool, resource or prompt result."""
    if "messages" in result:
        return str(result["messages"][0]["content"]["text"])
    return str((result.get("content") or result["contents"])[0]["text"])
