"""Read a request's body within limits, and write an answer's."""

import asyncio
from typing import Any, TypeVar, cast

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from pchwatch.protocol import codec, wire
from pchwatch.util.errors import FormatError
from pchwatch_hub.services.problems import Problem

T = TypeVar("T")

_READ_SECONDS = 60


async def read(request: Request, limit: int = wire.MAX_BODY_BYTES) -> bytes:
    too_large = Problem("too-large", f"the body is over the limit of {limit} bytes")
    # A client reads no answer until it has sent all, so a little too much is read and dropped.
    patience = 8 * limit
    if int(request.headers.get("Content-Length", 0)) > patience:
        raise too_large
    body, size = bytearray(), 0
    try:
        async with asyncio.timeout(_READ_SECONDS):
            async for chunk in request.stream():
                size += len(chunk)
                if size > patience:
                    break
                if size <= limit:
                    body += chunk
    except (TimeoutError, ClientDisconnect):
        raise Problem("timeout", f"the body did not arrive in {_READ_SECONDS} s") from None
    if size > limit:
        raise too_large
    return bytes(body)


def decode(kind: type[T], body: bytes, *, strict: bool = False) -> T:
    """`strict` refuses unknown keys, where a misspelt one would widen what is done."""
    try:
        data = codec.parse(body)
        schema = data.get("schema", wire.SCHEMA) if isinstance(data, dict) else wire.SCHEMA
        if type(schema) is int and schema > wire.SCHEMA:
            message = f"this hub reads schema {wire.SCHEMA}, not {schema}: upgrade the hub"
            raise Problem("newer-schema", message[:200])
        if schema != wire.SCHEMA:
            raise FormatError(f"schema must be {wire.SCHEMA}")
        value: Any = codec.from_data(kind, data, bounded=True)
        if strict and (unknown := data.keys() - {"schema", *value._fields}):
            raise FormatError(f"unknown key {min(unknown)[:40]!r}")
    except FormatError as error:
        raise Problem("invalid", str(error)) from None
    return cast(T, value)


def answer(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = b'{"schema":%d,%s' % (wire.SCHEMA, codec.dumps(value, every_field=True)[1:])
    return Response(body, status, headers, media_type="application/json")
