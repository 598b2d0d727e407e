"""pchwatch misses"""

import argparse
import os
import sys
import time
from collections.abc import Iterable, Sequence

from pchwatch.cli import settings
from pchwatch.ledger.entries import WEEK_SECONDS
from pchwatch.ledger.ledger import Ledger
from pchwatch.ledger.losses import Build
from pchwatch.ledger.statedir import existing_ledger
from pchwatch.misses.against import compared
from pchwatch.model.misses import (
    CacheSize,
    Cause,
    Losses,
    added,
    as_report,
    merged,
    totals_in_words,
)
from pchwatch.model.stores import health_of, in_words
from pchwatch.util.console import print_json, say
from pchwatch.util.errors import OK, RECORD_IT, UNCERTAIN, PchwatchError
from pchwatch.util.text import in_bytes, in_minutes, in_seconds, lines_of_fix, plural

_SHOWN = 15
_INDENT = " " * 4
_VERDICTS = {True: "is large enough", False: "is too small", None: "may be too small"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dir", nargs="?", metavar="DIR", help="only builds in this directory, which may be gone")
    choose = parser.add_mutually_exclusive_group().add_argument
    choose("--build", metavar="ID", help="show this build instead of the last one")
    choose("--week", action="store_true", help="what cost most in the last seven days")
    choose("--list", action="store_true", help="the builds that are kept, with their ids")
    add("--against", metavar="ID", help="compare with this build instead of the previous one")
    add("--json", action="store_true", help="print one JSON object")
    settings.add_flags(parser, "state_dir")


def run(args: argparse.Namespace) -> int:
    if args.against and (args.week or args.list):
        raise PchwatchError("--against compares one build, so it cannot go with --week or --list")
    ledger = existing_ledger(settings.resolve(args).state_dir, needs_file=True) or Ledger(None)
    directory = args.dir and os.path.realpath(args.dir)
    if args.week or args.list:
        builds = ledger.lost_hits.since(time.time() - WEEK_SECONDS if args.week else 0)
        builds = [each for each in builds if not directory or each.is_in(directory)]
        is_recorded = bool(builds)
        if args.week:
            _show_week(ledger, builds, args.json)
        else:
            _show_list(builds, args.json)
    else:
        build = ledger.lost_hits.last(None if args.build else directory)
        build = _named(ledger, "--build", args.build) if build and args.build else build
        is_recorded = build is not None
        if build and args.against:
            losses = compared(ledger, build, _named(ledger, "--against", args.against))
            build = build._replace(losses=losses)
        _show_build(build, args.json)
    if not is_recorded and not args.json:
        where = f" in {directory}" if directory else ""
        say(f"No build through a cache is recorded{where}{' this week' * args.week}; {RECORD_IT}.")
    return OK if is_recorded else UNCERTAIN


def _named(ledger: Ledger, flag: str, name: str) -> Build:
    is_number = name.isascii() and name.isdecimal() and len(name) < 19
    if not (build := ledger.lost_hits.build(int(name)) if is_number else None):
        raise PchwatchError(f"{flag} {name}: no such build is kept; --list shows those that are")
    return build


def _show_build(build: Build | None, as_json: bool) -> None:
    losses = build.losses if build else Losses()
    if as_json:
        about = {"build": build and build.id, "against": losses.against}
        place = {"started_at": build and build.started_at, "trees": build.trees if build else []}
        print_json(**about, **as_report(losses), **place)
    elif build:
        when = in_minutes(build.started_at)
        say(f"Build {build.id} at {when} in {_where(build)}: {totals_in_words(losses)}.")
        _show_causes(losses.causes)
        _show_stores(losses)
        for note in losses.notes:
            say(f"Note: {note}.")


def _show_list(builds: Sequence[Build], as_json: bool) -> None:
    if as_json:
        rows = [
            {"build": each.id, "started_at": each.started_at, "trees": each.trees}
            | as_report(each.losses)
            for each in builds
        ]
        print_json(builds=rows)
    for each in () if as_json else builds:
        when = in_minutes(each.started_at)
        say(f"{each.id:>5}  {when}  {_where(each)}: {totals_in_words(each.losses)}")


def _show_week(ledger: Ledger, builds: Sequence[Build], as_json: bool) -> None:
    whole = added([each.losses for each in builds])
    causes = merged(whole.causes, lambda each: (each.id, each.avoidable))
    headers = merged((each for each in whole.causes if each.header), lambda each: each.header)
    used, limits = ledger.entries.used_bytes(), {p: n for e in builds for p, n in e.limits.items()}
    sizes = [
        CacheSize(
            name, used.get(name, 0), limit or None, sum(e.evicted.get(name, 0) for e in builds)
        )
        for name, limit in limits.items()
    ]
    if as_json:
        print_json(
            builds=len(builds),
            **as_report(whole._replace(causes=causes)),
            headers=[{"path": e.header, "count": e.count, "seconds": e.seconds} for e in headers],
            caches=[{**each._asdict(), "large_enough": each.is_large_enough} for each in sizes],
        )
    elif builds:
        say(f"{plural(len(builds), 'build')} in seven days: {totals_in_words(whole)}.")
        _show_causes(causes)
        if headers:
            say("The costliest headers:")
        for each in headers[:_SHOWN]:
            say(f"{_INDENT}{each.header}: {each.cost_in_words}")
        _show_stores(whole)
        for size in sizes:
            limit = f"a limit of {in_bytes(size.limit_bytes)}" if size.limit_bytes else "no limit"
            lost = f"{plural(size.evicted, 'compile')} missed a result that it had dropped"
            what = "local cache" if whole.stores else "cache"
            say(f"The {what} {size.cache} {_VERDICTS[size.is_large_enough]}.")
            say(f"{_INDENT}The builds use {in_bytes(size.used_bytes)}, with {limit}; {lost}.")


def _show_causes(causes: Sequence[Cause]) -> None:
    for each in causes[:_SHOWN]:
        label = f"{each.id}{', avoidable' * each.avoidable}"
        say(f": {each.cost_in_words}", label, "yellow" if each.avoidable else "blue")
        say(_INDENT + each.detail)
        if each.compared_with:
            say(f"{_INDENT}compared with {each.compared_with}")
        for line in lines_of_fix(each.fix, sys.stdout.encoding):
            say(_INDENT * 2 + line)
    if rest := causes[_SHOWN:]:
        cost = f"{plural(sum(e.count for e in rest), 'compile')}, {in_seconds(_seconds(rest))}"
        say(f"{plural(len(rest), 'more cause')}: {cost}; --json lists them.")


def _show_stores(losses: Losses) -> None:
    for use in losses.stores:
        words, health = in_words(use), health_of(use)
        say(f"{words[0].upper()}{words[1:]}.")
        for line in lines_of_fix(health and health.fix, sys.stdout.encoding):
            say(_INDENT * 2 + line)


def _seconds(causes: Iterable[Cause]) -> float:
    return sum(each.seconds for each in causes)


def _where(build: Build) -> str:
    return build.trees[0] if len(build.trees) == 1 else build.directory
