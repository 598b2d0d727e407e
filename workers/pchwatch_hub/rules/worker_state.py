"""How what comes to a worker's inbox changes its record. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pchwatch.model.evidence import Evidence
from pchwatch.model.limits import MAX_PAST_TREES
from pchwatch.model.state import (
    INCIDENT_EXPIRY_SECONDS,
    RECURRENCE_WINDOW_SECONDS,
    Incident,
    TreeState,
    WorkerState,
)
from pchwatch.protocol.limits import within_limits
from pchwatch.protocol.wire import MAX_PCHS, MAX_TREES, Report
from pchwatch_hub.rules import hit_rates, totals
from pchwatch_hub.rules.records import CountedBuild, InboxItem, Summary, WorkerRecord
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.rules.suspicion import judge_in_fleet

_TOTALS_SECONDS = 8 * 24 * 3600  # so that a weekly build goes on counting


def each_pch(trees: Iterable[TreeState]) -> Iterator[tuple[TreeState, Evidence]]:
    return ((tree, evidence) for tree in trees for evidence in tree.pchs)


def each_artefact(trees: Iterable[TreeState]) -> Iterator[tuple[TreeState, Evidence]]:
    """Also the objects and modules that have, or have just had, an incident."""
    return ((tree, evidence) for tree in trees for evidence in tree.artefacts)


def has_file(record: WorkerRecord, incident: Incident) -> bool:
    trees = (tree for tree in record.state.trees if tree.path == incident.tree)
    return any(evidence.path == incident.pch for _, evidence in each_artefact(trees))


def trees_in(item: InboxItem) -> tuple[TreeState, ...]:
    source = item.report or item.snapshot
    return source.trees if source else ()


def apply(record: WorkerRecord, item: InboxItem, agent_is_up: bool) -> WorkerRecord:
    if item.counted:
        return _apply_counted(record, item, item.counted, agent_is_up)
    if item.report:
        record = _apply_report(record, item.report)._replace(agent=item.agent)
    elif item.snapshot:
        record = _apply_snapshot(record, item.snapshot, item.at, agent_is_up)
    elif not item.build:
        return record
    owner = item.owner or record.state.bot_owner or (item.build.owner if item.build else "")
    state = _without_past_trees(record, {tree.path for tree in trees_in(item)})
    has_agent = agent_is_up or len(record.snapshots) < len(record.state.trees) or item.report
    own_spots = state.blind_spots if has_agent else 0
    state = within_limits(state._replace(bot_owner=owner, blind_spots=0))
    state = state._replace(blind_spots=own_spots or state.blind_spots)
    paths = {tree.path for tree in state.trees}
    record = record._replace(
        state=state, snapshots={path: at for path, at in record.snapshots.items() if path in paths}
    )
    builders = {tree.builder for tree in trees_in(item) if tree.use.compiles}
    return _with_counts_read(record, builders, item.at)


def _apply_counted(
    record: WorkerRecord, item: InboxItem, build: CountedBuild, agent_is_up: bool
) -> WorkerRecord:
    builder, state = build.recorded.builder, record.state
    owner = item.owner or ("" if agent_is_up else item.reported_owner) or state.bot_owner
    record = record._replace(
        state=state._replace(bot_owner=owner),
        totals=totals.with_build(record.totals, builder, build.use, item.at),
    )
    return _with_counts_read(record, {builder}, item.at)


def _with_counts_read(record: WorkerRecord, builders: set[str], at: float) -> WorkerRecord:
    counted = totals.as_trees({e: record.totals[e] for e in builders if e in record.totals})
    trees = (tree for tree in (*record.state.trees, *counted) if tree.builder in builders)
    counts = hit_rates.counts_of(record.state.caches, trees)
    return record._replace(
        updated_at=max(record.updated_at, at),
        hit_marks=hit_rates.moved(record.hit_marks, counts),
        readings=hit_rates.read(record.readings, counts, at),
    )


def builders_of(record: WorkerRecord) -> set[str]:
    return {tree.builder for tree in record.state.trees} | record.totals.keys()


def _without_past_trees(record: WorkerRecord, just_reported: set[str]) -> WorkerState:
    """With a new path in each CI job, the oldest healthy trees make room for the newest."""
    trees, reported_at = {tree.path: tree for tree in record.state.trees}, record.snapshots
    count, pchs = len(reported_at), sum(len(tree.pchs) for tree in trees.values())
    for path in sorted(
        reported_at.keys() & trees.keys() - just_reported, key=reported_at.__getitem__
    ):
        if count <= MAX_PAST_TREES and len(trees) <= MAX_TREES and pchs <= MAX_PCHS:
            break
        verdicts = {judge_in_fleet(each, record.doubted).verdict for each in trees[path].artefacts}
        if verdicts <= {"fresh", "pending"}:
            count, pchs = count - 1, pchs - len(trees.pop(path).pchs)
    return record.state._replace(trees=tuple(trees.values()))


def _apply_report(record: WorkerRecord, report: Report) -> WorkerRecord:
    state = record.state
    trees = {tree.path: tree for tree in state.trees}
    snapshots = dict(record.snapshots)
    if report.sequence == 1:
        trees = {path: tree for path, tree in trees.items() if path in snapshots}
        record = record._replace(asked={})  # a restarted agent has forgotten its deep checks
    for path, pch in report.gone:
        if pch is None:
            trees.pop(path, None)
        elif path in trees:
            kept = tuple(each for each in trees[path].pchs if each.path != pch)
            trees[path] = trees[path]._replace(pchs=kept)
    for tree in report.trees:
        watched = snapshots.pop(tree.path, None) is None and tree.path in trees
        earlier = trees[tree.path].pchs if watched else ()
        pchs = {each.path: each for each in (*earlier, *tree.pchs)}
        trees[tree.path] = tree._replace(pchs=tuple(pchs.values()))
    if report.vitals:
        state = report.vitals._replace(worker=state.worker)
        record = record._replace(accepts_invalidate=report.accepts_invalidate)
    return record._replace(state=state._replace(trees=tuple(trees.values())), snapshots=snapshots)


def _apply_snapshot(
    record: WorkerRecord, seen: WorkerState, at: float, agent_is_up: bool
) -> WorkerRecord:
    """An agent's next change builds on its own last report, so its trees are left to it."""
    state = record.state
    trees = {tree.path: tree for tree in state.trees}
    snapshots = dict(record.snapshots)
    for tree in seen.trees:
        if not agent_is_up or tree.path not in trees or tree.path in snapshots:
            trees[tree.path] = tree
            snapshots[tree.path] = at
    owner = state.bot_owner if agent_is_up else seen.bot_owner or state.bot_owner
    state = state._replace(bot_owner=owner, trees=tuple(trees.values()))
    return record._replace(state=state, snapshots=snapshots)


def without_the_old(record: WorkerRecord, now: float) -> WorkerRecord:
    """What only `run` has reported expires, and the marks of a counter go with it."""
    kept = {p: at for p, at in record.snapshots.items() if now - at <= INCIDENT_EXPIRY_SECONDS}
    trees = (t for t in record.state.trees if t.path in kept or t.path not in record.snapshots)
    record = record._replace(
        state=record.state._replace(trees=tuple(trees)),
        snapshots=kept,
        totals=totals.without_old(record.totals, now - _TOTALS_SECONDS),
    )
    keys = hit_rates.keys_of(record.state.caches, builders_of(record))
    return record._replace(
        hit_marks={key: each for key, each in record.hit_marks.items() if key in keys},
        readings={key: each for key, each in record.readings.items() if key in keys},
    )


def holdings(record: WorkerRecord) -> set[str]:
    """The PCHs in its trees, and the bad ones that its cache is not known to be rid of."""
    hashes = {evidence.pch_hash for _, evidence in each_pch(record.state.trees)}
    hashes |= {entry.pch_hash for entry in record.entries if entry.incident.closed_at is None}
    return {short(each) for each in hashes if each}


def summarise(record: WorkerRecord, now: float) -> Summary:
    verdicts: dict[str, Counter[str]] = {name: Counter() for name in builders_of(record)}
    for tree, evidence in each_pch(record.state.trees):
        verdicts[tree.builder][judge_in_fleet(evidence, record.doubted).verdict] += 1
    incidents, cured = [], set()
    bad: dict[str, tuple[str, ...]] = {}
    for entry in record.entries:
        incident, pch_hash = entry.incident, entry.pch_hash
        is_open = incident.closed_at is None
        if is_open or now - incident.opened_at < RECURRENCE_WINDOW_SECONDS:
            incidents.append(incident)
        if is_open and pch_hash and incident.kind == "pch":
            bad[incident.builder] = (*bad.get(incident.builder, ()), short(pch_hash))
        # One that has expired was last seen longer ago.
        if pch_hash and not is_open and now - entry.last_seen_at < INCIDENT_EXPIRY_SECONDS:
            cured.add(short(pch_hash))
    trees = tuple(
        tree._replace(pchs=(), audit=tree.audit._replace(failures=()))
        for tree in record.state.trees
    )
    state = record.state._replace(trees=trees + totals.as_trees(record.totals))
    counts = hit_rates.counts_of(state.caches, state.trees)
    return Summary(
        state,
        dict(sorted(verdicts.items())),
        tuple(incidents),
        bad,
        record.accepts_invalidate,
        hit_rates.low(record.hit_marks, counts, bool(state.caches)),
        hit_rates.recent(record.readings),
        tuple(sorted(cured)),
    )
