"""pchwatch run, on Windows and macOS: it only runs the command."""

import argparse
import os

from pchwatch.cli import run_flags
from pchwatch.model.outcome import Outcome
from pchwatch.system.portable import exit_like, run_step
from pchwatch.util.console import warn
from pchwatch.util.errors import OK, UNCERTAIN, describe, status_of_not_starting
from pchwatch.workflows.report_files import write_reports

_UNCHECKED = "it checks nothing on this system, since it needs Linux; the build runs unchecked"

configure = run_flags.configure


def run(args: argparse.Namespace) -> int:
    command, options = run_flags.command_in(args), run_flags.options_in(args)
    if args.directory:
        os.chdir(args.directory)
    warn(_UNCHECKED)
    try:
        status = run_step(command) or (UNCERTAIN if options.is_strict else OK)
    except OSError as error:
        warn(f"cannot run {command[0]}: {error.strerror}")
        status = status_of_not_starting(error)
    try:
        write_reports(options, command, Outcome(status, runs=1), [_UNCHECKED])
    except OSError as error:
        warn(f"the step was not summed up: {describe(error)}")
    return exit_like(status)
