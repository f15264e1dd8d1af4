"""A mock of MySQL's handshake for a cloud token."""

import ssl
import struct
from socketserver import BaseRequestHandler, ThreadingTCPServer

from harness.background import BackgroundServer


class CleartextMySql(BackgroundServer, ThreadingTCPServer):
    """Requests `mysql_clear_password`, as RDS does for IAM, and records and rejects each token."""

    daemon_threads = True

    def __init__(self, certificate_stem: str) -> None:
        super().__init__(("127.0.0.1", 0), _CleartextHandler)
        self.tokens: list[str] = []
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(f"{certificate_stem}.pem", f"{certificate_stem}.key")
        self.url = f"mysql://me@127.0.0.1:{self.server_address[1]}/shop"


class _CleartextHandler(BaseRequestHandler):
    server: CleartextMySql
    sequence = 0

    def handle(self) -> None:
        # The capabilities are PROTOCOL_41, SSL, SECURE_CONNECTION and PLUGIN_AUTH.
        fields = struct.pack("<I8sxHBHHB10x", 1, b"12345678", 0x8A00, 45, 2, 0x0008, 21)
        self._send_packet(b"\x0a8.4.0\0" + fields + b"123456789012\0mysql_native_password\0")
        if len(self._read_packet()) == 32:
            self.request = self.server.context.wrap_socket(self.request, server_side=True)
            self._read_packet()
        self._send_packet(b"\xfemysql_clear_password\0")
        if token := self._read_packet():
            self.server.tokens.append(token.rstrip(b"\0").decode())
            self._send_packet(b"\xff\x15\x04#28000Access denied for " + token)

    def finish(self) -> None:
        self.request.close()

    def _send_packet(self, payload: bytes) -> None:
        self.request.sendall(len(payload).to_bytes(3, "little") + bytes([self.sequence]) + payload)

    def _read_packet(self) -> bytes:
        header = self._read_bytes(4)
        self.sequence = header[3] + 1 if header else 0
        return self._read_bytes(int.from_bytes(header[:3], "little"))

    def _read_bytes(self, length: int) -> bytes:
        data = b""
        while len(data) < length and (chunk := self.request.recv(length - len(data))):
            data += chunk
        return data
