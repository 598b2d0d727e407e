"""pchwatch run"""

import argparse
import os

from pchwatch.cli import run_flags, settings
from pchwatch.system.environment import given_environment
from pchwatch.system.passthrough import exit_like
from pchwatch.system.signals import interrupt_when_told_to_end, overlook_user_signals
from pchwatch.util.console import warn
from pchwatch.util.errors import PchwatchError
from pchwatch.workflows.run import run_until_right

configure = run_flags.configure


def run(args: argparse.Namespace) -> int:
    command, options = run_flags.command_in(args), run_flags.options_in(args)
    config = None
    try:
        config = settings.resolve(args)
    except PchwatchError as error:
        warn(f"{error}; the build runs unchecked")
    environment = given_environment()
    if args.directory:
        os.chdir(args.directory)
        environment["PWD"] = os.environ["PWD"] = os.getcwd()
    interrupt_when_told_to_end()
    overlook_user_signals()
    return exit_like(run_until_right(command, environment, options, config))
