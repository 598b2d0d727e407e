"""pchwatch run"""

import argparse
import contextlib
import os

from pchwatch.cli import settings
from pchwatch.system.passthrough import exit_like, run_step
from pchwatch.system.signals import interrupt_when_told_to_end
from pchwatch.util.console import progress, warn
from pchwatch.util.errors import FOUND, PchwatchError, describe

# A shell's statuses for a command that cannot be run, and for one that is not found.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-C", dest="directory", metavar="DIR", help="change to this directory first")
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
    if args.directory:
        os.chdir(args.directory)
        os.environ["PWD"] = os.getcwd()
    after_build = None
    while True:
        try:
            status, cancelled = run_step(command)
        except OSError as error:
            _tell(f"cannot run {command[0]}: {error.strerror}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        if cancelled or config is None:
            return exit_like(status)
        interrupt_when_told_to_end()
        try:
            from pchwatch.builds.activity import directories_of
            from pchwatch.repair.after_build import AfterBuild

            after_build = after_build or AfterBuild(
                config, directories_of(command), args.deep, not args.no_repair, _tell, progress
            )
            decision = after_build.after_build()
        except Exception as error:  # no fault of ours may fail a good build
            _tell(f"the build's PCHs were not checked: {describe(error)}")
            return status
        if decision.run_again:
            os.environ.update(after_build.variables)
            _tell("running the build again" + "".join(f" with {n}" for n in after_build.variables))
        elif decision.is_wrong and not status:
            _tell("failing the step: it was built with a stale PCH, so its output may be wrong")
            return FOUND
        else:
            return status


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):
        warn(text)
