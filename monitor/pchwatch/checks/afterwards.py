"""What a build does to an object after its compile. That is no fault of the cache's.

Rules run objcopy, strip or objtool on an object in its place, and it then differs from any fresh
compile. The cache still holds what the compiler made, so that copy is judged instead.
"""

import os
import re
from typing import NamedTuple

from pchwatch.builds.shell import parse
from pchwatch.caches.base import Cache
from pchwatch.checks.recompile import Comparison, Recompile
from pchwatch.checks.scratch import ask_the_cache
from pchwatch.checks.signs import Signs
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.model.evidence import DeepResult, Evidence
from pchwatch.model.record import ZONE_STEP_SECONDS, Origin
from pchwatch.model.verdict import judge
from pchwatch.util.files import Stamp, hash_file

_MAY_BE_CHANGED = "it differs from a fresh compile, but the build may change it after its compile"


class Reviewed(NamedTuple):
    evidence: Evidence
    cached_hash: str = ""  # see `Observation`


class _Served(NamedTuple):
    path: str  # in the sandbox
    entry: str  # the cache's key for it


class Review:
    """A second look at an object that differs from a fresh compile, before it is accused."""

    def __init__(self, signs: Signs, origin: Origin | None, sandbox: Sandbox, cache: Cache) -> None:
        assert signs.set_up
        self._set_up, self._units = signs.set_up, signs.set_up.units
        self._unit = signs.unit
        self._call = origin.compile if origin else None
        self._sandbox = sandbox
        self._cache = cache

    def of(
        self, evidence: Evidence, built: Stamp, recompile: Recompile, comparison: Comparison
    ) -> Reviewed:
        call, is_used = self._call, self._is_used_by_its_rule()
        has_sign = is_used or self._is_written_after_its_compile(built)
        if not has_sign and (call is None or self._units.is_planned(self._unit)):
            return Reviewed(evidence)
        undecided = Reviewed(evidence._replace(error=_MAY_BE_CHANGED))
        is_explained = bool(judge(evidence).mismatches) and not comparison.damaged
        served = self._served_now()
        if served and hash_file(served.path) == evidence.pch_hash:
            return Reviewed(evidence, hash_file(served.path) if is_used else "")
        if served is None or (call and call.entry != served.entry):
            was_compiled = call is not None and not call.may_be_a_hit
            is_doubtful = has_sign or (was_compiled and not is_explained)
            return undecided if is_doubtful else Reviewed(evidence)
        if not recompile.is_like_the_fresh(served.path, self._unit.output, comparison.uses_time):
            return Reviewed(evidence, hash_file(served.path))
        if is_explained and not (call and has_sign):
            return undecided  # another repair may just have overwritten that entry
        return Reviewed(evidence._replace(deep=DeepResult("same")))

    def _is_used_by_its_rule(self) -> bool:
        """Whether the rule that compiles it goes on to name it, and so may change or archive it."""
        command = parse(self._unit.step().command or "", self._units.tree.root)
        name = re.escape(os.path.basename(self._unit.output))
        rest = command.text[command.span[1] :] if command else ""
        return bool(re.search(rf"(?<![\w.-]){name}(?![\w.-])", rest))

    def _is_written_after_its_compile(self, built: Stamp) -> bool:
        """A file's time lags the clock, so a change in the next milliseconds may not show."""
        call, made = self._call, self._units.made(self._unit.output)
        # The log of a compile that cannot be cached ends before the compiler starts.
        if call is None or call.result == "uncacheable" or made is None or made.is_a_repair:
            return False
        later_by = built.mtime_ns / 1e9 - (call.started_at + call.seconds)
        return 0 < later_by < ZONE_STEP_SECONDS / 2  # more may come from the build's time zone

    def _served_now(self) -> _Served | None:
        """What the cache gives for this command. None if it has nothing, or cannot be asked."""
        syntax = self._set_up.compiler.syntax
        path, entry = ask_the_cache(self._sandbox, syntax, self._unit.output, self._cache.serve)
        return _Served(path, entry) if entry is not None and os.path.exists(path) else None
