"""The lost hits of which no log tells: from a cache's totals before and after, or its settings."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from pchwatch.builds.generators import generator_of
from pchwatch.caches.base import Cache
from pchwatch.checks.audit import Audit
from pchwatch.ledger.losses import Example, LostHits
from pchwatch.misses.accounting import Unlogged
from pchwatch.model.misses import NOT_USED, Cause, Counts, Losses, Reason, costliest_first, grouped
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.unlogged import Use, refusal_of
from pchwatch.util.masking import masked_text
from pchwatch.util.text import plural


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
    counted, seen = {each.before.name: each for each in step.counted}, set()
    for cache in (each for each in _caches_used(step, audits) if not each.logs):
        if (after := cache.counts()) and after.name not in seen:
            seen.add(after.name)
            last, own = kept.exchange_counts(after), counted.get(after.name)
            has_strays = any(each.cache.name == cache.name for each in uses)
            is_whole = cache.name in step.gated and not (has_strays or step.troubles)
            if before := own.before if own else last:
                losses = _beyond_the_record(step, cache.name, after.since(before), is_whole)
            else:
                note = f"{cache.name}'s totals before this build are not known, so nor are its hits"
                losses = Losses(notes=[note] if any(after[1:]) and not is_whole else [])
            if losses.compiles or losses.notes:
                yield with_example(cache, losses)


def _beyond_the_record(step: RecordedStep, name: str, moved: Counts, is_whole: bool) -> Losses:
    """`is_whole`: every call was seen. Other builds and our repairs move a server's totals too."""
    logged = Counter[str]()
    for (_, server, result), count in step.tally.results_by_cache.items():
        logged[result] += count if server == moved.name else 0
    is_seen = any(each.is_seen and each.before.name == moved.name for each in step.counted)
    apart = ", ".join(f"{result}: {count}" for result, count in moved.apart.items())
    apart = (
        f"{name}'s compiles of Rust are counted apart, and not judged ({apart})" if apart else ""
    )
    notes = [apart] if apart and (is_seen or not is_whole) else []
    left = logged["unknown"] if is_whole else math.inf
    misses = int(min(left, max(0, moved.misses - logged["miss"])))
    hits = int(min(left - misses, max(0, moved.hits - logged["hit"])))
    left -= hits + misses
    detail = f"no log of {name}'s says which compiles missed, or why"
    detail += f"; it counted {plural(moved.errors, 'error')} of its store" * bool(moved.errors)
    seconds = moved.miss_seconds * misses / max(1, moved.misses)
    causes = [Cause("unexplained", misses, seconds, False, detail, None)] if misses else []
    for why, all_of_them in moved.refusals.items() if not logged["uncacheable"] else ():
        if count := int(min(left, all_of_them)):
            left -= count
            detail = f"{name} did not cache it, and said: {why}"
            causes.append(Cause("uncacheable", count, 0, False, detail, None))
    if hits or causes:
        notes.append(f"{name}'s counts are its whole server's, and it does not time a refusal")
    refused = sum(each.count for each in causes) - misses
    return Losses(hits, misses, refused, costliest_first(causes), None, [*notes, *step.remarks])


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
    yield from (each.cache for each in step.counted if each.is_seen)
    found = {
        (set_up.tools.cache, *set_up.command.variables.items()): (audit.tree.root, set_up)
        for audit in audits
        for set_up in audit.screen.set_ups
    }
    yield from (each.tools.open_cache(root, each.command) for root, each in found.values())
    if not found and not step.tally.compiles.results:
        yield from (each.cache for each in step.counted)
