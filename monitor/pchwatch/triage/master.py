"""A read-only client for one Buildbot master's REST API. Every failure is a FetchError."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from pchwatch.triage.builds import Record, content_chunks, triage_steps
from pchwatch.triage.fetching import BrokenAnswer, FetchError, TooLarge, fetch, origin
from pchwatch.triage.reading import triage
from pchwatch.triage.report import Report

MAX_LOG_BYTES = 4 * 1024**3
LOG_DEADLINE_SECONDS = 900
_MAX_JSON_BYTES = 8 * 1024**2
_MAX_PAGES = 1000
_RETRIES = 3
_LINES_PER_READ = 20_000

_BUILD_URL = re.compile(
    r"(?P<master>[^#?]+?)/?(?:#/?|/api/v2/)"
    r"(?P<path>(?:builders/[^/?#]+/)?builds/\d+)(?:[/?].*)?"
)
_RAW_LOG_URL = re.compile(
    r"(?P<master>[^#?]+?)/api/v2/(?P<path>(?:[^#?]+/)?logs/[^/#?]+)/raw(?:_inline)?/?(?:\?.*)?"
)
_NONE = type(None)
# The fields that callers rely on, checked once here.
_SHAPES: dict[str, dict[str, type | tuple[type, ...]]] = {
    "builds": {
        "buildid": int,
        "builderid": int,
        "workerid": int,
        "number": int,
        "complete": bool,
        "complete_at": (int, float, _NONE),
        "results": (int, _NONE),
    },
    "builders": {"builderid": int, "name": str},
    "workers": {"workerid": int, "name": str},
    "steps": {"stepid": int, "buildid": int, "name": str, "results": (int, _NONE)},
    "logs": {"logid": int, "stepid": int, "name": str, "type": str, "num_lines": int},
    "logchunks": {"content": str},
}


def split_url(url: str) -> tuple[str, str] | None:
    """The URL of a build or of a raw log -> its master's URL and its path in the API."""
    match = _RAW_LOG_URL.fullmatch(url) or _BUILD_URL.fullmatch(url)
    return (match["master"], match["path"]) if match else None


class Master:
    def __init__(
        self,
        url: str,
        *,
        timeout: float = 30,
        min_interval: float = 0,
        page_size: int = 100,
        max_log_bytes: int = MAX_LOG_BYTES,
    ) -> None:
        """`url` is the master's buildbotURL. Requests start at least `min_interval` s apart."""
        origin(url)
        self.url = url.partition("#")[0].rstrip("/").removesuffix("/api/v2") + "/"
        self._api = self.url + "api/v2/"
        self._timeout = timeout
        self._min_interval = min_interval
        self._page_size = page_size
        self._max_log_bytes = max_log_bytes
        self._next_request = 0.0

    def page(self, path: str, **query: Any) -> list[Record]:
        """One request, such as `page("builds", order="-buildid", limit=1)`."""
        body = self._get(path, query)
        name = path.split("/")[::2][-1].replace("contents", "logchunks")  # name/id/name/id...
        try:
            records = json.loads(body)[name]
            shape = _SHAPES.get(name, {}).items()
            if isinstance(records, list) and all(
                isinstance(record, dict) and all(isinstance(record[k], kind) for k, kind in shape)
                for record in records
            ):
                return records
        except (ValueError, LookupError, TypeError, RecursionError):
            pass
        raise FetchError(f"{self._api}{path}: the answer is not Buildbot's list of {name}")

    def one(self, path: str, **query: Any) -> Record:
        """A single record, such as `one("workers/3")`."""
        if not (records := self.page(path, **query)):
            raise FetchError(f"{self._api}{path}: not found", 404)
        return records[0]

    def each(self, path: str, **query: Any) -> Iterator[Record]:
        """A collection, fetched page by page as it is consumed. Give it a stable `order`."""
        for number in range(_MAX_PAGES):
            records = self.page(
                path, **query, limit=self._page_size, offset=number * self._page_size
            )
            yield from records
            if len(records) < self._page_size:
                return
        raise FetchError(f"{self._api}{path}: more than {_MAX_PAGES} pages")

    def build_url(self, build: Record) -> str:
        return f"{self.url}#/builders/{build['builderid']}/builds/{build['number']}"

    def triage(self, build: Record) -> Report:
        """What the failed steps' logs show, with the builder's and the worker's names."""
        report = triage_steps(
            self.each(f"builds/{build['buildid']}/steps", order="number"),
            lambda step: self.each(f"steps/{step['stepid']}/logs", order="logid"),
            self.log_chunks,
        )
        return self._with_names(report, build)

    def triage_log(self, log: Record) -> Report:
        step = self.one(f"steps/{log['stepid']}")
        return self._with_names(triage(self.log_chunks(log)), self.one(f"builds/{step['buildid']}"))

    def log_chunks(self, log: Record) -> Iterator[bytes]:
        """A log's text, a range of lines at a time.

        Never ask for /raw instead. When a client hangs up on it, Buildbot 4.3 loses one of its few
        log threads for good, and a master that has lost them all can store no more logs.
        """
        path = f"logs/{log['logid']}/contents"
        first, lines, room = 0, _LINES_PER_READ, self._max_log_bytes
        give_up = time.monotonic() + LOG_DEADLINE_SECONDS
        while first < log["num_lines"]:
            try:
                content = self.one(path, offset=first, limit=lines)["content"]
            except TooLarge:
                if not (lines := lines // 4):
                    raise
                continue
            for chunk in content_chunks(log, content):
                if (room := room - len(chunk)) < 0:
                    raise TooLarge(f"{self._api}{path}: larger than {self._max_log_bytes} bytes")
                yield chunk
            first += lines
            if time.monotonic() > give_up:
                raise TooLarge(f"{self._api}{path}: not read within {LOG_DEADLINE_SECONDS} s")

    def _with_names(self, report: Report, build: Record) -> Report:
        return report._replace(
            builder=self.one(f"builders/{build['builderid']}")["name"],
            worker=self.one(f"workers/{build['workerid']}")["name"],
        )

    def _get(self, path: str, query: dict[str, Any]) -> bytes:
        # Buildbot 4.3 writes to its socket from two threads, and a busy master loses some bytes.
        for _ in range(_RETRIES):
            with contextlib.suppress(BrokenAnswer):
                return self._get_once(path, query)
        return self._get_once(path, query)

    def _get_once(self, path: str, query: dict[str, Any]) -> bytes:
        time.sleep(max(0, self._next_request - time.monotonic()))
        self._next_request = time.monotonic() + self._min_interval
        url = f"{self._api}{path}?{urlencode(query, doseq=True)}".removesuffix("?")
        # Too long an answer is still read to its end. Buildbot 4.3 writes it from a thread, and a
        # client that hangs up meanwhile can leave the master's web server unable to answer anyone.
        kept, size = [], 0
        limits = {"timeout": self._timeout, "deadline": 2 * self._timeout}
        for chunk in fetch(url, max_bytes=sys.maxsize, **limits):
            if (size := size + len(chunk)) <= _MAX_JSON_BYTES:
                kept.append(chunk)
        if size > _MAX_JSON_BYTES:
            raise TooLarge(f"{url}: the answer is larger than the limit of {_MAX_JSON_BYTES} bytes")
        return b"".join(kept)
