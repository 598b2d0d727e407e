"""The pages of pipelines, their builds, and the stores that they share."""

import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from pchwatch_hub.api import parameters
from pchwatch_hub.api.auth import READERS, authenticate
from pchwatch_hub.api.console import responses
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.rules.filters import PIPELINE_STATES, OnePipeline, PipelineFilter
from pchwatch_hub.services import builds, pipelines

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)


@router.get("/pipelines")
async def pipelines_page(request: Request) -> Response:
    """The pipelines, by `q`, `project` and `state`. With `builder`, that one, by `branch`."""
    await authenticate(request, *READERS, cookie=True)
    hub, now = hub_of(request), time.time()
    if request.query_params.get("builder"):
        one = parameters.filter_in(request, OnePipeline, "before")
        before = parameters.time_in(request, "before")
        detail = await hub.call(pipelines.detail, one, before, now)
        values = {"detail": detail, "wanted": one, "before": before, "now": now}
        return await responses.live_page(request, "pipeline.html", **values)
    wanted = parameters.filter_in(request, PipelineFilter, "page", "builder", state=PIPELINE_STATES)
    page = parameters.number_in(request, "page") or 1
    found = await hub.call(pipelines.ranking, wanted, page, now)
    return await responses.live_page(request, "pipelines.html", found=found, wanted=wanted, now=now)


@router.get("/builds/{build}")
async def build_page(request: Request, build: str) -> Response:
    """One build: what was verified and healed, and why it missed."""
    await authenticate(request, *READERS, cookie=True)
    hub = hub_of(request)
    found = await hub.call(builds.find, build)
    fall = await hub.call(pipelines.fall_at, found)
    return await responses.live_page(request, "build.html", build=found, fall=fall)


@router.get("/stores")
async def stores_page(request: Request) -> Response:
    """The remote stores: who uses each, with its latency, errors and hit rate."""
    await authenticate(request, *READERS, cookie=True)
    parameters.refuse_all_but(request)
    now = time.time()
    found = await hub_of(request).call(pipelines.stores, now)
    return await responses.live_page(request, "stores.html", stores=found, now=now)
