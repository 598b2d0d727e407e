"""pchwatch run"""

import argparse
import contextlib
import gc
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from pchwatch.cli import settings
from pchwatch.model.settings import AgentSettings
from pchwatch.repair.guard import Turn
from pchwatch.system.environment import given_environment
from pchwatch.system.passthrough import exit_like, input_rewinder, run_step
from pchwatch.system.signals import ToldToEnd, interrupt_when_told_to_end, overlook_user_signals
from pchwatch.util.console import progress, warn
from pchwatch.util.errors import FOUND, OK, UNCERTAIN, PchwatchError, describe

if TYPE_CHECKING:
    from pchwatch.recording.step import RecordedStep
    from pchwatch.workflows.after_build import AfterBuild

# A shell's statuses for a command that cannot be run, and for one that is not found.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-C", dest="directory", metavar="DIR", help="change to this directory first")
    add(
        "--tree",
        action="append",
        default=[],
        metavar="DIR",
        help="also examine the trees in this directory (repeatable)",
    )
    add("--strict", action="store_true", help="exit with 3 if pchwatch cannot tell")
    add("--deep", action="store_true", help="deep-check every PCH whose content is unverified")
    add("--audit", metavar="SECONDS|all", help="spend this long on verifying cache hits")
    add("--summary", metavar="FILE", help="append a report in Markdown to this file")
    add("--no-repair", action="store_true", help="fail on what is wrong instead of repairing it")
    add(
        "--timeout",
        type=float,
        default=3600.0,
        metavar="SECONDS",
        help="the longest wait for other builds and repairs in a tree that needs healing",
    )
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the build step")
    names = ("state_dir", "hub", "worker", "owner", "builder", "token_file", "ca_file")
    settings.add_flags(parser, *names)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise PchwatchError("run needs a command, as in: pchwatch run -- ninja")
    is_all = args.audit == "all"
    args.audit = math.inf if is_all else settings.number_in("--audit", args.audit or "0")
    config = None
    try:
        config = settings.resolve(args)
    except PchwatchError as error:
        warn(f"{error}; the build runs unchecked")
    environment = given_environment()
    summary = args.summary and os.path.abspath(args.summary)
    if args.directory:
        os.chdir(args.directory)
        environment["PWD"] = os.environ["PWD"] = os.getcwd()
    interrupt_when_told_to_end()
    overlook_user_signals()
    try:
        with Turn(args.timeout, _telling_once()) as turn:
            runs = _Runs(args, config, command, environment, turn)
            status = runs.until_right()
        status = runs.conclude(status, summary)
    except ToldToEnd as told:
        status = -told.number
    gc.freeze()  # spares the collection at exit
    return exit_like(status)


class _Runs:
    """Runs the step as often as it takes."""

    def __init__(
        self,
        args: argparse.Namespace,
        config: AgentSettings | None,
        command: list[str],
        environment: dict[str, str],
        turn: Turn,
    ) -> None:
        self._args = args
        self._config = config
        self._command = command
        self._environment = environment
        self._turn = turn
        self._after_build: AfterBuild | None = None
        self._said: list[str] = []
        self._was_shared = self._has_run_alone = self._has_faulted = False

    def until_right(self) -> int:
        rewind_input = input_rewinder()
        while True:
            with contextlib.ExitStack() as stack:
                if (status := self._once(stack)) is not None:
                    return status
            rewind_input()

    def conclude(self, status: int, summary: str | None) -> int:
        try:
            self._report(status, summary)
        except Exception as error:
            warn(f"the step was not summed up: {describe(error)}")
            self._has_faulted = True
        return self._unchecked(status) if self._has_faulted else status

    def _report(self, status: int, summary: str | None) -> None:
        parts = self._after_build.losses if self._after_build else []
        if not parts and not summary:
            return
        from pchwatch.model.misses import added, in_one_line

        losses = added(parts)
        if losses.compiles or losses.notes:
            warn(in_one_line(losses))
        if summary:
            from pchwatch.workflows.markdown import report

            text = report(os.path.basename(self._command[0]), status, self._said, losses)
            try:
                with open(summary, "a", encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                warn(f"no summary was written: {describe(error)}")

    def _tell(self, text: str) -> None:
        self._said.append(text)
        warn(text)

    def _once(self, stack: contextlib.ExitStack) -> int | None:
        """The status to end with, negative for a signal. None: the step has to run again."""
        step = self._prepared(stack) if self._config else None

        def observe(pid: int) -> float:
            self._was_shared = self._was_shared or self._turn.is_shared()
            return step.observe(pid) if step else 60

        try:
            environment = step.environment if step else self._environment
            status, cancelled = run_step(self._command, environment, observe)
        except OSError as error:
            self._tell(f"cannot run {self._command[0]}: {error.strerror}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        if cancelled:
            return status
        try:
            return self._decide(step, status) if step else self._unchecked(status)
        except Exception as error:  # no fault of ours may fail a good build
            self._tell(f"the build's files were not checked: {describe(error)}")
            return self._unchecked(status)

    def _prepared(self, stack: contextlib.ExitStack) -> "RecordedStep | None":
        try:
            from pchwatch.recording.step import RecordedStep
            from pchwatch.recording.trees import named_by

            with contextlib.suppress(PchwatchError):  # a repair that takes too long is stopped
                self._turn.to_build(named_by(self._command, self._args.tree))
            expected = self._after_build.healing.to_build_again if self._after_build else ()
            step = RecordedStep(self._command, self._environment, expected)
            stack.callback(self._close, step)
            step.prepare()
            return step
        except Exception as error:
            self._tell(f"{describe(error)}; the build runs unchecked")
            return None

    def _close(self, step: "RecordedStep") -> None:
        try:
            step.close()
        except Exception as error:
            self._tell(f"the step's logs were not removed: {describe(error)}")
            self._has_faulted = True

    def _decide(self, step: "RecordedStep", status: int) -> int | None:
        from pchwatch.workflows.after_build import AfterBuild

        assert self._config
        args = self._args
        step.finish()
        was_shared = self._was_shared or self._turn.is_shared()
        self._after_build = self._after_build or AfterBuild(
            self._config,
            args.tree,
            args.deep,
            args.audit,
            not args.no_repair,
            self._turn,
            self._tell,
            progress,
        )
        decision = self._after_build.after_build(step, passed=not status)
        if decision.run_again:
            variables = self._after_build.variables
            self._environment |= variables
            self._tell("running the build again" + "".join(f" with {name}" for name in variables))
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
        return status or (UNCERTAIN if self._args.strict else OK)


def _telling_once() -> Callable[[str], None]:
    """A CI log shows no progress line, and a wait must not pass for a hang."""
    told: list[str] = []

    def tell(text: str) -> None:
        if not told:
            told.append(text)
            warn(text)

    return tell
