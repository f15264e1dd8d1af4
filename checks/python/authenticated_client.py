"""Runs a request plan with the bearer token in $TOKEN, and accepts every elicitation."""

import asyncio
import json
import os
import ssl
import sys
from typing import Any

from httpx2 import AsyncClient
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult
from pydantic import BaseModel


async def accept_elicitation(context: object, params: object) -> ElicitResult:
    return ElicitResult(action="accept", content={})


async def run_plan(plan: dict[str, Any]) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    ssl_context = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    http_client = AsyncClient(headers=headers, verify=ssl_context, trust_env=False, timeout=None)
    transport = streamable_http_client(plan["server"], http_client=http_client)
    mode = "legacy" if plan["handshake"] else "auto"
    async with (
        http_client,
        Client(transport, mode=mode, elicitation_callback=accept_elicitation) as client,
    ):
        return {
            "revision": client.protocol_version,
            "lists": {"tools": (await client.list_tools()).tools},
            "calls": [await client.call_tool(**call) for call in plan["calls"]],
            "reads": [await client.read_resource(uri) for uri in plan["reads"]],
            "prompts": [await client.get_prompt(**prompt) for prompt in plan["prompts"]],
        }


def dump_model(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


if __name__ == "__main__":
    json.dump(asyncio.run(run_plan(json.load(sys.stdin))), sys.stdout, default=dump_model)
