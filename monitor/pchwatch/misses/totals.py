"""The lost hits of which no log tells: from a cache's totals before and after, or its settings."""

from collections.abc import Iterator, Sequence

from pchwatch.builds.generators import generator_of
from pchwatch.caches.base import Cache
from pchwatch.checks.audit import Audit
from pchwatch.ledger.losses import Example, LostHits
from pchwatch.misses.accounting import Unlogged
from pchwatch.misses.explanation import counted
from pchwatch.model.misses import NOT_USED, Losses, Reason, grouped
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.unlogged import Use, refusal_of
from pchwatch.util.masking import masked_text


def unlogged_losses(
    step: RecordedStep,
    audits: Sequence[Audit],
    uses: Sequence[Use],
    kept: LostHits,
    bypassed: Reason | None = None,
) -> Iterator[Unlogged]:
    """`bypassed` is why we ourselves have turned the cache off."""

    def with_example(cache: Cache, losses: Losses) -> Unlogged:
        root = cache.root or step.directory
        origin = step.origin_in(root)._replace(tool_arguments=())
        return Unlogged(root, losses, Example(origin, masked_text(cache.command.text)))

    for cache, outputs in uses:
        if why := refusal_of(cache):
            causes = grouped([(bypassed or why, 0.0)] * len(outputs))
            yield with_example(cache, Losses(uncacheable=len(outputs), causes=causes))
    if not uses and (idle := _idle_cache(step, audits)):
        for audit in audits:
            if count := sum(map(step.has_made, audit.artefacts)):
                detail = f"{NOT_USED} {idle.name}, though this job has it set up"
                fix = generator_of(audit.tree.root, "").adding_a_launcher(idle.name)
                causes = grouped([(Reason("uncacheable", detail, True, fix), 0.0)] * count)
                found = with_example(idle, Losses(uncacheable=count, causes=causes))
                yield found._replace(root=audit.tree.root)
    before, seen = {each.before.name: each.before for each in step.counted}, set()
    for cache in (each for each in _caches_used(step, audits) if not each.logs):
        if (after := cache.counts()) and after.name not in seen:
            seen.add(after.name)
            last = kept.exchange_counts(after)
            losses = counted(cache.name, before.get(after.name, last), after)
            if losses.compiles or (after.name not in before and last is None and any(after[1:])):
                yield with_example(cache, losses)


def _idle_cache(step: RecordedStep, audits: Sequence[Audit]) -> Cache | None:
    """One that is there for this job, where the commands are known and none names a launcher."""
    set_ups = [each for audit in audits for each in audit.screen.set_ups]
    is_bare = all(each.command.is_observed and not each.tools.cache for each in set_ups)
    if not (set_ups and is_bare) or step.tally.compiles.results or step.troubles:
        return None
    ready = (each for each in step.counted if each.before == each.after and each.cache.is_set_up())
    return next((each.cache for each in ready), None)


def _caches_used(step: RecordedStep, audits: Sequence[Audit]) -> Iterator[Cache]:
    """Where no command is known, the work of the environment's server is taken for the step's."""
    found = {
        (set_up.tools.cache, *set_up.command.variables.items()): (audit.tree.root, set_up)
        for audit in audits
        for set_up in audit.screen.set_ups
    }
    yield from (each.tools.open_cache(root, each.command) for root, each in found.values())
    if not found and not step.tally.compiles.results:
        yield from (each.cache for each in step.counted)
