"""What `pchwatch run` does after each run of the build: examine, repair, and decide."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pchwatch.builds.audited import with_plain_trees
from pchwatch.checks.audit import Audit
from pchwatch.checks.observation import Observation
from pchwatch.misses.accounting import Setting, account
from pchwatch.misses.totals import unlogged_losses
from pchwatch.model.command import Variables
from pchwatch.model.evidence import Evidence
from pchwatch.model.misses import Gains, Losses, Reason, added
from pchwatch.model.outcome import NOTHING, Outcome
from pchwatch.model.receipt import Held
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.settings import AgentSettings, RunOptions
from pchwatch.model.verdict import judge
from pchwatch.receipts.project import Found
from pchwatch.recording.coverage import uncovered
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.trees import Built, built_by
from pchwatch.recording.unlogged import UnloggedWork
from pchwatch.repair import users
from pchwatch.repair.guard import TreeBusy, Turn
from pchwatch.util.console import progress
from pchwatch.util.errors import describe
from pchwatch.workflows.broken_cache import Broken, broken_cache
from pchwatch.workflows.examine import Examination
from pchwatch.workflows.findings import first_few, line_on_wrong
from pchwatch.workflows.healing import Healing
from pchwatch.workflows.live import Live
from pchwatch.workflows.live_tree import Judged
from pchwatch.workflows.lost_faults import LostFaults
from pchwatch.workflows.remaking import Remaking
from pchwatch.workflows.session import Session
from pchwatch.workflows.step_examining import StepExamining
from pchwatch.workflows.summary import Screened, how_verified, is_in_doubt, summary
from pchwatch.workflows.tally import gains_of, of_the_gone, verified_in

if TYPE_CHECKING:
    from pchwatch.workflows.hub_report import HubReport

_OVERWRITTEN = Reason("uncacheable", "pchwatch had it compiled anew, to cure the cache")


class Decision(NamedTuple):
    run_again: bool = False
    is_wrong: bool = False  # what the step built may rest on a stale PCH or a wrong object
    is_unsure: bool = False  # something was not examined, or is suspect or unknown


class AfterBuild:
    def __init__(
        self,
        config: AgentSettings,
        session: Session,
        options: RunOptions,
        turn: Turn,
        remaking: Remaking,
        tell: Callable[[str], None],
    ) -> None:
        self._retention_days = config.retention_days
        self._trees, self._may_repair = options.trees, options.may_repair
        self._turn = turn
        self._tell = tell
        self.hub = _hub_report(config, session, tell) if config.hub else None
        self.root = "/"  # of the first tree that the last run has built, or else where it ran
        self._remaking = remaking
        self._has_gaps = False  # in any run of the build, since a later one keeps what it made
        self.losses: list[Losses] = []  # of each run of the build
        self.verified = NOTHING  # after the last run
        self.wrong: dict[str, Evidence] = {}  # in any run
        self.seconds_saved = 0.0
        self._broken: Broken | None = None  # the cache that has failed an earlier run
        self._session = session
        self.healing = Healing(turn, remaking, options.may_repair, tell)
        self._lost = LostFaults(remaking, options.may_repair, tell)
        self._examining = StepExamining(self._session, options, self.healing.can_repair, tell)

    @property
    def variables(self) -> Variables:
        """What the next run of the build needs."""
        past_it = self._broken.breakage.past_it if self._broken else {}
        return {**self.healing.variables, **self._lost.variables, **past_it}

    @property
    def variables_in_words(self) -> str:
        how = self._broken.breakage.how if self._broken else ""
        return how or (f"with {' and '.join(self.variables)}" if self.variables else "")

    def outcome(self, status: int, runs: int) -> Outcome:
        wrong = list(self.wrong.values())
        return Outcome(status, runs, self.verified, wrong, self.seconds_saved, added(self.losses))

    def after_build(self, step: RecordedStep, live: Live, passed: bool) -> Decision:
        ledger = self._session.ledger
        ledger.withhold(step.withheld)
        not_remade = self._remaking.after_run(step)
        built = built_by(step, self._trees, ledger.builds.recorded_pchs())
        self.root = min(built.roots, default=step.directory)
        with contextlib.suppress(TreeBusy):  # the traces of that repair still show
            self._turn.to_build([tree.root for tree, pchs in built.selection.trees if pchs])
        examinations = self._examining.examine(step, built, live, passed)
        pchs = [pch for each in examinations for pch in each.pchs.values()]
        lost = self._sum_up(step, built, live, examinations, pchs)
        self._lost.after_run(step, lost)
        self.healing.note_cured(each.repair for each in live.judged.values() if each.repair)
        self._report(pchs if built.roots else self._only_for_the_hub(built), examinations)
        known = {*built.found, *ledger.audits.last_steps(), step.directory}
        unmade = self._remaking.left_by_earlier_steps(built.roots, known)
        for line in (*not_remade, *unmade) if passed else ():
            self._tell(line)
        if passed and not_remade and self.healing.is_cache_cured and self._lost.is_right:
            self._tell("the cache is cured, and a clean build will be right")
        for each in examinations if passed and not not_remade else ():
            self.healing.note_replaced_objects(step, each)
        healed = [self.healing.heal(step, each) for each in examinations]
        for root in self._remaking.expected:
            users.have_outer_trees_build(root, step.roots)
        settled = [pch for each in healed for pch in each.pchs]
        has_changed = [each.evidence for each in settled] != [each.evidence for each in pchs]
        if has_changed or any(each.has_repaired for each in healed):
            self._report(settled, examinations)
        ledger.tidy(self._retention_days, only_if_due=True)
        if trouble := ledger.database.trouble:
            self._tell(trouble)
            self._has_gaps = True
        is_wrong = bool(not_remade or unmade) or not all(each.is_right for each in healed)
        is_wrong = is_wrong or not self._lost.is_right
        is_unsure = self._has_gaps or _is_unsure(built, examinations, settled)
        is_due = bool(self._remaking.expected) or self._lost.is_due
        if not (passed or self._broken) and self._may_repair:
            is_due |= self._note_broken_cache(step, built.roots)
        return Decision(is_due, is_wrong, is_unsure)

    def _note_broken_cache(self, step: RecordedStep, roots: Sequence[str]) -> bool:
        if broken := broken_cache(step, roots):
            self._tell(f"{broken.cache} itself has failed the step: {broken.breakage.why}")
        self._broken = broken
        return broken is not None

    def _sum_up(
        self,
        step: RecordedStep,
        built: Built,
        live: Live,
        examinations: Sequence[Examination],
        pchs: Sequence[Observation],
    ) -> list[Judged]:
        """Returns the hits whose files are gone, and that have to be compiled again."""
        unprovable = _no_longer_provable(live, examinations)
        for each in examinations:
            each.verified -= unprovable.keys()
        audits = [each.audit for each in examinations if each.audit]
        trees = with_plain_trees((each.tree for each in examinations), built.roots)
        work = UnloggedWork(step, trees, audits, live.cures_by_cache())
        proven = {p for each in examinations for p in set(each.artefacts) - each.unverified}
        left_out = uncovered(step, audits, work, proven)
        self._has_gaps |= is_in_doubt(left_out, gone := of_the_gone(left_out.gone, live))
        self.verified = verified_in(examinations, gone, live)
        self.wrong |= {e.path: e for each in live.judged.values() for e in each.wrong if each.way}
        self.wrong |= {evidence.path: evidence for each in examinations for evidence in each.wrong}
        gains = gains_of(step, examinations, live, self.verified)
        self.seconds_saved += gains.seconds_saved
        earned = [*live.earned, *(found for each in examinations for found in each.earned)]
        self._account(step, audits, work, earned, gains)
        self._tell(summary(step, built, pchs, _screened(examinations), left_out, gone))
        for remark in step.remarks:
            self._tell(remark)
        if self.verified.total:
            self._tell(how_verified(self.verified, self.seconds_saved))
        for _, problem in built.selection.problems:
            self._tell(f"unknown: {problem}")
        for report in (report_of(each.evidence) for each in pchs):
            if report["verdict"] in ("stale", "suspect", "unknown"):
                self._tell(f"{report['verdict']} {report['path']}: {in_one_line(report)}")
        for each in examinations:
            for line in first_few(list(_findings_on_objects(each))):
                self._tell(line)
        lost = [*gone.wrong, *unprovable.values()]
        self.wrong |= {evidence.path: evidence for each in lost for evidence in each.wrong}
        return lost + (gone.undecided if self._may_repair else [])

    def _account(
        self,
        step: RecordedStep,
        audits: Sequence[Audit],
        work: UnloggedWork,
        earned: Sequence[Found],
        gains: Gains,
    ) -> None:
        """Before any repair changes the files. A failure here must not keep one from being made."""
        ledger = self._session.ledger
        bypassed = self._broken and Reason("uncacheable", f"{self._broken.cache} was broken")
        trees = [each.tree for each in audits]
        try:
            unlogged = list(unlogged_losses(step, audits, work.uses, ledger.lost_hits, bypassed))
            if not (step.tally.compiles.results or unlogged):
                return
            setting = Setting(
                step.directory,
                step.started_ns,
                trees,
                step.origin_in,
                self._session.builder,
                _receipts_of_hits(audits, work),
                earned,
                bypassed or (_OVERWRITTEN if self.variables else None),
                (step.ended_ns - step.started_ns) / 1e9,
                gains,
            )
            self.losses.append(account(ledger, step.tally.compiles, setting, unlogged))
        except Exception as error:
            self._tell(f"its lost hits were not explained: {describe(error)}")
            self._has_gaps = True

    def _only_for_the_hub(self, built: Built) -> list[Observation]:
        """`run -- true` reports the trees below it. They have no bearing on the step's status."""
        trees = built.passed_over if self.hub else []
        looks = (Examination(self._session, tree, progress).look_at_pchs() for tree in trees)
        return [pch for each in looks for pch in each.pchs.values()]

    def _report(self, observations: list[Observation], examinations: Sequence[Examination]) -> None:
        if self.hub:
            self.hub.send_trees(observations, [e.tree for e in examinations if e.artefacts])


def _hub_report(
    config: AgentSettings, session: Session, tell: Callable[[str], None]
) -> "HubReport":
    from pchwatch.workflows.hub_report import HubReport

    return HubReport(config, session, tell)


def _screened(examinations: Sequence[Examination]) -> Screened:
    pchs = {path for each in examinations for path in each.pchs}
    total = sum(len(set(each.artefacts) - pchs) for each in examinations)
    verified = sum(len(each.verified - pchs) for each in examinations)
    return Screened(total, verified, sum(len(each.unverified - pchs) for each in examinations))


def _no_longer_provable(live: Live, examinations: Sequence[Examination]) -> dict[str, Judged]:
    """A hit that was wrong when the build got it stays so, whatever has changed since."""
    examined = {path for each in examinations for path in each.artefacts}
    accused = {evidence.path for each in examinations for evidence in each.wrong}
    uncured = ((path, e) for path, e in live.last_of_each().items() if e.wrong and not e.way)
    return {path: each for path, each in uncured if path in examined and path not in accused}


def _receipts_of_hits(audits: Sequence[Audit], work: UnloggedWork) -> dict[str, Held]:
    """Of the objects that the step has compiled once, and with no module."""
    return {
        path: each.vouching.matching
        for audit in audits
        for path, each in audit.screened.items()
        if each.vouching.matching and not any(each.modules) and len(work.logged.get(path, ())) == 1
    }


def _findings_on_objects(examination: Examination) -> Iterator[str]:
    for each in (each for each in examination.wrong if each.kind != "pch"):
        yield line_on_wrong(each)
    for each in examination.undecided:
        if each.kind != "pch" and judge(each).verdict == "unknown":
            yield f"unknown {each.path}: {each.error}"


def _is_unsure(
    built: Built, examinations: Sequence[Examination], pchs: Sequence[Observation]
) -> bool:
    objects = [e for each in examinations for e in each.undecided if e.kind != "pch"]
    verdicts = {judge(each).verdict for each in (*objects, *(pch.evidence for pch in pchs))}
    is_whole = built.roots and not built.selection.problems and all(e.audit for e in examinations)
    pending = {
        p
        for each in examinations
        for p, e in each.evidence.items()
        if judge(e).verdict == "pending"
    }
    is_whole = is_whole and not any(each.unverified - pending for each in examinations)
    return not is_whole or bool(verdicts & {"suspect", "unknown"})
