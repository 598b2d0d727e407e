"""The templates, and the filters by which they show times, links and commands."""

import time
from datetime import UTC, datetime
from importlib import resources
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from pchwatch.model.report import mismatch_in_words
from pchwatch.util.text import (
    in_bytes,
    in_seconds,
    lines_of_fix,
    naturally,
    pasteable,
    plural,
    printable,
)
from pchwatch_hub.api.console import plots
from pchwatch_hub.rules.filters import owners_of
from pchwatch_hub.store.commands import outcome

_ORDINARY_FIRST_WORDS = ("a", "an", "it", "its", "no", "nothing", "the", "their", "they", "this")
STYLE = resources.files("pchwatch_hub").joinpath("templates/style.css").read_text()


def render(name: str, values: dict[str, Any]) -> str:
    return _templates.get_template(name).render(values)


def worker_url(worker: str) -> str:
    return f"/workers/{quote(worker, safe='')}"


def _pipeline_url(pipeline: Any) -> str:
    return _url("/pipelines", project=pipeline.project, builder=pipeline.builder)


def _url(path: str, **parameters: object) -> str:
    query = urlencode({name: each for name, each in parameters.items() if each}, errors="replace")
    return f"{path}?{query}" if query else path


def _ago(at: float) -> str:
    seconds = max(time.time() - at, 0)
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{plural(int(seconds // size), unit)} ago"
    return f"{plural(int(seconds), 'second')} ago"


def _utc(at: float) -> str:
    try:
        return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (ValueError, OverflowError, OSError):
        return str(at)


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def _full_stop(text: str) -> str:
    """For a sentence that may begin with the name of a file, whose case must stay."""
    first = text.partition(" ")[0]
    return _sentence(text) if first in _ORDINARY_FIRST_WORDS else f"{text.removesuffix('.')}."


def _in_milliseconds(seconds: float) -> str:
    return (
        f"{1000 * seconds:.{1 if seconds < 0.01 else 0}f} ms"
        if seconds < 1
        else in_seconds(seconds)
    )


def _shown(value: Any) -> Any:
    """Every value passes through here, so a stray byte or a control character is visible."""
    return printable(value) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("pchwatch_hub"),
    autoescape=True,
    auto_reload=False,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    ago=_ago,
    utc=_utc,
    sentence=_sentence,
    plural=plural,
    pasteable=pasteable,
    lines_of_fix=lines_of_fix,
    in_bytes=in_bytes,
    in_seconds=in_seconds,
    percent=plots.percent,
    owners=owners_of,
    outcome=outcome,
    worker_url=worker_url,
    pipeline_url=_pipeline_url,
    naturally=lambda names: sorted(names, key=naturally),
    full_stop=_full_stop,
    in_milliseconds=_in_milliseconds,
    in_words=lambda mismatch: mismatch_in_words(mismatch._asdict()),
)
_templates.globals.update(style=Markup(STYLE), url=_url, plots=plots)
