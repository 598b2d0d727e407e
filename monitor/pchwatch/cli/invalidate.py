"""pchwatch invalidate"""

import argparse

from pchwatch.cli import remote, settings
from pchwatch.cli.verdicts import INDENT
from pchwatch.ledger.statedir import existing_ledger, open_ledger
from pchwatch.repair.guard import require_owner
from pchwatch.system.scratch import remove_abandoned
from pchwatch.system.signals import interrupt_when_told_to_end
from pchwatch.util.console import print_json, progress, say, warn
from pchwatch.util.errors import BAD_INPUT, FOUND, OK, UNCERTAIN, PchwatchError
from pchwatch.workflows.invalidation import Invalidation, Row, Wish, choose
from pchwatch.workflows.session import Session

_COLOURS = {"repaired": "green", "failed": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dir", nargs="?", metavar="DIR", help="a build tree, or a directory of them")
    add("--pch", action="append", default=[], metavar="PATH", help="rebuild this PCH, stale or not")
    add("--all", action="store_true", help="rebuild every PCH, stale or not")
    add("--deep", action="store_true", help="deep-check every PCH whose content is unverified")
    add("--dry-run", action="store_true", help="print what would be done")
    add("--wait", action="store_true", help="wait for a running build, or for the hub's result")
    add("--timeout", type=float, default=3600.0, metavar="SECONDS", help="the longest --wait")
    add("--json", action="store_true", help="print one JSON object")
    settings.add_flags(parser, "state_dir", "hub", "worker", "builder", "token_file", "ca_file")
    remote.add_invalidate_flags(parser)


def run(args: argparse.Namespace) -> int:
    config = settings.resolve(args)
    if args.dir is None:
        if config.hub is None:
            raise PchwatchError("invalidate needs a DIR, or --hub URL and --worker NAME")
        if args.deep:
            raise PchwatchError("--deep needs a DIR: an agent makes its own deep checks")
        return remote.invalidate(args, config)
    if args.hub or args.incident is not None:
        raise PchwatchError("a DIR is repaired here: --hub and --incident do not go with it")
    interrupt_when_told_to_end()
    ledger = existing_ledger(config.state_dir)
    wish = Wish(args.dir, args.pch, args.all, args.deep, args.timeout if args.wait else None)
    trees = choose(wish, ledger.builds.recorded_pchs() if ledger else {})
    if not args.dry_run:
        remove_abandoned()
        for tree, _ in trees:
            require_owner(tree.root)
        ledger = open_ledger(config.state_dir)
    session = Session(ledger, config.builder, not args.dry_run, config.share_receipts)
    rows: list[Row] = []
    try:
        for tree, pchs in trees:
            invalidation = Invalidation(session, tree, pchs, wish)
            rows += invalidation.preview() if args.dry_run else invalidation.carry_out()
    finally:
        progress("")
    if trouble := session.ledger.database.trouble:
        warn(trouble)
    if args.json:
        print_json(dry_run=args.dry_run, repairs=rows)
    else:
        _show(rows, args.dir)
    outcomes = {row["outcome"] for row in rows}
    if outcomes & {"failed", "deferred"} or any(row["verdict"] == "stale" for row in rows):
        return FOUND
    if session.ledger.database.is_damaged and not rows:
        return BAD_INPUT
    return UNCERTAIN if outcomes & {"unverified", "skipped"} else OK


def _show(rows: list[Row], directory: str) -> None:
    for row in rows:
        say(row["path"], f"{row['outcome']:<8} ", _COLOURS.get(row["outcome"], "yellow"))
        for line in row["steps"] or [row["message"]]:
            say(INDENT + line)
    if not rows:
        say(f"nothing is stale in {directory}")
