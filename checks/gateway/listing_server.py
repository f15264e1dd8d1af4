"""A stdio server that lists the JSON texts in a directory: listing_server.py DIRECTORY REVISION.

The directory has one file for each list, such as `tools`, with the text of its array.
"""

import json
import sys
from pathlib import Path

LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
# The other members of each list result are invalid too.
LIST_MEMBERS = '"nextCursor":null,"ttlMs":-1.5,"cacheScope":7,"_meta":null'
SERVER_INFO = (
    '"capabilities":{"tools":{"listChanged":null},"prompts":[],"resources":true},'
    r'"instructions":"\ud83d"'
)


def build_result(method: str, directory: Path, revision: str) -> str | None:
    if method in LISTS:
        return f'{{"{LISTS[method]}":{(directory / LISTS[method]).read_text()},{LIST_MEMBERS}}}'
    if method == ("server/discover" if revision >= "2026" else "initialize"):
        return (
            f'{{"protocolVersion":"{revision}","supportedVersions":["{revision}"],{SERVER_INFO}}}'
        )
    return None


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = build_result(request["method"], Path(sys.argv[1]), sys.argv[2])
            error = '"error":{"code":-32601,"message":"No such method"}'
            body = f'"result":{result}' if result else error
            print(f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},{body}}}', flush=True)
