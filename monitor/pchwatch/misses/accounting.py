"""After a build, explain its lost hits, and keep what the next build will be compared with."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.base import Tree
from pchwatch.builds.discover import root_around
from pchwatch.builds.recorded import is_a_probe
from pchwatch.caches import registry as caches
from pchwatch.ledger.builds import Compiles
from pchwatch.ledger.entries import Kept, id_of
from pchwatch.ledger.ledger import Ledger
from pchwatch.ledger.losses import Build, Example
from pchwatch.misses.explanation import Explanation, Looked
from pchwatch.misses.given import Gathering
from pchwatch.misses.options import fix_at_its_source
from pchwatch.misses.shelved import shelved_near
from pchwatch.model.misses import Entry, Gains, Given, Losses, Reason, added
from pchwatch.model.receipt import Held
from pchwatch.model.record import ZONE_STEP_SECONDS, Compile, Origin
from pchwatch.model.stores import StoreUse
from pchwatch.receipts.asking import Logged, logged_of
from pchwatch.receipts.project import Found
from pchwatch.util.files import Canonical, stamp_or_none
from pchwatch.util.text import plural

_KEPT_AT_ONCE = 1000
_OVERWRITTEN = Reason("uncacheable", "pchwatch had it compiled anew, to cure the cache")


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
    is_overwriting: bool = False  # we have told the cache to compile everything anew
    seconds: float = math.inf  # that the step took
    gains: Gains = Gains()


class Unlogged(NamedTuple):
    """The work of a cache that keeps no log."""

    root: str
    losses: Losses
    example: Example


class LedgerPast:
    """What the caches had been given before a build, leaving out what other builds stored since."""

    def __init__(
        self,
        ledger: Ledger,
        since: float,
        asked_at: Mapping[str, float],
        added_bytes: Callable[[], Counter[str]] = Counter,
    ) -> None:
        """`added_bytes` gives what this build has used beyond those, by cache."""
        self._added = cache(added_bytes)
        self._entries, self._asked_at = ledger.entries, asked_at
        self._named = cache(lambda name: ledger.entries.namesakes(name, since))
        self._used = cache(ledger.entries.used_bytes)
        self._tables: dict[int, Any] = {}

    def namesakes(self, entry: Entry) -> Sequence[Entry]:
        asked_at = self._asked_at.get(entry.output, float("inf"))
        found = self._named(os.path.basename(entry.source))
        return [each for each, stored_at in found if stored_at is None or stored_at < asked_at]

    def given(self, entry: Entry) -> Given | None:
        return self._entries.given(entry, self._tables)

    def why_made(self, content: str) -> Reason | None:
        return self._entries.why_made(content)

    def used_bytes(self, cache: str) -> int:
        return self._used().get(cache, 0) + self._added()[cache]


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
        self._canonical = Canonical()
        self._tree_at = cache(Tree)
        self._looked: list[Looked] = []
        self._roots: list[str | None] = []  # of each of those; None if it is counted already
        self._new: dict[int, Logged] = {}  # those that are not plain hits, by their place
        self._used_again: set[str] = set()
        self._examples: dict[str, dict[str, Compile]] = {}  # by tree and cache
        self._limits: dict[str, int] = {}
        self._stores: dict[str, StoreUse] = {}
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
        logged = explanation.losses(enumerate(reasons))
        logged = logged._replace(notes=self._notes(), stores=self._store_uses(reasons))
        losses = added([logged, *(each.losses for each in unlogged)])
        roots = sorted({*self._examples, *(each.root for each in unlogged)})
        if not roots:
            return losses
        evicted = Counter(each.subject for each in reasons if each and each.id == "evicted")
        about = (self._setting.directory, roots, losses, self._limits, evicted)
        build = Build(0, self._compiles.started_at, *about)
        number = self._ledger.lost_hits.save(build, self._compiles.span, replaced)
        self._ledger.entries.save(number, list(self._kept(explanation)), self._used_again)
        if number > 1:  # most ledgers end with their first job, and the receipts know these
            self._keep_the_vouched(number)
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
        for use in call.stores:
            self._note_use(use, call)
        if call.result == "failed" or (not is_hit and is_a_probe(call)):
            self._left_out["configure probe" if is_a_probe(call) else "failed compile"] += 1
            return
        self._roots.append(None if is_counted else root)
        if is_hit and self._receipt_of(call):
            self._looked.append(_PLAIN_HIT)
            return
        seconds, logged = call.seconds, logged_of(call)
        if logged and call.result == "uncacheable":
            seconds = max(seconds, _until_written(call, logged.entry.output))
        key = id_of(logged.entry) if logged and is_hit else None
        if logged and key and _is_plain_hit(logged, self._ledger.entries.entry(key)):
            self._used_again.add(key)
            self._looked.append(_PLAIN_HIT)
            return
        if logged:
            self._new[len(self._looked)] = logged
        self._looked.append(Looked(lookup, is_hit, min(max(seconds, 0), self._setting.seconds)))

    def _note_use(self, use: StoreUse, call: Compile) -> None:
        work = self._setting.gains.compile_seconds if call.result == "hit" else call.own_seconds
        use = use._replace(compile_seconds=work)
        self._stores[use.store] = self._stores.get(use.store, StoreUse(use.store)).plus(use)

    def _store_uses(self, reasons: Sequence[Reason | None]) -> list[StoreUse]:
        dropped = Counter(each.subject for each in reasons if each and each.id == "evicted")
        return [
            use.plus(StoreUse(name, ailments={"dropping": dropped[name]})) if dropped[name] else use
            for name, use in self._stores.items()
        ]

    def _notes(self) -> list[str]:
        counts = " and ".join(plural(count, kind) for kind, count in self._left_out.items())
        return [f"the counts leave out {counts}"] if counts else []

    def _refined(self, why: Reason | None, call: Compile) -> Reason | None:
        if self._setting.is_overwriting and call.result == "miss":
            return _OVERWRITTEN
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
        gathering = Gathering(setting.started_ns, setting.origin_in, self._ledger.hash_of)
        earned = {
            (asked.request.at, asked.request.output): (each, asked.request)
            for each in setting.earned
            if (asked := each.asked())
        }
        for at, logged in self._new.items():
            root = self._root_of(logged.call.cwd)
            if own := earned.get((logged.call.started_at, logged.spelled_output)):
                found, request = own
                given = gathering.by_receipt(self._tree_at(root), logged, found)
                given = given._replace(bases=request.bases, made=request.made)
                shelved = partial(shelved_near, found)
                self._looked[at] = self._looked[at]._replace(given=given, shelved=shelved)
            elif logged.call.result != "uncacheable" or logged.may_be_a_base:
                by_root.setdefault(root, []).append(logged)
        trees = {each.root: each for each in with_plain_trees(setting.trees, by_root)}
        places = {id(each): at for at, each in self._new.items()}
        for root, compiles in by_root.items():
            for logged, given in gathering.by_files(trees.get(root) or Tree(root), compiles):
                at = places[id(logged)]
                self._looked[at] = self._looked[at]._replace(given=given)

    def _kept(self, explanation: Explanation) -> Iterable[Kept]:
        for at, logged in self._new.items():
            if (given := self._looked[at].given) and (logged.lookup.is_kept or given.made):
                why = explanation.why_made(at) if given.made else None
                yield _as_kept(logged, given._replace(why=why))

    def _receipt_of(self, call: Compile) -> Held | None:
        receipts = self._setting.receipts
        return receipts.get(self._canonical(call.cwd, call.output)) if receipts else None

    def _vouched(self) -> Iterator[tuple[Logged, Held]]:
        for call in self._compiles.each() if self._setting.receipts else ():
            held = self._receipt_of(call) if call.result == "hit" else None
            if held and (logged := logged_of(call)):
                yield logged, held

    def _keep_the_vouched(self, build: int) -> None:
        """A part at a time, since they may be all of a large build."""
        setting, vouched = self._setting, self._vouched()
        while part := list(islice(vouched, _KEPT_AT_ONCE)):
            gathering = Gathering(setting.started_ns, setting.origin_in, self._ledger.hash_of)
            kept, used_again = [], []
            keys = [id_of(logged.entry) for logged, _ in part]
            known = self._ledger.entries.entries(keys)
            for key, (logged, held) in zip(keys, part, strict=True):
                if _is_plain_hit(logged, known.get(key)):
                    used_again.append(key)
                    continue
                tree = self._tree_at(self._root_of(logged.call.cwd))
                kept.append(_as_kept(logged, gathering.by_receipt(tree, logged, held)))
            self._ledger.entries.save(build, kept, used_again)

    def _added_bytes(self) -> Counter[str]:
        found, results = Counter[str](), set()
        for each in chain(self._new.values(), (logged for logged, _ in self._vouched())):
            entry = each.entry
            if each.lookup.is_kept and entry.result_key not in results:
                results.add(entry.result_key)
                is_known = self._ledger.entries.entry(id_of(entry))
                found[entry.cache] += 0 if is_known else _size_of(each)
        return found

    def _add_use(self, root: str, logged: Losses, unlogged: Sequence[Unlogged]) -> None:
        examples = [each.example for each in unlogged] + [
            Example(self._setting.origin_in(call.cwd)._replace(compile=call, tool_arguments=()))
            for call in self._examples.get(root, {}).values()
        ]
        losses = added([logged, *(each.losses for each in unlogged)])
        self._ledger.lost_hits.add_use(root, self._setting.builder_of(root), losses, examples)


_PLAIN_HIT = Looked(None, True, 0)  # type: ignore[arg-type]


def _is_plain_hit(logged: Logged, known: Entry | None) -> bool:
    """Its inputs are those on record, so they need not be looked at."""
    new = logged.entry
    is_same_place = bool(known and (known.source, known.output) == (new.source, new.output))
    return is_same_place and logged.lookup.is_direct_hit and not logged.may_be_a_base


def _as_kept(logged: Logged, given: Given) -> Kept:
    stored_at = logged.call.started_at + logged.call.seconds
    if logged.lookup.is_kept:
        return Kept(given, _size_of(logged), stored_at)
    return Kept(given._replace(entry=given.entry._replace(result_key="")), 0, stored_at)


def _size_of(logged: Logged) -> int:
    """In whole blocks. If the cache has dropped its files already, the output's size stands in."""
    found = list(map(stamp_or_none, logged.lookup.files))
    found = found if found and all(found) else [stamp_or_none(logged.entry.output), None]
    return sum(-(-(each.size if each else 1) // 4096) * 4096 for each in found)


def _until_written(call: Compile, output: str) -> float:
    """A cache that gives up hands over to the compiler, and so logs no end."""
    if (built := stamp_or_none(output)) is None:
        return 0.0
    seconds = built.mtime_ns / 1e9 - call.started_at
    is_our_zone = -1 < seconds <= time.time() - call.started_at and seconds < 3600
    return seconds if is_our_zone else (seconds + 1) % ZONE_STEP_SECONDS - 1
