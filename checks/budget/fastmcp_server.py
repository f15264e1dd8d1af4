"""Serves FastMCP's BM25 tool search on stdio: python -m budget.fastmcp_server CATALOG

It runs in a separate virtual environment, so that it constrains no package version of the checks.
"""

import json
import logging
import sys
from pathlib import Path

from fastmcp import FastMCP  # type: ignore[import-not-found]
from fastmcp.server.transforms.search import BM25SearchTransform  # type: ignore[import-not-found]
from fastmcp.tools import Tool  # type: ignore[import-not-found]

logging.disable(logging.WARNING)  # FastMCP warns about the `/` in each tool name.
server = FastMCP("peer", transforms=[BM25SearchTransform(max_results=5)])
for name, lists in json.loads(Path(sys.argv[1]).read_bytes())["catalogs"].items():
    for tool in lists["tools"]:
        server.add_tool(
            Tool(
                name=f"{name}/{tool['name']}",
                description=tool.get("description"),
                parameters=tool["inputSchema"],
            )
        )
server.run(show_banner=False)
