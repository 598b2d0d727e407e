"""Judge workers' inboxes: update their records, their incidents and the fleet's ledger."""

import logging
from collections.abc import Sequence
from functools import reduce

from pchwatch.model.details import Details
from pchwatch.model.state import INCIDENT_EXPIRY_SECONDS, WorkerState
from pchwatch.protocol.wire import Report
from pchwatch_hub.rules import details, stores, suspicion, worker_state
from pchwatch_hub.rules.incidents import IncidentTracker
from pchwatch_hub.rules.records import InboxItem, Summary, TrendItem, WorkerRecord
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.rules.sightings import Sighting, Standing, pair_of
from pchwatch_hub.store import incidents, ledger, plans, trends, workers
from pchwatch_hub.store.connection import Connection, StoreError
from pchwatch_hub.store.judging import Overtaken, Waiting, consume_inboxes
from pchwatch_hub.tasks.ordering import Ordering

log = logging.getLogger(__name__)

_DISPUTE_SECONDS = 10.0  # until it is asked again whether the other agent is gone


def judge_inboxes(
    redis: Connection, settings: HubSettings, names: Sequence[str], now: float
) -> list[str]:
    """Returns the workers that need judging next, such as these if they have more in their inbox.

    They share each round trip to Redis. If that fails, each is judged alone.
    """

    def judge(transaction: Connection, inboxes: list[Waiting]) -> None:
        judgings = {e.worker: _Judging(redis, transaction, settings, e, now) for e in inboxes}
        seen = {name: pairs for name, each in judgings.items() if (pairs := each.take_in())}
        retention = settings.retention_days * 86400
        consulted = ledger.record(redis, seen, now, settings.sightings, retention)
        to_wake.extend(name for each in consulted.values() for name in each.to_wake)
        nothing = ledger.Consulted({}, [])
        kept = [e.conclude(consulted.get(name, nothing).sightings) for name, e in judgings.items()]
        workers.save(transaction, list(filter(None, kept)))

    to_wake: list[str] = []
    try:
        more = consume_inboxes(redis, names, now, judge)
    except StoreError:
        raise
    except Exception as error:
        if len(names) > 1:
            alone = [judge_inboxes(redis, settings, [each], now) for each in names]
            return to_wake + [name for each in alone for name in each]
        # The rival sees to the rest. After a failure the inbox stays, and shows as a backlog.
        if not isinstance(error, Overtaken):
            log.exception("cannot judge the reports of %r", names[0])
        more = []
    return to_wake + more


class _Judging:
    """Reads go to `redis` at once; writes are queued on `transaction`."""

    def __init__(
        self,
        redis: Connection,
        transaction: Connection,
        settings: HubSettings,
        waiting: Waiting,
        now: float,
    ) -> None:
        self._redis = redis
        self._transaction = transaction
        self._worker, self._items = waiting.worker, waiting.items
        self._before = self._record = waiting.record or WorkerRecord(WorkerState(self._worker, ""))
        self._heard_at = waiting.heard_at or 0.0
        self._agent_is_up = now - self._heard_at <= settings.silent_after
        self._now = now
        self._pairs: dict[str, Standing] = {}
        self._doubts: set[str] = set()
        self._retention = settings.retention_days * 86400
        self._incidents = IncidentTracker(
            self._worker,
            self._before.entries,
            load=lambda number: incidents.get(redis, number),
            next_id=lambda: incidents.new_id(redis),
            agents=waiting.agents,
        )
        self._orders = Ordering(redis, transaction, self._worker, self._incidents, now)

    def take_in(self) -> dict[str, Standing]:
        """Returns what the fleet's ledger is to be told, and asked."""
        items = self._items
        self._mark_still_stale()
        for item in items:
            self._record = worker_state.apply(self._record, item, self._agent_is_up)
        self._record = worker_state.without_the_old(self._record, self._now)
        news = [e for item in items for _, e in worker_state.each_pch(worker_state.trees_in(item))]
        held = [evidence for _, evidence in worker_state.each_pch(self._record.state.trees)]
        if self._record.doubted:
            self._doubts = set(self._record.doubted).intersection(map(pair_of, held))
        if all(item.report for item in items):  # no nudge: only the news can change a verdict
            hashes = {evidence.pch_hash for evidence in news}
            held = [each for each in held if each.pch_hash in hashes and each not in news]
        self._pairs = suspicion.standings([*news, *held])
        return self._pairs

    def conclude(
        self, sightings: dict[str, dict[str, Sighting]]
    ) -> tuple[WorkerRecord, Summary, float] | None:
        """What is to be saved, with the time of its next upkeep. None: the worker is forgotten."""
        items = self._items
        doubted_now = suspicion.doubted(self._pairs, sightings)
        self._doubts = (self._doubts - self._pairs.keys()) | doubted_now
        self._record = self._record._replace(doubted=tuple(sorted(self._doubts)))
        for item in items:
            self._act_on(item)
        self._close_cleared(set(self._before.doubted) - self._doubts)
        self._follow_state(self._now if any(item.report for item in items) else self._heard_at)
        self._incidents.expire(self._now, self._retention)

        last_sign = max(self._record.updated_at, self._heard_at)
        abandoned = self._now - last_sign > self._retention and not self._incidents.open
        kept, held = None, set()
        if abandoned or any(item.forget for item in items):
            self._incidents.drop(list(self._incidents.entries))
            workers.delete(self._transaction, self._worker)
            ledger.forget(self._transaction, self._worker)
        else:
            self._keep_details()
            self._pass_on_store_visits()
            record = self._record._replace(
                asked=self._orders.ask_for_proofs(self._record),
                cures=self._orders.carry_out_cures(self._record, items, self._agent_is_up),
                entries=tuple(self._incidents.entries.values()),
            )
            upkeep_at = self._now + (600 if record.entries or record.asked else 6 * 3600)
            upkeep_at = self._now + _DISPUTE_SECONDS if self._incidents.disputed else upkeep_at
            kept = record, worker_state.summarise(record, self._now), upkeep_at
            held = worker_state.holdings(record)
        listed = worker_state.holdings(self._before) | sightings.keys()
        ledger.update_holdings(self._transaction, self._worker, held - listed, listed - held)
        incidents.save(self._transaction, self._incidents.changed, self._incidents.dropped)
        return kept

    def _mark_still_stale(self) -> None:
        """An agent reports only changes, so each heartbeat has seen its stale PCHs again."""
        if self._incidents.open:
            places = {
                (tree.path, evidence.path)
                for tree, evidence in worker_state.each_artefact(self._record.state.trees)
                if tree.path not in self._record.snapshots
                and suspicion.judge_in_fleet(evidence, ()).verdict == "stale"
            }
            self._incidents.still_stale(places, self._heard_at)

    def _follow_state(self, alive_at: float) -> None:
        """What a live agent holds to be stale has an open incident, however old its report is."""
        disputed, agent = self._incidents.disputed, self._record.agent
        is_live = self._now - alive_at < INCIDENT_EXPIRY_SECONDS
        stale = set()
        for tree, evidence in worker_state.each_artefact(
            self._record.state.trees if is_live else ()
        ):
            place = (tree.path, evidence.path)
            if tree.path in self._record.snapshots:
                continue
            if place in disputed or evidence.differences or evidence.deep:
                judgement = suspicion.judge_in_fleet(evidence, self._doubts)
                if is_stale := judgement.verdict == "stale":
                    stale.add(place)
                if self._incidents.is_forgotten(*place) if is_stale else place in disputed:
                    self._incidents.observe(tree, evidence, judgement, alive_at, agent)
        self._incidents.still_stale(stale, alive_at)

    def _act_on(self, item: InboxItem) -> None:
        for tree, evidence in worker_state.each_artefact(worker_state.trees_in(item)):
            judgement = suspicion.judge_in_fleet(evidence, self._doubts)
            self._incidents.observe(tree, evidence, judgement, item.at, item.agent)
        if item.report and item.report.incidents:
            self._adopt(item.report, item.at, item.agent)
        for result in item.report.results if item.report else ():
            self._orders.end(result, item.at)
        if item.store_cured:  # even a worker that is forgotten must not keep the plan waiting
            plans.note_told(self._transaction, item.store_cured.plan, self._worker)
        if item.note:
            self._incidents.note(item.note.incidents, item.note.text, item.at, item.note.plan)
        if item.build and item.build.failures:
            self._incidents.failed_build(item.build)
        elif item.build:
            self._incidents.good_build(item.build, agent_decides=self._agent_is_up)

    def _adopt(self, report: Report, at: float, agent: str) -> None:
        present = {
            (t.path, e.path): e for t, e in worker_state.each_artefact(self._record.state.trees)
        }
        for each in report.incidents:
            evidence = present.get((each.tree, each.pch))
            judgement = suspicion.judge_in_fleet(evidence, self._doubts) if evidence else None
            opened_at = max(0, at - max(0, report.at - each.opened_at))  # by our clock
            self._incidents.adopt(each._replace(opened_at=opened_at), judgement, at, agent)

    def _close_cleared(self, pairs: set[str]) -> None:
        """A PCH that only the ledger held against is fresh once the ledger lets go."""
        for tree, evidence in worker_state.each_pch(self._record.state.trees if pairs else ()):
            judgement = suspicion.judge_in_fleet(evidence, self._doubts)
            if judgement.verdict == "fresh" and pair_of(evidence) in pairs:
                self._incidents.observe(tree, evidence, judgement, self._now, self._record.agent)

    def _keep_details(self) -> None:
        """The doctor's findings go when their builder does."""
        news = list(filter(None, map(_details_in, self._items)))
        gone = worker_state.builders_of(self._before) - worker_state.builders_of(self._record)
        if news or gone:
            kept = reduce(details.merged, news, workers.details(self._redis, self._worker))
            kept = details.without_findings_of(kept, gone)
            workers.save_details(self._transaction, self._worker, kept)

    def _pass_on_store_visits(self) -> None:
        trees = self._before.state.trees, self._record.state.trees
        if visits := tuple(stores.visits_between(*trees, self._worker, self._now)):
            trends.post(self._transaction, TrendItem(visits=visits))


def _details_in(item: InboxItem) -> Details | None:
    if item.counted:
        return Details((item.counted.recorded,))
    return item.report.details if item.report else item.details
