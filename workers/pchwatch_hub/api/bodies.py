"""Read a request's body within limits, and write an answer's."""

import asyncio
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from pchwatch.protocol import codec, wire
from pchwatch_hub.services.problems import Problem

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


def answer(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = codec.dumps(value, every_field=True)
    if "schema" not in value._fields:
        body = b'{"schema":%d,%s' % (wire.SCHEMA, body[1:])
    return Response(body, status, headers, media_type="application/json")


def refusal(problem: Problem) -> Response:
    return answer(problem.body, problem.status, headers_for(problem))


def headers_for(problem: Problem) -> dict[str, str]:
    headers = {"WWW-Authenticate": "Bearer"} if problem.status == 401 else {}
    if problem.retry_after:
        headers["Retry-After"] = str(problem.retry_after)
    return headers
