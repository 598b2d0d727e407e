"""The build record of a machine whose caches keep logs of their own, as `watch` makes it."""

import logging
from collections.abc import Callable, Mapping, Sequence

from pchwatch.caches import registry as caches
from pchwatch.caches.base import Logs
from pchwatch.ledger.ledger import Ledger
from pchwatch.misses.accounting import Setting, account
from pchwatch.model.record import ZONE_STEP_SECONDS, Compile, Made, Origin
from pchwatch.recording.logs import FollowedLog, LoggedObject, Tally
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import Stamp, is_within_any, stamp_or_none

log = logging.getLogger("pchwatch")

_BACKLOG_BYTES = 16 << 20  # of a log that is new to us: it may hold the build that is on disk
_MAX_COMPILES = 20_000  # a machine that never rests has its builds cut here
_SLACK_SECONDS = 2


class FollowedLogs:
    """A build is taken to end when a look finds the logs as they were at the last."""

    def __init__(self, ledger: Ledger, builder_of: Callable[[str], str]) -> None:
        self._ledger, self._builds, self._audits = ledger, ledger.builds, ledger.audits
        self._builder_of = builder_of
        self._logs: dict[str, FollowedLog] = {}
        self._tally = Tally()

    def follow_configured(self) -> None:
        """The logs that apply where no command says otherwise."""
        kinds = caches.logs().values()
        self.follow({path: logs for logs in kinds if (path := logs.configured("/", {}))})

    def follow(self, logs: Mapping[str, Logs]) -> None:
        for path in logs.keys() - self._logs.keys():
            log.info("recording builds from %s", path)
            self._logs[path] = FollowedLog(logs[path], path, _BACKLOG_BYTES)

    def read(self, tops: Sequence[str], may_end_build: bool) -> set[str]:
        """Record the compiles below these directories. Returns the PCHs that got an origin."""
        before = self._tally.compiles.results.total()
        for each in self._logs.values():
            trouble = each.trouble
            for call in each.read():
                if is_within_any(call.cwd, tops):
                    self._tally.add(call)
            if each.trouble not in (None, trouble):
                log.warning("%s", each.trouble)
        origins = {
            pch: Origin(built.version, None, call)
            for pch, call in self._tally.pchs.items()
            if (built := stamp_or_none(pch)) and _wrote(call, built)
            if not ((known := self._builds.origin(pch, built)) and known.compile)
        }
        self._tally.pchs.clear()
        self._builds.save_origins(origins)
        count = self._tally.compiles.results.total()
        if (count == before and may_end_build) or count > _MAX_COMPILES:
            self.end_build(tops[0])
        return set(origins)

    def end_build(self, directory: str) -> None:
        self._builds.save(directory, None, self._tally.compiles)
        for root, objects in self._tally.objects_by_tree().items():
            times = {
                path: built.mtime_ns
                for path, each in objects.items()
                if (built := stamp_or_none(path)) and _wrote(each, built)
            }
            if times:
                span, build = (min(times.values()), max(times.values())), self._tally.compiles
                results = {path: objects[path].standing for path in times}
                self._audits.save_step(
                    root, Made(*span, build.started_at, Origin("", None), results)
                )
        if self._tally.compiles.results:
            self._account(directory)
        self._tally = Tally()

    def _account(self, directory: str) -> None:
        setting = Setting(directory, 0, (), lambda _: Origin("", None), self._builder_of)
        try:
            account(self._ledger, self._tally.compiles, setting, only_the_uncounted=True)
        except (PchwatchError, OSError) as error:
            log.warning("the last build's lost hits were not explained: %s", describe(error))


def _wrote(call: Compile | LoggedObject, built: Stamp) -> bool:
    """Whether the file dates from that compile, whose time zone is not known."""
    since = built.mtime_ns / 1e9 - call.started_at + _SLACK_SECONDS
    return abs(since) < 86_400 and since % ZONE_STEP_SECONDS <= call.seconds + 2 * _SLACK_SECONDS
