"""pchwatch run"""

import argparse
import contextlib
import os
from typing import TYPE_CHECKING

from pchwatch.cli import settings
from pchwatch.system.environment import given_environment
from pchwatch.system.passthrough import exit_like, run_step
from pchwatch.system.signals import interrupt_when_told_to_end
from pchwatch.util.console import progress, warn
from pchwatch.util.errors import FOUND, OK, UNCERTAIN, PchwatchError, describe

if TYPE_CHECKING:
    from pchwatch.recording.step import RecordedStep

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
    add("--strict", action="store_true", help="exit with 3 on `suspect`, `unknown` or no tree")
    add("--deep", action="store_true", help="deep-check every PCH whose content is unverified")
    add("--no-repair", action="store_true", help="fail on a stale PCH instead of repairing it")
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the build step")
    names = ("state_dir", "hub", "worker", "owner", "builder", "token_file", "ca_file")
    settings.add_flags(parser, *names)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise PchwatchError("run needs a command, as in: pchwatch run -- ninja")
    config = None
    try:
        config = settings.resolve(args)
    except PchwatchError as error:
        _tell(f"{error}; the build runs unchecked")
    environment = given_environment()
    if args.directory:
        os.chdir(args.directory)
        environment["PWD"] = os.environ["PWD"] = os.getcwd()
    after_build, may_log = None, True
    while True:
        with contextlib.ExitStack() as stack:
            step = _observed(stack, command, environment, may_log) if config else None
            try:
                status, cancelled = run_step(
                    command,
                    step.environment if step else environment,
                    step.observe if step else None,
                )
            except OSError as error:
                _tell(f"cannot run {command[0]}: {error.strerror}")
                return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
            unchecked = status or (UNCERTAIN if args.strict else OK)
            if cancelled:
                break
            if config is None or step is None:
                return unchecked
            interrupt_when_told_to_end()
            try:
                from pchwatch.repair.after_build import AfterBuild

                step.finish()
                if status and step.lost_its_log:
                    _tell(
                        "the step deleted the log that its compiles needed; running it without one"
                    )
                    may_log = False
                    continue
                after_build = after_build or AfterBuild(
                    config, args.tree, args.deep, not args.no_repair, _tell, progress
                )
                decision = after_build.after_build(step)
            except Exception as error:  # no fault of ours may fail a good build
                _tell(f"the build's PCHs were not checked: {describe(error)}")
                return unchecked
        if decision.run_again:
            environment |= after_build.variables
            _tell("running the build again" + "".join(f" with {n}" for n in after_build.variables))
        elif decision.is_wrong and not status:
            _tell("failing the step: it was built with a stale PCH, so its output may be wrong")
            return FOUND
        else:
            return unchecked if decision.is_unsure else status
    return exit_like(status)


def _observed(
    stack: contextlib.ExitStack, command: list[str], environment: dict[str, str], may_log: bool
) -> "RecordedStep | None":
    try:
        from pchwatch.recording.step import RecordedStep

        step = RecordedStep(command, environment, may_log)
        stack.callback(step.close)
        step.prepare()
        return step
    except Exception as error:
        _tell(f"{describe(error)}; the build runs unchecked")
        return None


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):
        warn(text)
