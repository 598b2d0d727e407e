"""The OpenAPI description, from the same named tuples that the codec reads."""

from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from pchwatch.protocol.codec import is_union
from pchwatch_hub.services.problems import ProblemBody

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_OPEN = "A later release may add values. Never take one that you do not know for healthy."
_components: dict[str, Any] = {}


def described(
    gives: type, takes: type | None = None, names: str | None = None, query: Sequence[str] = ()
) -> dict[str, Any]:
    """The arguments that describe a JSON route, which needs a token.

    `names` is a path parameter that a busy route reads itself, sparing FastAPI's validation.
    """
    extra: dict[str, Any] = {"security": [{"token": []}]}
    in_path = [{"name": names, "in": "path", "required": True}] if names else []
    if parameters := in_path + [{"name": name, "in": "query"} for name in query]:
        extra["parameters"] = [{**each, "schema": _schema(str)} for each in parameters]
    if takes:
        extra["requestBody"] = {"required": True, **_content(takes)}
    failure = {"description": "Refused or unavailable", **_content(ProblemBody)}
    responses = {200: _content(gives), "default": failure}
    return {"responses": responses, "openapi_extra": extra}


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(_components)
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document


def _content(kind: type) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": _schema(kind)}}}


def _schema(kind: Any) -> dict[str, Any]:
    arguments = get_args(kind)
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if is_union(kind):
        return {"anyOf": [_schema(each) for each in arguments]}
    if get_origin(kind) is Literal:
        return {"type": "string", "enum": list(arguments), "description": _OPEN}
    if get_origin(kind) is tuple:
        return {"type": "array", "items": _schema(arguments[0])}
    if get_origin(kind) is Mapping:
        return {"type": "object", "additionalProperties": _schema(arguments[1])}
    _components[kind.__name__] = {
        "type": "object",
        "description": kind.__doc__,
        "properties": {name: _schema(hint) for name, hint in get_type_hints(kind).items()},
        "required": [name for name in kind._fields if name not in kind._field_defaults],
    }
    return {"$ref": f"#/components/schemas/{kind.__name__}"}
