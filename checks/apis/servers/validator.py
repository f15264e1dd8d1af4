"""Validates each request with openapi-core, against the document at the path in DOCUMENT."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import qs_codec
import yaml
from fastapi import FastAPI, Request
from openapi_core import Config, OpenAPI
from openapi_core.contrib.starlette import StarletteOpenAPIRequest
from openapi_core.deserializing.styles import style_deserializers


def decode_deep_object(explode: bool, name: str, kind: str, pairs: Mapping[str, Any]) -> Any:
    """openapi-core decodes only flat objects. Stripe has lists and nesting, which qs decodes."""
    own_pairs = [(key, value) for key, value in pairs.items() if key.split("[")[0] == name]
    return qs_codec.decode(urlencode(own_pairs), qs_codec.DecodeOptions(depth=20))[name]


style_deserializers["deepObject"] = decode_deep_object
document = yaml.load(Path(os.environ["DOCUMENT"]).read_bytes(), yaml.CSafeLoader)
# Every operation is at this server.
for owner in [document, *(op for item in document["paths"].values() for op in item.values())]:
    if "servers" in owner:
        owner["servers"] = [{"url": "/"}]
openapi = OpenAPI.from_dict(document, Config(spec_validator_cls=None))
app = FastAPI(openapi_url=None)


@app.api_route("/{path:path}", methods=["GET", "POST", "PUT", "DELETE"])
async def validate_request(request: Request) -> dict[str, list[str]]:
    converted = StarletteOpenAPIRequest(request, await request.body())
    errors = openapi.request_validator.iter_errors(converted)
    return {"errors": [f"{error} {error.__cause__}"[-500:] for error in errors]}
