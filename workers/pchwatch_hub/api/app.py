"""The application: its routes, its health and metrics, and how a refusal is written."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from pchwatch import __version__
from pchwatch_hub.api import agents, bodies, description, people
from pchwatch_hub.api.auth import admit_scrape, authenticate
from pchwatch_hub.api.console import actions, pages, pipeline_pages, responses, sessions
from pchwatch_hub.api.context import Hub, hub_of
from pchwatch_hub.rules.records import ROLES
from pchwatch_hub.services import metrics
from pchwatch_hub.services.exposition import CONTENT_TYPE
from pchwatch_hub.services.problems import Problem, ProblemBody
from pchwatch_hub.store.connection import ping

router = APIRouter(tags=["service"], default_response_class=PlainTextResponse)
ROUTERS = (
    *(agents.router, router, people.router),
    *(pages.router, pipeline_pages.router, sessions.router, actions.router),
)


@router.get("/healthz")
async def get_health() -> Response:
    """The process serves. Restarting it would not bring Redis back, so that is not checked."""
    return PlainTextResponse("ok\n")


@router.get("/readyz")
async def get_readiness(request: Request) -> Response:
    """Redis answers."""
    await hub_of(request).call(ping)
    return PlainTextResponse("ok\n")


@router.get("/metrics")
async def get_metrics(request: Request) -> Response:
    """Prometheus metrics, read from Redis now. 503 without Redis."""
    hub = hub_of(request)
    await admit_scrape(request)
    text = await hub.call_for_scrape(metrics.scrape, hub.exposition)
    return Response(text, media_type=CONTENT_TYPE)


@router.get("/openapi.json", response_class=JSONResponse)
async def get_description(request: Request) -> Response:
    """This description. Any token may read it."""
    await authenticate(request, *ROLES)
    return JSONResponse(description.describe(request.app))


def make_app(hub: Hub) -> ASGIApp:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        hub.start()
        yield

    # FastAPI's own documentation pages are open to all, and load scripts from elsewhere.
    app = FastAPI(
        title="pchwatch hub",
        version=__version__,
        openapi_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers={Problem: _refuse, HTTPException: _no_such_route},
    )
    app.state.hub = hub
    for each in ROUTERS:
        app.include_router(each)
    return app


async def _refuse(request: Request, problem: Problem) -> Response:
    is_page = "pages" in getattr(request.scope.get("route"), "tags", ())
    return responses.refusal(request, problem) if is_page else bodies.refusal(problem)


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    if responses.is_browser(request):
        return responses.no_such_page(request, error.status_code)
    body = ProblemBody("no-route", f"{error.detail}: check the URL and the method")
    return bodies.answer(body, error.status_code, dict(error.headers or {}))
