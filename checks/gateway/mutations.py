"""Generates invalid definitions, by changing each member of valid ones."""

import copy
import json
import random
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
MemberPath = tuple[str | int, ...]

ICONS = [
    {
        "src": "https://example.com/a.png",
        "mimeType": "image/png",
        "sizes": ["48x48"],
        "theme": "dark",
    }
]
COMMON_MEMBERS = {
    "title": "Title",
    "description": "Text",
    "icons": ICONS,
    "_meta": {"a": 1},
    "x-unknown": [None],
}
ANNOTATIONS = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-31T09:30:00Z"}
OUTPUT_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "text": {
            "type": "string",
            "pattern": "^a",
            "format": "date",
            "maxLength": 9,
            "nullable": True,
        },
        "count": {"type": ["integer", "null"], "exclusiveMinimum": 0, "enum": [1], "default": None},
        "list": {"items": {"$ref": "#/$defs/item"}, "uniqueItems": True, "contains": {}},
        "choice": {"oneOf": [{"const": 1}], "not": {"$ref": "#item"}, "if": {}, "then": {}},
    },
    "patternProperties": {"^x": {}},
    "additionalProperties": False,
    "dependencies": {"text": ["count"]},
    "required": ["text"],
    "$defs": {"item": {"$anchor": "item", "type": "string"}},
}
INPUT_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"query": {"type": "string", "description": "Text"}},
    "required": ["query"],
}
HINTS = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"]

# For each list, the member that identifies a definition, and a definition with every member.
VALID_DEFINITIONS: dict[str, tuple[str, Json]] = {
    "tools": (
        "name",
        COMMON_MEMBERS
        | {
            "inputSchema": INPUT_SCHEMA,
            "outputSchema": OUTPUT_SCHEMA,
            "annotations": {"title": "Title"} | dict.fromkeys(HINTS, False),
            "execution": {"taskSupport": "optional"},
        },
    ),
    "prompts": (
        "name",
        COMMON_MEMBERS
        | {"arguments": [{"name": "a", "title": "A", "description": "Text", "required": True}]},
    ),
    "resources": (
        "uri",
        COMMON_MEMBERS
        | {"name": "a", "mimeType": "text/plain", "size": 1, "annotations": ANNOTATIONS},
    ),
    "resourceTemplates": (
        "uriTemplate",
        COMMON_MEMBERS | {"name": "a", "mimeType": "text/plain", "annotations": ANNOTATIONS},
    ),
}

# JSON texts that replace a member.
WRONG_TYPES = ["null", "true", "7", '"text"', "[]", "[null]", "{}", '{"a":null}']
EDGE_CASES = [
    *["false", "-1", "1.5", "1.0", "1e3", "-0", "1e400", "1" + "0" * 30, "1" + "0" * 5000],
    *[
        '""',
        '"#"',
        '"#/"',
        '"#/required"',
        '"#/properties"',
        '"#/$defs/none"',
        '"#none"',
        '"urn:a"',
    ],
    *[json.dumps(text) for text in ["(", r"\_", r"[\w-.]", "(?i)a", "(?P<a>b)", "a{", r"\p{Nope}"]],
    *['"2026-02-30T09:30:00Z"', '"2026-01-31T09:30:00"', '"2026-01-31t09:30:60z"', '"2026-01-31"'],
    *[
        r'"\ud83d"',
        r'{"\ud83d":1}',
        "[" * 110 + "]" * 110,
        "[" * 123 + "]" * 123,
        "[" * 300 + "]" * 300,
    ],
    *['{"a":1,"a":2}', '{"constructor":1,"__proto__":1}', '{"$serde_json::private::RawValue":1}'],
    *[
        '{"id":"a"}',
        '{"$id":"Item"}',
        '{"$id":"#a"}',
        '{"$id":7}',
        '{"$anchor":"1"}',
        '{"$async":true}',
    ],
    *[
        '{"$ref":"#"}',
        '{"$ref":"https://example.com/a"}',
        '{"nullable":true}',
        '{"formatMinimum":1}',
    ],
]
# JSON members that are added to each object.
ADDED_MEMBERS = [
    *['"meta":7', '"input_schema":7', '"mime_type":7', '"title":"A","title":"B"', '"$id":"Item"'],
    *['"$id":"constructor"', '"$id":"a://["', '"id":1', '"requ\\u200bired":7', '"$ref":"#"'],
]
PLACEHOLDER = "PLACEHOLDER"


def list_paths(value: Any, path: MemberPath = ()) -> Iterator[MemberPath]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from list_paths(value[key], (*path, key))


def get_member(value: Any, path: MemberPath) -> Any:
    for key in path:
        value = value[key]
    return value


def mutate_member(definition: Json, path: MemberPath, text: str | None) -> str:
    """Returns `definition` as JSON with `text` at `path`, or without that member if it is None."""
    mutated = copy.deepcopy(definition)
    parent = get_member(mutated, path[:-1])
    if text is None:
        del parent[path[-1]]
    else:
        parent[path[-1]] = PLACEHOLDER
    return json.dumps(mutated).replace(f'"{PLACEHOLDER}"', text or "")


def build_valid_definition(list_name: str, label: str) -> Json:
    key, members = VALID_DEFINITIONS[list_name]
    return {key: label if key == "name" else f"test://{label}"} | members


def generate_definitions(list_name: str, seed: int, edge_case_count: int) -> list[str]:
    """Returns the JSON texts of the valid definition `valid`, and of mutations of each member."""
    generator = random.Random(seed)
    valid = build_valid_definition(list_name, "valid")
    texts = [json.dumps(valid)]
    mutations: list[tuple[MemberPath, str | None]] = []
    for path in [(), *list_paths(valid)]:
        if path:
            replacements = [None, *WRONG_TYPES, *generator.sample(EDGE_CASES, edge_case_count)]
            mutations += [(path, text) for text in replacements]
        if isinstance(get_member(valid, path), dict):
            mutations += [((*path, "x-added"), f"0,{member}") for member in ADDED_MEMBERS]
    for index, (path, text) in enumerate(mutations):
        texts.append(
            mutate_member(build_valid_definition(list_name, f"mutated-{index}"), path, text)
        )
    return texts
