"""What can be known of a build through a cache that keeps no log: its totals before and after."""

from collections.abc import Iterator, Sequence

from pchwatch.caches.base import Cache
from pchwatch.checks.audit import Audit
from pchwatch.checks.misses import counted
from pchwatch.ledger.losses import Example, LostHits
from pchwatch.recording.accounting import Unlogged
from pchwatch.recording.step import RecordedStep


def unlogged_work(
    step: RecordedStep, audits: Sequence[Audit], kept: LostHits
) -> Iterator[Unlogged]:
    before, seen = {counts.name: counts for _, counts in step.counted}, set()
    for cache in _caches_used(step, audits):
        if (after := cache.counts()) and after.name not in seen:
            seen.add(after.name)
            last = kept.exchange_counts(after)
            losses = counted(cache.name, before.get(after.name, last), after)
            if losses.compiles or (after.name not in before and last is None and any(after[1:])):
                origin = step.origin_in(cache.root)._replace(tool_arguments=())
                yield Unlogged(cache.root, losses, Example(origin, cache.command.text))


def _caches_used(step: RecordedStep, audits: Sequence[Audit]) -> Iterator[Cache]:
    """Where no command is known, the work of the environment's server is taken for the step's."""
    found = {
        (set_up.tools.cache, *set_up.command.variables.items()): (audit.tree.root, set_up)
        for audit in audits
        for set_up in audit.screen.set_ups
    }
    yield from (each.tools.open_cache(root, each.command) for root, each in found.values())
    if not found and not step.tally.compiles.results:
        yield from (cache for cache, _ in step.counted)
