"""The state of each worker, as the API and the pages show it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, get_args

from pchwatch.model.state import WorkerState, use_of
from pchwatch.model.verdict import VERDICTS
from pchwatch.protocol.views import BuilderStatus, Fleet, State, WorkerStatus
from pchwatch.util.text import naturally
from pchwatch_hub.rules.records import Summary
from pchwatch_hub.store import inbox, listening, schedule, workers
from pchwatch_hub.store.connection import Connection

STATES: tuple[State, ...] = get_args(State)
_BEHIND_SECONDS = 30
_naturally = lru_cache(maxsize=20_000)(naturally)


class _Signs(NamedTuple):
    """What the hub itself knows of its workers."""

    heard: Mapping[str, float]
    oldest_items: Mapping[str, float]
    clashing: set[str]
    silent_before: float
    overdue_before: float  # later than that only after an outage of the hub's own
    now: float


def status(redis: Connection, silent_after: float, now: float) -> Fleet:
    signs = _signs(redis, silent_after, now)
    summaries = {each.state.worker: each for each in workers.summaries(redis)}
    for worker in signs.oldest_items.keys() - summaries.keys():
        summaries[worker] = Summary(WorkerState(worker, ""))
    found = [_status(summary, signs) for summary in summaries.values()]
    found.sort(key=lambda each: (STATES.index(each.states[0]), _naturally(each.worker)))
    return Fleet(now, inbox.depth(redis), tuple(found), is_judging(redis, now))


def status_of(
    redis: Connection, worker: str, silent_after: float, now: float
) -> WorkerStatus | None:
    signs, summary = _signs(redis, silent_after, now), workers.summary(redis, worker)
    if summary is None and worker not in signs.oldest_items:
        return None
    return _status(summary or Summary(WorkerState(worker, "")), signs)


def is_judging(redis: Connection, now: float) -> bool:
    return now - schedule.last_run(redis) <= _BEHIND_SECONDS


def _signs(redis: Connection, silent_after: float, now: float) -> _Signs:
    heard, oldest_items = workers.heard(redis), inbox.oldest_items(redis)
    limits = listening.silent_before(redis, silent_after, now), now - silent_after
    return _Signs(heard, oldest_items, workers.clashing(redis, now), *limits, now)


def _status(summary: Summary, signs: _Signs) -> WorkerStatus:
    state, now = summary.state, signs.now
    still_open = tuple(each for each in summary.incidents if each.closed_at is None)
    builders = _worst_first(_builder_statuses(summary), {each.builder for each in still_open})
    heard_at = signs.heard.get(state.worker, now)
    verdicts = {name for counts in summary.verdicts.values() for name in counts}
    caches_down = tuple(each.name or each.kind for each in state.caches if not each.up)
    clash = state.worker in signs.clashing
    troubles: dict[State, object] = {
        "stale": still_open or "stale" in verdicts or any(each.wrong for each in builders),
        "silent": heard_at < signs.silent_before,
        "behind": now - signs.oldest_items.get(state.worker, now) > _BEHIND_SECONDS
        or signs.silent_before <= heard_at < signs.overdue_before,
        "suspect": "suspect" in verdicts,
        "unknown": "unknown" in verdicts or state.blind_spots > 0 or clash,
        "cache-down": caches_down,
        "low-hits": summary.low_hits,
    }
    calm: State = "ok" if verdicts or any(each.objects for each in builders) else "empty"
    states = tuple(name for name, holds in troubles.items() if holds) or (calm,)
    return WorkerStatus(
        state.worker,
        state.bot_owner,
        states[0],
        signs.heard.get(state.worker),
        summary.accepts_invalidate,
        state.blind_spots,
        builders,
        still_open,
        clash,
        states,
        caches_down,
        summary.low_hits,
    )


def _builder_statuses(summary: Summary) -> Iterator[BuilderStatus]:
    recent = {each.name: each for each in summary.recent if each.kind == "builder"}
    trees = defaultdict(list)
    for tree in summary.state.trees:
        trees[tree.builder].append(tree)
    for builder, verdicts in summary.verdicts.items():
        audits = [tree.audit for tree in trees[builder]]
        yield BuilderStatus(
            builder,
            {verdict: verdicts.get(verdict, 0) for verdict in VERDICTS},
            sum(each.artefacts for each in audits),
            sum(each.unverified for each in audits),
            sum(count for each in audits for count in each.wrong.values()),
            use_of(trees[builder]),
            recent.get(builder),
        )


def _worst_first(
    builders: Iterable[BuilderStatus], with_incidents: Collection[str]
) -> tuple[BuilderStatus, ...]:
    def rank(each: BuilderStatus) -> tuple[object, ...]:
        is_broken = each.builder in with_incidents or each.wrong or each.verdicts["stale"]
        is_in_doubt = each.verdicts["suspect"] or each.verdicts["unknown"]
        return not is_broken, not is_in_doubt, _naturally(each.builder)

    return tuple(sorted(builders, key=rank))
