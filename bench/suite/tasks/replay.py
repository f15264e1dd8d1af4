"""Runs a task's script as a model would, and counts the input of each model call."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from budget import o200k
from harness.schema import Json
from suite.tasks.scripts import Step, Task


@dataclass(frozen=True)
class Route:
    """One way to reach the servers."""

    tools: list[Json]
    instructions: str
    call_tool: Callable[[str, Json], Json]
    # The text between a server's name and a tool's name.
    separator: str


class Replay:
    """One conversation. Each model call reads the list, the prompt and all calls and results."""

    def __init__(self, route: Route, task: Task) -> None:
        self.input_tokens = self.model_call_count = 0
        self._route = route
        self._context_tokens = o200k.count_tool_tokens(route.tools) + o200k.count_text_tokens(
            route.instructions + task.prompt
        )
        # The declarations that searches have returned, by name.
        self._found_tools: dict[str, Json] = {}
        for step in task.steps:
            self._run_step(step)
        self._count_model_call()  # The final answer.

    def _run_step(self, step: Step) -> None:
        name = f"{step.server}{self._route.separator}{step.tool}"
        if any(tool["name"] == name for tool in self._route.tools):
            text = self._call_tool(name, step.arguments)
        else:
            self._find_tool(name, step)
            text = self._call_tool("call_tool", {"name": name, "arguments": step.arguments})
        expected = step.expected
        if step.read_arguments and (uri := re.search(r"result://[\w-]+", text)):
            text = self._call_tool("read_result", {"uri": uri[0]} | step.read_arguments)
            expected = step.expected_answer
        assert expected in text, f"{name} did not return {expected!r}: {text[:500]}"

    def _find_tool(self, name: str, step: Step) -> None:
        """Searches until the tool's schema is in the context: by the query, and then by name."""

        def is_declared() -> bool:
            tool = self._found_tools.get(name)
            return tool is not None and not tool.get("abridged")

        for query in (step.query, name):
            if not is_declared():
                answer = json.loads(self._call_tool("search_tools", {"query": query}) or "[]")
                tools = answer["tools"] if isinstance(answer, dict) else answer
                self._found_tools |= {tool["name"]: tool for tool in tools}
        assert is_declared(), f"no search returned {name}"
        assert (
            step.arguments.keys()
            <= self._found_tools[name]["inputSchema"].get("properties", {}).keys()
        )

    def _call_tool(self, name: str, arguments: Json) -> str:
        """Counts the model call that requests the tool, and adds its result to the context."""
        self._count_model_call()
        result = self._route.call_tool(name, arguments)
        assert not result.get("isError"), result
        # Structured content repeats the text, so it is not counted.
        text = "\n".join(block.get("text") or _format_json(block) for block in result["content"])
        request = _format_json({"name": name, "arguments": arguments})
        self._context_tokens += o200k.count_text_tokens(request) + o200k.count_text_tokens(text)
        return text

    def _count_model_call(self) -> None:
        self.model_call_count += 1
        self.input_tokens += self._context_tokens


def _format_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
