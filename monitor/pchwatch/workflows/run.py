"""Run a build step under observation, and again for as long as that sets something right."""

import contextlib
import os
import time
from collections.abc import Callable
from functools import cached_property

from pchwatch.builds.ci import job_in
from pchwatch.ledger.statedir import open_ledger
from pchwatch.model.misses import in_one_line
from pchwatch.model.outcome import Outcome
from pchwatch.model.settings import AgentSettings, RunOptions
from pchwatch.model.stores import in_words
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.trees import named_by
from pchwatch.repair.guard import Turn
from pchwatch.system.environment import laid_over
from pchwatch.system.passthrough import input_rewinder, run_step
from pchwatch.system.signals import ToldToEnd
from pchwatch.util.console import warn
from pchwatch.util.errors import (
    FOUND,
    OK,
    UNCERTAIN,
    PchwatchError,
    describe,
    status_of_not_starting,
)
from pchwatch.workflows.after_build import AfterBuild
from pchwatch.workflows.live import Live
from pchwatch.workflows.remaking import Remaking
from pchwatch.workflows.report_files import write_reports
from pchwatch.workflows.session import Session


def run_until_right(
    command: list[str],
    environment: dict[str, str],
    options: RunOptions,
    config: AgentSettings | None,
) -> int:
    """The step's status, negative for a signal. Without `config`, the step runs unchecked."""
    try:
        with Turn(options.wait_seconds, _telling_once()) as turn:
            runs = _Runs(options, config, command, environment, turn)
            status = runs.until_right()
        return runs.conclude(status)
    except ToldToEnd as told:
        return -told.number


class _Runs:
    """Runs the step as often as it takes."""

    def __init__(
        self,
        options: RunOptions,
        config: AgentSettings | None,
        command: list[str],
        environment: dict[str, str],
        turn: Turn,
    ) -> None:
        self._options = options
        self._config = config
        self._command = command
        self._environment = environment
        self._turn = turn
        self._after_build: AfterBuild | None = None
        self._remaking: Remaking | None = None
        self._runs = 0
        self._started_at = time.time()
        self._said: list[str] = []
        self._was_shared = self._has_run_alone = self._has_faulted = False

    def until_right(self) -> int:
        rewind_input = input_rewinder()
        try:
            while True:
                with contextlib.ExitStack() as stack:
                    if (status := self._once(stack)) is not None:
                        return status
                rewind_input()
        finally:
            if self._remaking:
                self._remaking.leave_notes()

    def conclude(self, status: int) -> int:
        try:
            self._sum_up(status)
        except Exception as error:
            warn(f"the step was not summed up: {describe(error)}")
            self._has_faulted = True
        return self._unchecked(status) if self._has_faulted else status

    def _sum_up(self, status: int) -> None:
        after, page = self._after_build, None
        outcome = after.outcome(status, self._runs) if after else Outcome(status, self._runs)
        if outcome.losses.compiles or outcome.losses.notes:
            warn(in_one_line(outcome.losses))
        for use in outcome.losses.stores:
            warn(in_words(use))
        if after and after.hub:
            page = after.hub.send_build(outcome, after.root, self._started_at)
        if page:
            warn(f"this build's page: {page}")
        write_reports(self._options, self._command, outcome, self._said, page)

    @cached_property
    def _session(self) -> Session:
        assert self._config
        ledger = open_ledger(self._config.state_dir)
        builder = self._config.builder or job_in(os.environ).builder
        return Session(ledger, builder, shares_receipts=self._config.share_receipts)

    def _tell(self, text: str) -> None:
        self._said.append(text)
        warn(text)

    def _once(self, stack: contextlib.ExitStack) -> int | None:
        """The status to end with, negative for a signal. None: the step has to run again."""
        self._runs += 1
        live = Live(lambda: self._session, self._options, self._tell)
        step = self._prepared(stack, live) if self._config else None

        def observe(pid: int) -> float:
            if not step or step.is_due:  # and not for each call that waits at a gate
                self._was_shared = self._was_shared or self._turn.is_shared()
            return step.observe(pid) if step else 60

        try:
            environment = step.environment if step else self._environment
            status, cancelled = run_step(self._command, environment, observe)
        except OSError as error:
            self._tell(f"cannot run {self._command[0]}: {error.strerror}")
            return status_of_not_starting(error)
        if cancelled:
            return status
        try:
            return self._decide(step, live, status) if step else self._unchecked(status)
        except Exception as error:  # no fault of ours may fail a good build
            self._tell(f"the build's files were not checked: {describe(error)}")
            return self._unchecked(status)

    def _prepared(self, stack: contextlib.ExitStack, live: Live) -> RecordedStep | None:
        try:
            with contextlib.suppress(PchwatchError):  # a repair that takes too long is stopped
                self._turn.to_build(named_by(self._command, self._options.trees))
            expected = self._remaking.expected if self._remaking else ()
            state_dir = self._config.state_dir if self._config else ""
            step = RecordedStep(self._command, self._environment, expected, live.take, state_dir)
            stack.callback(self._close, step)
            step.prepare()
            return step
        except Exception as error:
            self._tell(f"{describe(error)}; the build runs unchecked")
            return None

    def _close(self, step: RecordedStep) -> None:
        try:
            step.close()
        except Exception as error:
            self._tell(f"the step's logs were not removed: {describe(error)}")
            self._has_faulted = True

    def _decide(self, step: RecordedStep, live: Live, status: int) -> int | None:
        assert self._config
        step.finish()
        live.finish()
        was_shared = self._was_shared or self._turn.is_shared()
        self._remaking = self._remaking or Remaking(step, self._tell)
        self._after_build = self._after_build or AfterBuild(
            self._config, self._session, self._options, self._turn, self._remaking, self._tell
        )
        decision = self._after_build.after_build(step, live, passed=not status)
        if decision.run_again:
            self._environment = laid_over(self._environment, self._after_build.variables)
            self._tell(f"running the build again {self._after_build.variables_in_words}".rstrip())
            return None
        if status and was_shared and not self._has_run_alone and not self._turn.repairing:
            self._has_run_alone = True
            self._turn.to_repair(self._turn.building)
            self._tell(
                "another `pchwatch run` was building in the same tree; running the build again"
            )
            return None
        if decision.is_wrong and not status:
            self._tell("failing the step: it was built with a stale PCH or a wrong object")
            return FOUND
        return self._unchecked(status) if decision.is_unsure else status

    def _unchecked(self, status: int) -> int:
        return status or (UNCERTAIN if self._options.is_strict else OK)


def _telling_once() -> Callable[[str], None]:
    """A CI log shows no progress line, and a wait must not pass for a hang."""
    told: list[str] = []

    def tell(text: str) -> None:
        if not told:
            told.append(text)
            warn(text)

    return tell
