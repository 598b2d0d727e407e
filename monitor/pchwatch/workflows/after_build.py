"""What `pchwatch run` does after each run of the build: examine, repair, and decide."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.worker import builder_of
from pchwatch.caches import registry as caches
from pchwatch.checks.observation import Observation
from pchwatch.ledger.statedir import open_ledger
from pchwatch.misses.accounting import Setting, account
from pchwatch.misses.totals import unlogged_losses
from pchwatch.model.details import Details
from pchwatch.model.misses import Losses
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.settings import AgentSettings, RunOptions
from pchwatch.model.verdict import judge
from pchwatch.recording.coverage import uncovered
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.trees import Built, built_by
from pchwatch.recording.unlogged import UnloggedWork
from pchwatch.repair import users
from pchwatch.repair.guard import TreeBusy, Turn
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.workflows.auditing import TreeAudit
from pchwatch.workflows.healing import Healing
from pchwatch.workflows.object_healing import ObjectHealing
from pchwatch.workflows.session import Session
from pchwatch.workflows.summary import Screened, summary


class Decision(NamedTuple):
    run_again: bool = False
    is_wrong: bool = False  # what the step built may rest on a stale PCH or a wrong object
    is_unsure: bool = False  # something was not examined, or is suspect or unknown


class AfterBuild:
    def __init__(
        self,
        config: AgentSettings,
        options: RunOptions,
        turn: Turn,
        tell: Callable[[str], None],
        progress: Callable[[str], None],
    ) -> None:
        self._config = config
        self._trees = options.trees
        self._turn = turn
        self._tell = tell
        self._hub_failed = False
        self._missed: list[str] = []  # cured trees that no later run has built
        self._has_gaps = False  # in any run of the build, since a later one keeps what it made
        self.losses: list[Losses] = []  # of each run of the build
        self._session = Session(open_ledger(config.state_dir), config.builder)
        self.healing = Healing(
            self._session, turn, options.is_deep, options.may_repair, tell, progress
        )
        self._objects = ObjectHealing(
            self._session, turn, options.audit_seconds, options.may_repair, tell, progress
        )

    @property
    def variables(self) -> dict[str, str]:
        """What the next run of the build needs."""
        return self.healing.variables | self._objects.variables

    def after_build(self, step: RecordedStep, passed: bool) -> Decision:
        ledger = self._session.ledger
        ledger.withhold(step.withheld)
        expected = sorted({*self._missed, *self.healing.to_build_again})
        self._missed = missed = [root for root in expected if not step.worked_in(root)]
        self.healing.to_build_again = set()
        built = built_by(step, self._trees, ledger.builds.recorded_pchs())
        with contextlib.suppress(TreeBusy):  # the traces of that repair still show
            self._turn.to_build([tree.root for tree, pchs in built.selection.trees if pchs])
        observations = self._examine(step, built)
        not_remade = self._objects.not_remade()
        if not passed:
            self._objects.note_failure(step, observations)
        audits, are_all_screened = self._audit(step, built, observations, passed)
        known = [tree for tree, _ in built.selection.trees] + [e.audit.tree for e in audits]
        trees = with_plain_trees(known, built.roots)
        work = UnloggedWork(step, trees, [each.audit for each in audits])
        self._account(step, audits, work)
        proven = {path for each in audits for path in each.verified}
        proven |= {evidence.path for each in audits for evidence in each.wrong}
        left_out = uncovered(step, [each.audit for each in audits], work, proven)
        self._has_gaps |= left_out.is_in_doubt
        deepened = {path: pch for each in audits for path, pch in each.audit.pchs.items()}
        observations = [deepened.get(each.step.output, each) for each in observations]
        self._report(observations if built.roots else self._only_for_the_hub(built), audits)
        self._tell(summary(step, built, observations, _screened(audits), left_out))
        for _, problem in built.selection.problems:
            self._tell(f"unknown: {problem}")
        for report in (report_of(each.evidence) for each in observations):
            if report["verdict"] in ("stale", "suspect", "unknown"):
                self._tell(f"{report['verdict']} {report['path']}: {in_one_line(report)}")
        for audit in audits:
            self._objects.tell_findings(audit)
        if passed:
            self._tell_what_was_not_remade(missed, not_remade)
        is_wrong, settled = bool(missed or not_remade), []
        for tree, pchs in built.selection.trees:
            seen = [each for each in observations if each.tree is tree]
            if passed and not missed:
                self.healing.note_replaced_objects(step, seen)
            seen, is_healed = self.healing.heal(step, tree, pchs, seen)
            settled += seen
            is_wrong |= not is_healed
        for audit in audits:
            run_again, is_healed = self._objects.heal(step, audit)
            self.healing.to_build_again |= {audit.audit.tree.root} if run_again else set()
            is_wrong |= not is_healed
        for root in self.healing.to_build_again:
            users.have_outer_trees_build(root, step.roots)
        has_changed = [each.evidence for each in settled] != [
            each.evidence for each in observations
        ]
        if has_changed or any(each.repairs for each in audits):
            self._report(settled, audits)
        ledger.tidy(self._config.retention_days, only_if_due=True)
        if trouble := ledger.database.trouble:
            self._tell(trouble)
            self._has_gaps = True
        verdicts = {judge(each.evidence).verdict for each in settled}
        verdicts |= {judge(e).verdict for each in audits for e in each.undecided if e.kind != "pch"}
        is_whole = bool(built.roots and are_all_screened and not built.selection.problems)
        is_unsure = self._has_gaps or not is_whole or bool(verdicts & {"suspect", "unknown"})
        return Decision(bool(self.healing.to_build_again), is_wrong, is_unsure)

    def _tell_what_was_not_remade(self, roots: Sequence[str], files: Sequence[str]) -> None:
        for root in roots:
            self._tell(f"the repeated command did not build {root} again; it may only work once")
        for path in files if not roots else ():
            self._tell(f"the repeated command did not make {path} again")
        if (roots or files) and self.healing.is_cache_cured and self._objects.is_cache_cured:
            self._tell("the cache is cured, and a clean build will be right")

    def _examine(self, step: RecordedStep, built: Built) -> list[Observation]:
        builds = self._session.ledger.builds
        builds.save(step.directory, step.origin_in(step.directory).variables, step.tally.compiles)
        observations: list[Observation] = []
        for tree, pchs in built.selection.trees:
            made = {pch: step.origin_of(pch, tree.root, not tree.lists_users) for pch in pchs}
            builds.save_origins({pch: each for pch, each in made.items() if each})
            observations += self.healing.look(step, tree, pchs)
        return observations

    def _audit(
        self, step: RecordedStep, built: Built, observations: Sequence[Observation], passed: bool
    ) -> tuple[list[TreeAudit], bool]:
        trees = [tree for tree, _ in built.selection.trees]
        audits = self._session.ledger.audits
        # A step that had nothing to do in a hand-written tree has logged nothing there.
        earlier = audits.last_steps().keys() & built.roots
        work = step.work_by_tree({*(tree.root for tree in trees), *earlier})
        for root, made in work.items():
            audits.save_step(root, made)
        found = [
            self._objects.look(
                step, tree, [each for each in observations if each.tree is tree], passed
            )
            for tree in with_plain_trees(trees, work)
        ]
        return list(filter(None, found)), all(found)

    def _account(self, step: RecordedStep, audits: Sequence[TreeAudit], work: UnloggedWork) -> None:
        """Before any repair changes the files. A failure here must not keep one from being made."""
        ledger, named = self._session.ledger, self._config.builder
        used = {each.tools.cache for audit in audits for each in audit.audit.screen.set_ups}
        used |= {each.cache.name for each in step.counted}
        uses_no_log = any(kind.name in used and not kind.has_log for kind in caches.kinds())
        if not (step.tally.compiles.results or work.uses or uses_no_log):
            return
        trees = [each.audit.tree for each in audits]
        try:
            screens = [each.audit for each in audits]
            unlogged = list(unlogged_losses(step, screens, work.uses, ledger.lost_hits))
            setting = Setting(
                step.directory,
                step.started_ns,
                trees,
                step.origin_in,
                lambda root: named or builder_of(root),
            )
            self.losses.append(account(ledger, step.tally.compiles, setting, unlogged))
        except Exception as error:
            self._tell(f"its lost hits were not explained: {describe(error)}")
            self._has_gaps = True

    def _only_for_the_hub(self, built: Built) -> list[Observation]:
        """`run -- true` reports the trees below it. They have no bearing on the step's status."""
        trees = built.passed_over if self._config.hub else []
        return [each for tree in trees for each in self._session.examine(tree, tree.steps)]

    def _report(self, observations: list[Observation], audits: Sequence[TreeAudit]) -> None:
        trees = [each.audit.tree for each in audits if each.artefacts]
        if self._config.hub and not self._hub_failed and (observations or trees):
            from pchwatch.hub_client.once import send_once

            state = self._session.state_of(
                observations, trees, self._config.worker, self._config.owner
            )
            named = self._config.builder
            builds = self._session.ledger.lost_hits.recent(lambda root: named or builder_of(root))
            try:
                send_once(self._config, state, Details(builds))
            except PchwatchError as error:
                self._hub_failed = True
                self._tell(f"not reported to the hub: {error}")


def _screened(audits: Sequence[TreeAudit]) -> Screened:
    pchs = {path for each in audits for path in each.audit.pchs}
    total = sum(len(each.artefacts) for each in audits) - len(pchs)
    verified = sum(len(each.verified - pchs) for each in audits)
    return Screened(total, verified, sum(len(each.unverified - pchs) for each in audits))
