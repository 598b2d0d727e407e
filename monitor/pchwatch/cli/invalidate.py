"""pchwatch invalidate"""

import argparse
import os
import time
from typing import Any

from pchwatch.builds.base import Tree
from pchwatch.builds.discover import reopen, select
from pchwatch.checks.observation import Observation
from pchwatch.cli import remote, settings
from pchwatch.cli.verdicts import INDENT
from pchwatch.ledger.statedir import existing_ledger, open_ledger
from pchwatch.model.report import report_of
from pchwatch.model.verdict import deep_check_could_object, is_unverified, judge
from pchwatch.repair.guard import TreeBusy, Turn, require_owner
from pchwatch.repair.rebuild import describe_repair
from pchwatch.repair.recovery import cut_short_in, recover
from pchwatch.system.scratch import remove_abandoned
from pchwatch.system.signals import interrupt_when_told_to_end
from pchwatch.util.console import print_json, progress, say, warn
from pchwatch.util.errors import BAD_INPUT, FOUND, OK, RECORD_IT, UNCERTAIN, PchwatchError
from pchwatch.util.files import canonical
from pchwatch.workflows.session import Session

_COLOURS = {"repaired": "green", "failed": "red"}

Row = dict[str, Any]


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
    trees = _choose(args, ledger.builds.recorded_pchs() if ledger else {})
    if not args.dry_run:
        remove_abandoned()
        for tree, _ in trees:
            require_owner(tree.root)
        ledger = open_ledger(config.state_dir)
    session = Session(ledger, config.builder, keep_records=not args.dry_run)
    rows: list[Row] = []
    try:
        for tree, pchs in trees:
            rows += (
                _preview(session, tree, pchs, args)
                if args.dry_run
                else _treat(session, tree, pchs, args)
            )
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


def _choose(args: argparse.Namespace, recorded: dict[str, str]) -> list[tuple[Tree, list[str]]]:
    selection = select(args.dir, recorded)
    for _, problem in selection.problems:
        raise problem
    trees = [(tree, pchs) for tree, pchs in selection.trees if pchs]
    if args.pch:
        known = {pch for _, pchs in trees for pch in pchs}
        named = set()
        for name in args.pch:
            spellings = {
                canonical(os.path.abspath(p)) for p in (name, os.path.join(args.dir, name))
            }
            if not spellings & known:
                raise PchwatchError(f"{name} is not a PCH of {args.dir}")
            named |= spellings & known
        trees = [(tree, wanted) for tree, pchs in trees if (wanted := sorted(named & set(pchs)))]
    for tree, _ in trees:
        if not tree.has_build:
            raise PchwatchError(
                f"{tree.root} has no build.ninja or Makefile to rebuild a PCH with; {RECORD_IT}"
            )
    return trees


def _split(
    session: Session, tree: Tree, pchs: list[str], args: argparse.Namespace, unfinished: list[str]
) -> tuple[list[Observation], list[Row]]:
    """What to repair, and a row for each other PCH that is in doubt."""
    if args.all or args.pch:
        observations = session.examine(tree, pchs)
        if args.pch and (unbuilt := set(pchs) - {each.step.output for each in observations}):
            raise PchwatchError(f"{min(unbuilt)} is not built yet; build, then invalidate it")
        return observations, []

    def wants_proof(each: Observation) -> bool:
        return session.is_in_doubt(each) or (args.deep and deep_check_could_object(each.evidence))

    chosen, rows = [], []
    for each in session.examine(tree, pchs, deepen=wants_proof, on_deepen=_show_deepening):
        verdict, reason, evidence, *_ = judge(each.evidence)
        if verdict == "stale" or each.step.output in unfinished or session.ledger.awaits_cure(each):
            chosen.append(each)
        elif verdict in ("suspect", "unknown"):
            rows.append(_row(each, "skipped", f"{verdict}: {reason}; --pch rebuilds it anyway"))
        elif is_unverified(each.evidence) and evidence != "size+mtime":
            rows.append(_row(each, "skipped", f"{reason}; --deep compiles it afresh and compares"))
    return chosen, rows


def _show_deepening(pch: str) -> None:
    progress(f"compiling afresh: {pch}")


def _preview(session: Session, tree: Tree, pchs: list[str], args: argparse.Namespace) -> list[Row]:
    chosen, rows = _split(session, tree, pchs, args, cut_short_in(tree))
    planned = (_row(each, "planned", "would be rebuilt", describe_repair(each)) for each in chosen)
    return [*planned, *rows]


def _treat(session: Session, tree: Tree, pchs: list[str], args: argparse.Namespace) -> list[Row]:
    deadline = time.monotonic() + (args.timeout if args.wait else 0)
    rows: dict[str, Row] = {}
    unfinished: list[str] = []
    while pchs:
        try:
            with Turn(deadline - time.monotonic(), progress) as turn:
                turn.to_repair([tree.root])
                tree = reopen(tree)
                pchs = [pch for pch in pchs if pch in tree.steps]
                unfinished += recover(tree, session.ledger)
                chosen, skipped = _split(session, tree, pchs, args, unfinished)
                rows = {p: row for p, row in rows.items() if p not in pchs}
                rows |= {row["path"]: row for row in skipped}
                for number, each in enumerate(chosen, 1):
                    progress(f"[{number}/{len(chosen)}] rebuilding {each.step.output}")
                    result, after, *_ = session.repair(each, each.step.output in unfinished)
                    rows[result.pch] = _row(after or each, result.outcome, result.message)
        except TreeBusy as error:
            advice = "try later" if args.wait else "try later, or add --wait"
            for pch in pchs:
                rows[pch] = {"path": pch, "outcome": "deferred", "message": f"{error}; {advice}"}
                rows[pch] |= {"verdict": None, "evidence": None, "steps": []}
            break
        may_retry = args.wait and time.monotonic() < deadline
        pchs = [pch for pch, row in rows.items() if row["outcome"] == "deferred" and may_retry]
    return list(rows.values())


def _row(
    observation: Observation, outcome: str, message: str, steps: list[str] | None = None
) -> Row:
    report = report_of(observation.evidence)
    return {
        "path": report["path"],
        "outcome": outcome,
        "message": message,
        "verdict": report["verdict"],
        "evidence": report["evidence"],
        "steps": steps or [],
    }


def _show(rows: list[Row], directory: str) -> None:
    for row in rows:
        say(row["path"], f"{row['outcome']:<8} ", _COLOURS.get(row["outcome"], "yellow"))
        for line in row["steps"] or [row["message"]]:
            say(INDENT + line)
    if not rows:
        say(f"nothing is stale in {directory}")
