"""The flags of `pchwatch run`. They are the same on every system, for one workflow to serve all."""

import argparse
import math
import os

from pchwatch.cli import settings
from pchwatch.model.settings import RunOptions
from pchwatch.util.errors import PchwatchError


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
    add("--strict", action="store_true", help="verify everything, or exit with 3")
    add("--deep", action="store_true", help="deep-check every PCH whose content is unverified")
    add("--audit", metavar="SECONDS|all", help="spend this long on hits that have no receipt")
    add("--summary", metavar="FILE", help="append a report in Markdown to this file")
    add("--report", metavar="FILE", help="write a report in JSON to this file")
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
    settings.add_flags(parser, *names, "project", "branch", "commit", "build_url")


def command_in(args: argparse.Namespace) -> list[str]:
    command: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise PchwatchError("run needs a command, as in: pchwatch run -- ninja")
    return command


def options_in(args: argparse.Namespace) -> RunOptions:
    seconds = math.inf if args.audit == "all" else None
    if args.audit and seconds is None:
        seconds = settings.number_in("--audit", args.audit)
    return RunOptions(
        trees=args.tree,
        is_strict=args.strict,
        is_deep=args.deep,
        audit_seconds=seconds,
        may_repair=not args.no_repair,
        wait_seconds=args.timeout,
        summary=args.summary and os.path.abspath(args.summary),
        report=args.report and os.path.abspath(args.report),
    )
