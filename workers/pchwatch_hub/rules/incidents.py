"""One worker's incidents: when they open, merge, close and expire. No I/O of its own."""

from collections.abc import Callable, Collection, Iterable

from pchwatch.model.evidence import Evidence, Fault
from pchwatch.model.state import (
    INCIDENT_EXPIRY_SECONDS,
    RECURRENCE_WINDOW_SECONDS,
    Incident,
    TreeState,
)
from pchwatch.model.verdict import Judgement, closes_incident
from pchwatch.protocol.wire import MAX_PCHS
from pchwatch_hub.rules.agents import Agents
from pchwatch_hub.rules.records import Build, Event, IncidentRecord, IncidentSummary, LoggedFailure
from pchwatch_hub.rules.suspicion import is_bad_anywhere

MAX_CLOSED = 200
_MAX_EVENTS = 50
_MAX_BUILDS = 10
_MAX_AGENTS = 16
_FAULTS = {"pch": "stale PCH", "module": "wrong module", "object": "wrong object"}


class IncidentTracker:
    def __init__(
        self,
        worker: str,
        entries: Iterable[IncidentSummary],
        load: Callable[[int], IncidentRecord | None],
        next_id: Callable[[], int],
        agents: Agents,
    ) -> None:
        self._agents = agents
        self._worker = worker
        self._load = load
        self._next_id = next_id
        self.entries = {entry.incident.id: entry for entry in entries}  # oldest first
        self.changed: dict[int, IncidentRecord] = {}
        self.dropped: list[int] = []

    @property
    def open(self) -> list[Incident]:
        return [e.incident for e in self.entries.values() if e.incident.closed_at is None]

    def observe(
        self, tree: TreeState, evidence: Evidence, judgement: Judgement, at: float, agent: str = ""
    ) -> None:
        """Take in what the worker itself says of one PCH, or of one fault."""
        incident = self._open_at(tree.path, evidence.path, _fault_in(evidence).name)
        if judgement.verdict == "stale":
            before = incident or self._from_log(tree, evidence)
            self._witness(self._stale(before, tree, evidence, judgement, at), agent)
        elif incident and closes_incident(incident.proven_by, judgement):
            what = "PCH is fresh" if evidence.kind == "pch" else f"{evidence.kind} is right"
            text = f"the {what}" if incident.files == 1 else "every file is right"
            self._cured(incident, at, f"Closed: {text} ({judgement.reason})", agent)
        elif incident and incident.pch != evidence.path:  # the one that is left to cure
            self._update(incident._replace(pch=evidence.path), at, None)

    def adopt(self, theirs: Incident, now: Judgement | None, at: float, agent: str) -> None:
        """Take in an incident of the agent's own ledger. `now` is its PCH, if that is there."""
        place = (theirs.tree, theirs.pch, theirs.fault)
        ours, last = self._open_at(*place), self._last_at(*place)
        if theirs.closed_at is not None:
            is_unseen = now is None or now.verdict == "pending"
            if ours and (is_unseen or (now and closes_incident(ours.proven_by, now))):
                self._cured(ours, at, "Closed: the worker's own ledger has closed it", agent)
        elif ours:
            self._witness(ours.id, agent)
        # Unless the hub has seen the end of it, and that end was not another agent's word.
        elif not last or (last.incident.closed_at or 0) < theirs.opened_at or self._overruled(last):
            opened = self._open(theirs, "Opened: the worker's own ledger holds it open")
            self._witness(opened.id, agent)
            self._seen(opened.id, at)

    def is_forgotten(self, tree: str, pch: str) -> bool:
        """Whether the PCH has no open incident, and none that a cure has closed."""
        last = self._last_at(tree, pch)
        is_open = last and last.incident.closed_at is None
        return last is None or (not is_open and self._details(last.incident.id).expired)

    @property
    def disputed(self) -> set[tuple[str, str]]:
        return {(i.tree, i.pch) for i in self.open if self.entries[i.id].is_disputed}

    def still_stale(self, places: Collection[tuple[str, str]], at: float) -> None:
        for incident in self.open:
            if (incident.tree, incident.pch) in places:
                self._seen(incident.id, at)

    def failed_build(self, build: Build) -> None:
        for failure in build.failures:
            incident = self._concerning(build, failure)
            if incident is None:
                place = (build.builder, "", failure.pch or "")
                logged = Incident(0, *place, failure.cause, "breaks", None, build.finished_at)
                incident = self._open(logged, "Opened from a build log")
            details = self._details(incident.id)
            if all(each.url != build.url for each in details.builds):
                builds = (*details.builds, build._replace(failures=(failure,)))
                self.changed[incident.id] = details._replace(builds=builds[-_MAX_BUILDS:])
                self._seen(incident.id, build.finished_at)
                text = f"Build {build.number} of {build.builder} failed on it"
                self._update(incident._replace(impact="breaks"), build.finished_at, text)

    def good_build(self, build: Build, agent_decides: bool) -> None:
        """A green build can hold a stale PCH, so it never overrules a working agent."""
        for incident in self.open:
            failed = [b for b in self._details(incident.id).builds if b.builder == build.builder]
            if not failed or (build.started_at, build.id) < (failed[-1].started_at, failed[-1].id):
                continue
            if not incident.tree or not (agent_decides or incident.proven_by == "content"):
                text = f"Closed: build {build.number} of {build.builder} succeeded"
                self._cured(incident, build.finished_at, text, "")

    def note(self, incidents: Iterable[int], text: str, at: float, plan: str = "") -> None:
        for number in incidents:
            if number in self.entries:
                self._update(self.entries[number].incident, at, text, plan)

    def expire(self, now: float, retention: float) -> None:
        still_open = sorted(self.open, key=lambda each: -self.entries[each.id].last_seen_at)
        for rank, incident in enumerate(still_open):
            unseen = now - self.entries[incident.id].last_seen_at
            if unseen > INCIDENT_EXPIRY_SECONDS or rank >= MAX_PCHS:
                self._close(incident, now, "Expired: it was not seen again, wrong or cured")
                self.changed[incident.id] = self.changed[incident.id]._replace(expired=True)
        ends = {n: e.incident.closed_at for n, e in self.entries.items()}
        closed = sorted(((at, n) for n, at in ends.items() if at is not None), reverse=True)
        self.drop(
            [n for rank, (at, n) in enumerate(closed) if rank >= MAX_CLOSED or now - at > retention]
        )

    def drop(self, incidents: list[int]) -> None:
        for number in incidents:
            del self.entries[number]
            self.changed.pop(number, None)
        self.dropped += incidents

    def _stale(
        self,
        before: Incident | None,
        tree: TreeState,
        evidence: Evidence,
        judgement: Judgement,
        at: float,
    ) -> int:
        cause, impact = str(judgement.cause), str(judgement.impact)
        place = (tree.builder, tree.path, evidence.path)
        incident = Incident(0, *place, cause, impact, judgement.evidence, at, kind=evidence.kind)
        fault = _fault_in(evidence)
        incident = incident._replace(fault=fault.name, files=fault.files)
        if before is None:
            incident = self._open(incident, f"Opened: {judgement.reason}")
        else:
            details = self._details(before.id)
            same_pch = (
                details.evidence is not None and details.evidence.pch_hash == evidence.pch_hash
            )
            # Every clean build gets the same PCH again, before any deep check has settled it.
            if details.builds or (same_pch and impact == "undetermined"):
                impact = before.impact
            incident = incident._replace(
                id=before.id,
                builder=before.builder,  # under another label it would page again
                impact=impact,
                proven_by="content" if before.proven_by == "content" else judgement.evidence,
                opened_at=before.opened_at,
                occurrence=before.occurrence,
            )
            text = None
            if not before.tree:
                text = f"The worker confirms it: {judgement.reason}"
            elif (before.cause, before.impact) != (cause, impact):
                text = f"Judged again: cause {cause}, impact {impact}"
            elif not same_pch and before.pch == evidence.path:
                text = f"Another {_FAULTS.get(evidence.kind, 'wrong file')} took its place"
            self._update(incident, at, text)
        self.changed[incident.id] = self._details(incident.id)._replace(evidence=evidence)
        bad = evidence.pch_hash if is_bad_anywhere(evidence, judgement) else None
        self.entries[incident.id] = self.entries[incident.id]._replace(pch_hash=bad)
        self._seen(incident.id, at)
        return incident.id

    def _witness(self, number: int, agent: str) -> None:
        entry = self.entries[number]
        agents = tuple(dict.fromkeys(filter(None, (*entry.agents, agent))))[-_MAX_AGENTS:]
        self.entries[number] = entry._replace(agents=agents, is_disputed=False)

    def _cured(self, incident: Incident, at: float, text: str, agent: str) -> None:
        """One agent's cure says nothing of another machine that goes by the same name."""
        entry, agents = self.entries[incident.id], self._agents
        others = tuple(each for each in entry.agents if each != agent)
        is_disputed = (agents.clash and agent not in entry.agents) or bool(
            agent and not all(agents.has_replaced(agent, each) for each in others)
        )
        left = others if agent or is_disputed else ()
        self.entries[incident.id] = entry._replace(agents=left, is_disputed=is_disputed)
        if not is_disputed:
            self._close(incident, at, text)

    def _overruled(self, closed: IncidentSummary) -> bool:
        return bool(closed.agents) and not self._details(closed.incident.id).expired

    def _open_at(self, tree: str, pch: str, fault: str) -> Incident | None:
        found = (each for each in self.open if _is_at(each, tree, pch, fault))
        return min(found, key=lambda each: each.fault != fault, default=None)

    def _last_at(self, tree: str, pch: str, fault: str = "") -> IncidentSummary | None:
        entries = reversed(self.entries.values())
        return next((each for each in entries if _is_at(each.incident, tree, pch, fault)), None)

    def _from_log(self, tree: TreeState, evidence: Evidence) -> Incident | None:
        """The incident that a build log opened before the worker spoke."""
        for incident in self.open if evidence.kind != "object" else ():
            builds = () if incident.tree else self._details(incident.id).builds
            if builds and _is_about(builds[-1], incident.pch, tree.builder, evidence.path):
                return incident
        return None

    def _concerning(self, build: Build, failure: LoggedFailure) -> Incident | None:
        """Also one that the agent closed after the build began: a poll is slower than a repair."""
        incidents = [entry.incident for entry in reversed(self.entries.values())]
        repaired = [i for i in incidents if i.tree and (i.closed_at or 0) > build.started_at]
        for each in self.open + repaired:
            is_named = each.kind == "pch" or failure.pch
            if is_named and _is_about(build, failure.pch or "", each.builder, each.pch):
                return each
        return None

    def _open(self, incident: Incident, text: str) -> Incident:
        earlier = sum(
            each.builder == incident.builder
            and _is_at(each, incident.tree, incident.pch, incident.fault)
            and incident.opened_at - each.opened_at < RECURRENCE_WINDOW_SECONDS
            for each, *_ in self.entries.values()
        )
        incident = incident._replace(id=self._next_id(), occurrence=earlier + 1)
        self.entries[incident.id] = IncidentSummary(incident, incident.opened_at)
        self.changed[incident.id] = IncidentRecord(self._worker, incident)
        self._update(incident, incident.opened_at, text)
        return incident

    def _close(self, incident: Incident, at: float, text: str) -> None:
        at = max(at, incident.opened_at)
        self._update(incident._replace(closed_at=at), at, text)

    def _seen(self, number: int, at: float) -> None:
        entry = self.entries[number]
        self.entries[number] = entry._replace(last_seen_at=max(entry.last_seen_at, at))

    def _update(self, incident: Incident, at: float, text: str | None, plan: str = "") -> None:
        details = self._details(incident.id)
        timeline = (*details.timeline, Event(at, text, plan)) if text else details.timeline
        if len(timeline) > _MAX_EVENTS:
            timeline = timeline[:1] + timeline[2:]
        self.changed[incident.id] = details._replace(incident=incident, timeline=timeline)
        self.entries[incident.id] = self.entries[incident.id]._replace(incident=incident)

    def _details(self, number: int) -> IncidentRecord:
        known = self.changed.get(number) or self._load(number)
        return known or IncidentRecord(self._worker, self.entries[number].incident)


def _fault_in(evidence: Evidence) -> Fault:
    return evidence.fault or Fault("")


def _is_at(incident: Incident, tree: str, path: str, fault: str) -> bool:
    """One file of several says nothing of an incident, unless it stands for the same fault."""
    if incident.tree != tree:
        return False
    if fault and fault == incident.fault:
        return True
    return incident.pch == path and (incident.files == 1 or not fault)


def _is_about(build: Build, logged_pch: str, builder: str, pch: str) -> bool:
    """A log gives a PCH's path whole, from the build directory, or not at all.

    An agent names a builder after its directory, which need not be Buildbot's name for it.
    """
    directory = build.directory.rstrip("/")
    same_builder = builder == build.builder or (
        directory != ""
        and (pch.startswith(f"{directory}/") or builder == directory.rpartition("/")[2])
    )
    if same_builder:
        return _ends(pch, logged_pch) or _ends(logged_pch, pch)
    return logged_pch.startswith("/") and logged_pch == pch


def _ends(path: str, tail: str) -> bool:
    parts = [part for part in tail.split("/") if part not in ("", ".", "..")]
    return not parts or path.split("/")[-len(parts) :] == parts
