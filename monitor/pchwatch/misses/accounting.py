"""After a build, explain its lost hits, and keep what the next build will be compared with."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.base import Tree
from pchwatch.builds.discover import root_around
from pchwatch.builds.recorded import could_have_hit, is_a_probe
from pchwatch.caches import registry as caches
from pchwatch.ledger.builds import Compiles
from pchwatch.ledger.entries import Kept, id_of
from pchwatch.ledger.ledger import Ledger
from pchwatch.ledger.losses import Build, Example
from pchwatch.misses.explanation import Explanation, Looked
from pchwatch.misses.given import Gathering
from pchwatch.misses.keeping import VouchedHits, added_bytes, as_kept, is_plain_hit
from pchwatch.misses.options import fix_at_its_source
from pchwatch.misses.past import LedgerPast
from pchwatch.misses.shelved import shelved_near
from pchwatch.misses.store_uses import StoreUses
from pchwatch.model.misses import Gains, Given, Losses, Reason, added
from pchwatch.model.receipt import Held
from pchwatch.model.record import ZONE_STEP_SECONDS, Compile, Origin
from pchwatch.receipts.asking import Logged, logged_of
from pchwatch.receipts.project import Found
from pchwatch.util.files import stamp_or_none
from pchwatch.util.text import plural


class Setting(NamedTuple):
    """Where a build ran."""

    directory: str
    started_ns: int  # no later than its first compile
    trees: Sequence[Tree]  # those that are open already
    origin_in: Callable[[str], Origin]
    builder_of: Callable[[str], str]
    # Those that have verified a hit, by its canonical output. None is of a PCH or a module.
    receipts: Mapping[str, Held] = {}
    earned: Iterable[Found] = ()  # the receipts that the build's own calls have just earned
    forced: Reason | None = None  # why we have had the cache compile everything anew
    seconds: float = math.inf  # that the step took
    gains: Gains = Gains()


class Unlogged(NamedTuple):
    """The work of a cache that keeps no log."""

    root: str
    losses: Losses
    example: Example


def account(
    ledger: Ledger,
    compiles: Compiles,
    setting: Setting,
    unlogged: Sequence[Unlogged] = (),
    only_the_uncounted: bool = False,
) -> Losses:
    """`run` and an agent may read one log, so a compile that is on record counts only once."""
    others = ledger.lost_hits.overlapping(compiles.span) if compiles.results else []
    times = {
        each.id: {call.started_at for call in ledger.builds.compiles_of(each.started_at)}
        for each in others
    }
    counted, own = set[float]().union(*times.values()), set()
    found = _Account(ledger, compiles, setting)
    for call in compiles.each():
        if call.started_at not in counted or not only_the_uncounted:
            own.add(call.started_at)
            found.take(call, call.started_at in counted)
    return found.settle(unlogged, [number for number, at in times.items() if at and at <= own])


class _Account:
    def __init__(self, ledger: Ledger, compiles: Compiles, setting: Setting) -> None:
        self._ledger, self._setting, self._compiles = ledger, setting, compiles
        self._root_of = cache(lambda cwd: root_around(cwd) or cwd)
        self._vouched = VouchedHits(compiles, setting.receipts)
        self._gathering = Gathering(setting.started_ns, setting.origin_in, ledger.hash_of)
        self._tree_at = cache(Tree)
        self._looked: list[Looked] = []
        self._roots: list[str | None] = []  # of each of those; None if it is counted already
        self._new: dict[int, Logged] = {}  # those that are not plain hits, by their place
        self._used_again: set[str] = set()
        self._examples: dict[str, dict[str, Compile]] = {}  # by tree and cache
        self._limits: dict[str, int] = {}
        self._stores = StoreUses(setting.gains.compile_seconds)
        self._left_out: Counter[str] = Counter()
        self._fixes: dict[tuple[str, str], str | None] = {}  # by option and tree

    def settle(self, unlogged: Sequence[Unlogged], replaced: Sequence[int]) -> Losses:
        """`replaced` are the accounts that an agent has made of parts of this build."""
        self._gather()
        asked_at = {each.entry.output: each.call.started_at for each in self._new.values()}
        past = LedgerPast(self._ledger, self._compiles.started_at, asked_at, self._added_bytes)
        explanation = Explanation(self._looked, past)
        reasons = explanation.reasons()
        for at, each in self._new.items():
            reasons[at] = self._refined(reasons[at], each.call)
        evicted = Counter(each.subject for each in reasons if each and each.id == "evicted")
        logged = explanation.losses(enumerate(reasons))
        logged = logged._replace(notes=self._notes(), stores=self._stores.totals(evicted))
        losses = added([logged, *(each.losses for each in unlogged)])
        roots = sorted({*self._examples, *(each.root for each in unlogged)})
        if not roots:
            return losses
        began, directory = self._compiles.started_at, self._setting.directory
        build = Build(0, began, directory, roots, losses, self._limits, evicted)
        number = self._ledger.lost_hits.save(build, self._compiles.span, replaced)
        self._ledger.entries.save(number, list(self._kept(explanation)), self._used_again)
        if number > 1:  # most ledgers end with their first job, and the receipts know these
            self._vouched.keep(self._ledger.entries, number, self._by_receipt)
        for root in roots:
            own = ((at, why) for at, why in enumerate(reasons) if self._roots[at] == root)
            self._add_use(root, explanation.losses(own), [e for e in unlogged if e.root == root])
        self._ledger.lost_hits.add_gains(
            self._setting.builder_of(roots[0]), self._setting.gains, losses
        )
        return losses

    def take(self, call: Compile, is_counted: bool) -> None:
        lookup, root = caches.lookup_of(call), self._root_of(call.cwd)
        place, is_hit = lookup.place, call.result == "hit"
        if place not in self._examples.setdefault(root, {}):
            self._examples[root][place], self._limits[place] = call, lookup.limit_bytes or 0
        self._stores.take(call)
        if not could_have_hit(call):
            if call.result != "unknown":  # which its server's totals cover
                self._left_out["configure probe" if is_a_probe(call) else "failed compile"] += 1
            return
        self._roots.append(None if is_counted else root)
        if self._vouched.receipt_of(call):
            self._looked.append(_PLAIN_HIT)
            return
        seconds, logged = call.seconds, logged_of(call)
        if logged and not lookup.is_kept:
            seconds = max(seconds, _until_written(call, logged.entry.output))
        key = id_of(logged.entry) if logged and is_hit else None
        if logged and key and is_plain_hit(logged, self._ledger.entries.entry(key)):
            self._used_again.add(key)
            self._looked.append(_PLAIN_HIT)
            return
        if logged:
            self._new[len(self._looked)] = logged
        self._looked.append(Looked(lookup, is_hit, min(max(seconds, 0), self._setting.seconds)))

    def _notes(self) -> list[str]:
        counts = " and ".join(plural(count, kind) for kind, count in self._left_out.items())
        return [f"the counts leave out {counts}"] if counts else []

    def _refined(self, why: Reason | None, call: Compile) -> Reason | None:
        if self._setting.forced and call.result == "miss":
            return self._setting.forced
        if why is None or why.option is None:
            return why
        if (key := (why.option, root := self._root_of(call.cwd))) not in self._fixes:
            origin = self._setting.origin_in(call.cwd)
            variables = dict(each.split("=", 1) for each in origin.tool_arguments)
            variables = {**(origin.variables or {}), **variables}
            self._fixes[key] = fix_at_its_source(why.option, call, root, variables)
        return why._replace(fix=self._fixes[key] or why.fix)

    def _gather(self) -> None:
        setting, by_root = self._setting, dict[str, list[Logged]]()
        earned = {
            (asked.request.at, asked.request.output): (each, asked.request)
            for each in setting.earned
            if (asked := each.asked())
        }
        for at, logged in self._new.items():
            root = self._root_of(logged.call.cwd)
            if own := earned.get((logged.call.started_at, logged.spelled_output)):
                found, request = own
                given = self._by_receipt(logged, found)
                given = given._replace(bases=request.bases, made=request.made)
                shelved = partial(shelved_near, found)
                self._looked[at] = self._looked[at]._replace(given=given, shelved=shelved)
            elif logged.call.result != "uncacheable" or logged.may_be_a_base:
                by_root.setdefault(root, []).append(logged)
        trees = {each.root: each for each in with_plain_trees(setting.trees, by_root)}
        places = {id(each): at for at, each in self._new.items()}
        for root, compiles in by_root.items():
            for logged, given in self._gathering.by_files(trees.get(root) or Tree(root), compiles):
                at = places[id(logged)]
                self._looked[at] = self._looked[at]._replace(given=given)

    def _by_receipt(self, logged: Logged, held: Held) -> Given:
        tree = self._tree_at(self._root_of(logged.call.cwd))
        return self._gathering.by_receipt(tree, logged, held)

    def _added_bytes(self) -> Counter[str]:
        vouched = (logged for logged, _ in self._vouched.each())
        return added_bytes(self._ledger.entries, chain(self._new.values(), vouched))

    def _kept(self, explanation: Explanation) -> Iterable[Kept]:
        for at, logged in self._new.items():
            if (given := self._looked[at].given) and (logged.lookup.is_kept or given.made):
                why = explanation.why_made(at) if given.made else None
                yield as_kept(logged, given._replace(why=why))

    def _add_use(self, root: str, logged: Losses, unlogged: Sequence[Unlogged]) -> None:
        examples = [each.example for each in unlogged] + [
            Example(self._setting.origin_in(call.cwd)._replace(compile=call, tool_arguments=()))
            for call in self._examples.get(root, {}).values()
        ]
        losses = added([logged, *(each.losses for each in unlogged)])
        self._ledger.lost_hits.add_use(root, self._setting.builder_of(root), losses, examples)


_PLAIN_HIT = Looked(None, True, 0)  # type: ignore[arg-type]


def _until_written(call: Compile, output: str) -> float:
    """A cache that gives up hands over to the compiler, and so logs no end."""
    if (built := stamp_or_none(output)) is None:
        return 0.0
    seconds = built.mtime_ns / 1e9 - call.started_at
    is_our_zone = -1 < seconds <= time.time() - call.started_at and seconds < 3600
    return seconds if is_our_zone else (seconds + 1) % ZONE_STEP_SECONDS - 1
