"""The `pchwatch` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import gc
import os
import sys
from collections.abc import Collection, Sequence
from importlib import import_module

from pchwatch import __version__
from pchwatch.util.errors import BAD_INPUT, PchwatchError, describe
from pchwatch.util.text import printable

_COMMANDS = {
    "check": "say whether each precompiled header (PCH) matches its inputs",
    "inspect": "show what a PCH recorded",
    "invalidate": "rebuild stale PCHs, overwrite the poisoned cache entries, and prove the cure",
    "watch": "watch build trees, export metrics, and repair if asked",
    "status": "show the present state and recent history",
    "run": "run a build step that heals itself",
    "doctor": "say whether a tree is exposed to stale PCHs, and how to fix it",
    "triage": "say from a build log whether the change or the worker is at fault",
    "completion": "print a shell completion script",
}


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Left to find the width itself, argparse imports shutil and three compression libraries."""
    columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
    return argparse.HelpFormatter(prog, width=(columns or 80) - 2)


def make_parser(load: Collection[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Only the commands in `load` are imported, which keeps `check` quick to start."""
    parser = argparse.ArgumentParser(
        formatter_class=_formatter,
        prog="pchwatch",
        description="Find, prove and cure stale precompiled headers.",
        epilog="Exit status: 0 nothing wrong, 1 stale or exposed, 2 bad input, 3 not sure.",
    )
    parser.add_argument("--version", action="version", version=f"pchwatch {__version__}")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    # With no command to load, all are listed, for the help text or the error.
    for name in [each for each in _COMMANDS if each in load] or _COMMANDS:
        summary = _COMMANDS[name]
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=_formatter
        )
        if name in load:
            module = import_module(f"pchwatch.cli.{name}")
            module.configure(command)
            command.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    gc.disable()  # importing makes many objects and no garbage
    args = make_parser(load=words[:1]).parse_args(words)
    gc.freeze()
    gc.enable()
    try:
        status: int = args.handler(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (PchwatchError, OSError) as error:
        print(f"pchwatch: {printable(describe(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return 130
    return status
