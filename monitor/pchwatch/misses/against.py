"""Explain a recorded build's lost hits again, against one other build."""

import os
from collections.abc import Iterator, Sequence

from pchwatch.builds.recorded import could_have_hit
from pchwatch.caches import registry as caches
from pchwatch.ledger.entries import id_of
from pchwatch.ledger.ledger import Ledger
from pchwatch.ledger.losses import Build
from pchwatch.misses.explanation import Explanation, Looked
from pchwatch.misses.past import LedgerPast
from pchwatch.model.misses import Entry, Losses, costliest_first
from pchwatch.model.record import Compile
from pchwatch.receipts.asking import logged_of
from pchwatch.util.errors import PchwatchError


class _OneBuild(LedgerPast):
    def __init__(self, ledger: Ledger, build: Build) -> None:
        super().__init__(ledger, 0, {})
        self._by_name: dict[str, list[Entry]] = {}
        for _, entry in _compiles_of(ledger, build):
            if entry:
                self._by_name.setdefault(os.path.basename(entry.source), []).append(entry)

    def namesakes(self, entry: Entry) -> Sequence[Entry]:
        return self._by_name.get(os.path.basename(entry.source), ())


def compared(ledger: Ledger, build: Build, other: Build) -> Losses:
    if build.id == other.id:
        raise PchwatchError(f"--against {other.id} is the build itself")
    past = _OneBuild(ledger, other)
    looked = [
        Looked(
            caches.lookup_of(call), call.result == "hit", call.seconds, entry and past.given(entry)
        )
        for call, entry in _compiles_of(ledger, build)
    ]
    explanation = Explanation(looked, past)
    found = explanation.losses(enumerate(explanation.reasons()))
    # Only the first account could time what the cache refused, and no comparison changes that.
    causes = [each for each in found.causes if each.id != "uncacheable"]
    causes += [each for each in build.losses.causes if each.id == "uncacheable"]
    return build.losses._replace(causes=costliest_first(causes), against=other.id)


def _compiles_of(ledger: Ledger, build: Build) -> Iterator[tuple[Compile, Entry | None]]:
    calls = ledger.builds.compiles_of(build.started_at)
    if len(calls) < build.losses.compiles or not calls:
        raise PchwatchError(
            f"the compiles of build {build.id} were not all logged, or are no longer kept"
        )
    for call in filter(could_have_hit, calls):
        logged = logged_of(call)
        yield call, logged and ledger.entries.entry(id_of(logged.entry))
