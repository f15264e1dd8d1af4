"""A FastAPI application whose operations return the values that FastAPI has parsed."""

from decimal import Decimal
from typing import Annotated, Any

from fastapi import Body, Cookie, FastAPI, Form, Header, HTTPException, Query, Request, UploadFile
from fastapi.params import Depends
from fastapi.security import OAuth2PasswordBearer
from pydantic import BaseModel

app = FastAPI(generate_unique_id_function=lambda route: route.name)


class Category(BaseModel):
    name: str
    parent: "Category | None" = None


class Product(BaseModel):
    serial: int
    price: Decimal
    category: Category


@app.get("/parameters/{name}/{number}")
def echo_parameters(
    name: str,
    number: int,
    tags: Annotated[list[str], Query()],
    size: Annotated[int, Query(alias="page[size]")],
    is_new: bool,
    x_note: Annotated[str, Header()],
    theme: Annotated[str, Cookie()],
    missing: str | None = None,
) -> list[Any]:
    return [name, number, tags, size, is_new, x_note, theme, missing]


@app.post("/json")
def echo_json(product: Product) -> Product:
    return product


@app.post("/form")
def echo_form(title: Annotated[str, Form()], counts: Annotated[list[int], Form()]) -> list[Any]:
    return [title, counts]


@app.post("/multipart")
async def echo_multipart(
    title: Annotated[str, Form()], files: list[UploadFile], cover: UploadFile | None = None
) -> list[Any]:
    uploads = [*files, *filter(None, [cover])]
    return [title, *[[f.filename, f.content_type, (await f.read()).hex()] for f in uploads]]


@app.put("/binary")
def echo_binary(data: Annotated[bytes, Body(media_type="application/octet-stream")]) -> str:
    return data.hex()


@app.put("/text")
def echo_text(text: Annotated[str, Body(media_type="text/plain")]) -> str:
    return text


# FastAPI parses only the default styles, so this operation declares the others and returns its URL.
STYLES = [
    {"name": "label", "in": "path", "style": "label", "explode": True, "required": True},
    {"name": "matrix", "in": "path", "style": "matrix", "required": True},
    {"name": "spaces", "in": "query", "style": "spaceDelimited"},
    {"name": "pipes", "in": "query", "style": "pipeDelimited"},
    {"name": "commas", "in": "query", "explode": False},
    {"name": "deep", "in": "query", "style": "deepObject", "explode": True},
]


@app.get("/styles/{label}/{matrix}", openapi_extra={"parameters": STYLES})
def echo_styles(request: Request) -> dict[str, str]:
    return {**request.path_params, **request.query_params}


@app.get("/private")
def read_private(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))]) -> None:
    raise HTTPException(403, f"{token} has expired")
