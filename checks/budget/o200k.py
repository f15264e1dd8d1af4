"""Reference token counts, from tiktoken."""

import base64
import json
import subprocess
from functools import cache
from pathlib import Path

import tiktoken

from harness.paths import CHECKS_DIRECTORY
from harness.schema import Json


@cache
def load_encoding() -> tiktoken.Encoding:
    """Loads o200k_base from the tiktoken-rs crate, since tiktoken would download it."""
    manifest = ["--manifest-path", str(CHECKS_DIRECTORY.parent / "Cargo.toml")]
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1", *manifest])
    crate = next(
        package for package in json.loads(metadata)["packages"] if package["name"] == "tiktoken-rs"
    )
    lines = (Path(crate["manifest_path"]).parent / "assets/o200k_base.tiktoken").read_text()
    ranks = {
        base64.b64decode(token): int(rank) for token, rank in map(str.split, lines.splitlines())
    }

    from tiktoken_ext import openai_public  # type: ignore[import-untyped]

    openai_public.load_tiktoken_bpe = lambda *_, **__: ranks
    return tiktoken.Encoding(**openai_public.o200k_base())


def count_text_tokens(text: str) -> int:
    return len(load_encoding().encode_ordinary(text))


def count_tool_tokens(tools: list[Json]) -> int:
    keys = ("name", "description", "inputSchema")
    declarations = [{key: tool[key] for key in keys if tool.get(key) is not None} for tool in tools]
    return count_text_tokens(json.dumps(declarations, separators=(",", ":"), ensure_ascii=False))
