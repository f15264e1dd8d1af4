"""Runs a request plan with the official Python client. See harness/official_clients.py."""

import asyncio
import json
import sys
from collections.abc import Iterable
from typing import Any

from mcp import Client, StdioServerParameters
from pydantic import BaseModel


def dump_models(models: Iterable[BaseModel]) -> list[dict[str, Any]]:
    return [model.model_dump(mode="json", by_alias=True, exclude_none=True) for model in models]


async def run_plan(plan: dict[str, Any]) -> dict[str, Any]:
    server = plan["server"]
    if isinstance(server, list):
        server = StdioServerParameters(command=server[0], args=server[1:])
    async with Client(server, mode="legacy" if plan["handshake"] else "auto") as client:
        templates = await client.list_resource_templates()
        return {
            "revision": client.protocol_version,
            "lists": {
                "tools": dump_models((await client.list_tools()).tools),
                "resources": dump_models((await client.list_resources()).resources),
                "resourceTemplates": dump_models(templates.resource_templates),
                "prompts": dump_models((await client.list_prompts()).prompts),
            },
            "calls": dump_models([await client.call_tool(**call) for call in plan["calls"]]),
            "reads": dump_models([await client.read_resource(uri) for uri in plan["reads"]]),
            "prompts": dump_models(
                [await client.get_prompt(**prompt) for prompt in plan["prompts"]]
            ),
        }


if __name__ == "__main__":
    json.dump(asyncio.run(run_plan(json.load(sys.stdin))), sys.stdout)
