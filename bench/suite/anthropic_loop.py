"""The equivalent of the example `bench-loop`, on the Anthropic SDK's tool runner."""

import sys
import time
from typing import Any

from anthropic import Anthropic, beta_tool


@beta_tool
def echo(text: str) -> str:
    """Returns its text."""
    return text


def run_turn(client: Anthropic, question: str) -> Any:
    runner = client.beta.messages.tool_runner(
        model="test",
        max_tokens=16000,
        tools=[echo],
        messages=[{"role": "user", "content": question}],
        stream=True,
        thread=False,  # Sends the whole history with each request, as Tercet does.
    )
    return runner.until_done().content[0]


if __name__ == "__main__":
    client = Anthropic(base_url=sys.argv[1], api_key=sys.argv[2])
    run_turn(client, "Warm up")
    start_time = time.process_time()
    answer = run_turn(client, "Go")
    print(answer.text, time.process_time() - start_time)
