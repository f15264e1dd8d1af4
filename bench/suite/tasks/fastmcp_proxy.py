"""Serves a host file through FastMCP's proxy with its BM25 search: python fastmcp_proxy.py FILE"""

import asyncio
import json
import sys
from pathlib import Path

from fastmcp import Client  # type: ignore[import-not-found]
from fastmcp.server import create_proxy  # type: ignore[import-not-found]
from fastmcp.server.transforms.search import BM25SearchTransform  # type: ignore[import-not-found]


async def serve_proxy(host_file: Path) -> None:
    # Without a connected client, each request restarts the servers, and the browser loses its page.
    async with Client(json.loads(host_file.read_bytes()), mode="legacy") as client:
        proxy = create_proxy(client)
        proxy.add_transform(BM25SearchTransform())
        await proxy.run_async(show_banner=False, log_level="ERROR")


asyncio.run(serve_proxy(Path(sys.argv[1])))
