"""The periodic task that reads a Buildbot master's finished builds, for workers with no agent."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from pchwatch.model.owners import owners_in
from pchwatch.protocol import codec, wire
from pchwatch.triage.builds import EXCEPTION, FAILURE, SUCCESS, WARNINGS, Record
from pchwatch.triage.fetching import FetchError, TooLarge
from pchwatch.triage.master import Master
from pchwatch.triage.report import Finding
from pchwatch.util.errors import PchwatchError
from pchwatch_hub.rules.records import Build, InboxItem, LoggedFailure
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.store import buildbot, connection, inbox, schedule, workers
from pchwatch_hub.store.buildbot import Cursor
from pchwatch_hub.store.connection import Connection

log = logging.getLogger(__name__)

PAGE = 100
MAX_WORKERS = 10_000  # a master may name any number; tokens bound those with agents
_FIRST_LOOK = 100  # builds, when there is no cursor yet
_TOO_OLD_SECONDS = 24 * 3600
_POLL_SECONDS = 300  # the rest waits for the next poll
_MAX_LOG_BYTES = 256 * 1024**2
_MAX_ATTEMPTS = 5
_MAX_PENDING = 5000
_CAUSES = {"compiler-changed": "toolchain-change", "input-missing": "moved-tree"}


def master_of(settings: HubSettings) -> Master:
    try:
        return Master(
            (settings.buildbot_url or "").strip(),
            min_interval=1 / settings.buildbot_rate,
            max_log_bytes=_MAX_LOG_BYTES,
        )
    except FetchError as error:
        raise PchwatchError(f"--buildbot-url: {error}") from None


def poll(redis: Connection, master: Master) -> None:
    with schedule.alone(redis, "buildbot") as has_lock:
        try:
            if has_lock and _Poll(redis, master).run():
                buildbot.note_poll(redis, time.time())
        except FetchError as error:
            log.warning("cannot poll Buildbot: %s", error)


class _Poll:
    def __init__(self, redis: Connection, master: Master) -> None:
        self._redis = redis
        self._master = master
        self._give_up = time.monotonic() + _POLL_SECONDS
        top = master.page("builds", order="-buildid", limit=1)
        self._newest: int = top[0]["buildid"] if top else 0
        cursor = buildbot.cursor(redis)
        if cursor is None or cursor.url != master.url or cursor.last > self._newest:
            cursor = Cursor(master.url, max(self._newest - _FIRST_LOOK, 0))
        self._last = cursor.last
        self._pending = {int(number): attempts for number, attempts in cursor.pending.items()}
        self._failing = dict.fromkeys(cursor.failing)

    def run(self) -> bool:
        """True if every build could be read."""
        clean = True
        for build in self._unread_builds():
            number = build["buildid"]
            self._last = max(self._last, number)
            self._pending.setdefault(number, 0)
            if build["complete"]:
                clean &= self._finish(build)
            if time.monotonic() > self._give_up:
                break
        self._save()
        return clean

    def _unread_builds(self) -> Iterator[Record]:
        pending = sorted(self._pending)
        for start in range(0, len(pending), PAGE):
            wanted = pending[start : start + PAGE]
            found = self._master.page("builds", buildid__eq=wanted, order="buildid", limit=PAGE)
            for deleted in set(wanted) - {build["buildid"] for build in found}:
                del self._pending[deleted]
            yield from (build for build in found if build["buildid"] in wanted)
        while (after := self._last) < self._newest:
            found = self._master.page("builds", buildid__gt=after, order="buildid", limit=PAGE)
            yield from (build for build in found if build["buildid"] > after)
            if self._last == after:
                return

    def _finish(self, build: Record) -> bool:
        number = build["buildid"]
        place = f"{build['builderid']}/{build['workerid']}"
        is_recent = time.time() - (build["complete_at"] or 0) < _TOO_OLD_SECONDS
        failed = build["results"] in (FAILURE, EXCEPTION) and is_recent
        mended = build["results"] in (SUCCESS, WARNINGS) and place in self._failing
        if not (failed or mended) or self._pending[number] >= _MAX_ATTEMPTS:
            del self._pending[number]
            return True
        self._pending[number] += 1  # saved first, in recorded this build is what kills the task
        self._save()
        try:
            news = self._failure(build) if failed else self._described(build, ())
        except FetchError as error:
            hopeless = isinstance(error, TooLarge) or error.status == 404
            if hopeless:
                del self._pending[number]
            last = hopeless or self._pending[number] >= _MAX_ATTEMPTS
            log.warning("cannot read build %d, %s: %s", number, "skipped" if last else "yet", error)
            return False
        del self._pending[number]
        if mended:
            del self._failing[place]
        elif news:
            self._failing[place] = None
        self._save(news)
        return True

    def _failure(self, build: Record) -> tuple[str, Build] | None:
        stale = {each.pch: each for each in self._master.triage(build).findings if each.stale}
        if not stale or self._has_passed_since(build):
            return None
        return self._described(build, tuple(map(_logged, list(stale.values())[:20])))

    def _has_passed_since(self, build: Record) -> bool:
        """An incident that is over already must not page anybody."""
        later = self._master.page(
            f"builders/{build['builderid']}/builds",
            workerid=build["workerid"],
            buildid__gt=build["buildid"],
            results__eq=[SUCCESS, WARNINGS],
            limit=1,
        )
        return bool(later)

    def _described(
        self, build: Record, failures: tuple[LoggedFailure, ...]
    ) -> tuple[str, Build] | None:
        worker = self._master.one(f"workers/{build['workerid']}")
        builder = self._master.one(f"builders/{build['builderid']}")["name"]
        if not self._has_room_for(worker["name"]):
            return None
        route = f"builds/{build['buildid']}"
        changes = self._master.page(f"{route}/changes", limit=20) if failures else []
        properties = self._master.one(route, property="builddir").get("properties")
        now = time.time()
        finished_at = _time(build["complete_at"], now)
        return worker["name"], Build(
            build["buildid"],
            builder[: wire.MAX_LABEL],
            build["number"],
            self._master.build_url(build),
            _time(build.get("started_at"), finished_at),
            finished_at,
            owners_in(_text(worker, "workerinfo", "admin")),
            _text(properties, "builddir", 0),
            failures,
            tuple(map(_blamed, changes[:20])),
        )

    def _has_room_for(self, worker: str) -> bool:
        try:
            wire.checked_name(worker)
        except PchwatchError as error:
            log.warning("skipping a Buildbot worker: %s", error)
            return False
        return workers.has_room_for(self._redis, worker, MAX_WORKERS)

    def _save(self, news: tuple[str, Build] | None = None) -> None:
        """The cursor moves in the same transaction as the builds that it has passed."""
        pending = {str(n): self._pending[n] for n in sorted(self._pending)[-_MAX_PENDING:]}
        cursor = Cursor(self._master.url, self._last, pending, tuple(self._failing)[-MAX_WORKERS:])
        with connection.transaction(self._redis) as transaction:
            if news:
                inbox.post_within(transaction, news[0], InboxItem(time.time(), build=news[1]))
            buildbot.save_cursor(transaction, cursor)


def _logged(finding: Finding) -> LoggedFailure:
    # A log cannot tell a poisoned cache from a missing dependency.
    cause = "mtime" if finding.field == "mtime" else _CAUSES.get(finding.kind, "seen-in-log")
    recorded, actual = (
        str(value) if isinstance(value, int) and abs(value) > 2**63 else value
        for value in (finding.recorded, finding.actual)
    )
    return LoggedFailure(finding.pch, cause, finding.input, finding.field, recorded, actual)


def _blamed(change: Record) -> str:
    subject = _text(change, "comments").strip().partition("\n")[0]
    return f"{_text(change, 'revision')[:12]} {subject[:200]} ({_text(change, 'author')[:200]})"


def _time(value: object, latest: float) -> float:
    return value if isinstance(value, int | float) and 0 < value < latest else latest


def _text(record: Any, *steps: str | int) -> str:
    """A field that the master need not have."""
    try:
        for step in steps:
            record = record[step]
    except (LookupError, TypeError):
        return ""
    return record[: codec.MAX_TEXT] if isinstance(record, str) else ""
