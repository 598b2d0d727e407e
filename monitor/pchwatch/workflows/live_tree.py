"""Judge the compiles of one tree while its step runs, each just as its call ends."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from pchwatch.builds import generators
from pchwatch.builds.base import Unit, is_pch_name
from pchwatch.builds.recorded import RecordedTree
from pchwatch.builds.running import RunningUnits
from pchwatch.checks.object_records import observed
from pchwatch.checks.observation import Observation
from pchwatch.checks.pch_records import collect
from pchwatch.checks.proof import prove
from pchwatch.checks.screen import Screen
from pchwatch.checks.set_ups import SetUps
from pchwatch.checks.signs import Signs
from pchwatch.model.evidence import Evidence
from pchwatch.model.receipt import Held, Vouching, Way
from pchwatch.model.record import Compile
from pchwatch.model.verdict import is_unsettled, judge, rests_on_content
from pchwatch.receipts.book import Book
from pchwatch.receipts.project import Found
from pchwatch.recording.holding import Ended
from pchwatch.repair.replay import Repair
from pchwatch.system.changes import Changes
from pchwatch.system.limits import usable_cores
from pchwatch.system.parallel import in_parallel
from pchwatch.system.process import Supervisor
from pchwatch.system.users import other_owner
from pchwatch.util.files import Snapshot, stamp_or_none
from pchwatch.workflows.allowance import Allowance
from pchwatch.workflows.session import Session
from pchwatch.workflows.vouching import with_receipts

# What a build writes all the time, and no search for a header finds.
_PRODUCTS = (
    ".o",
    ".obj",
    ".lo",
    ".loT",
    ".d",
    ".Po",
    ".Plo",
    ".Tpo",
    ".a",
    ".so",
    ".tmp",
    ".remove",
)

_T = TypeVar("_T")


class Judged(NamedTuple):
    """One hit."""

    way: Way | None = None  # in which the file that the build went on with is verified
    seconds: float = 0.0  # that its compile takes
    matching: Held | None = None  # the stored receipt that has verified it
    wrong: Sequence[Evidence] = ()  # what the cache served, whether or not that was replaced
    call: Compile | None = None  # if it was wrong, or may have been
    repair: Repair | None = None


class LiveTree:
    """Raises OSError if the tree's changes cannot be followed."""

    def __init__(
        self, root: str, started_ns: int, session: Session, supervisor: Supervisor, may_repair: bool
    ) -> None:
        self._tree = RecordedTree(root, ())
        self._session, self._supervisor = session, supervisor
        self._is_ours = not other_owner(root)
        self._may_repair = may_repair and self._is_ours
        self._changes = Changes()
        self._pchs: dict[str, Observation] = {}
        self._verified: set[str] = set()  # the PCHs of this step that are right
        self._doubted: set[str] = set()  # the modules that came from the cache, and may not be
        hash_of = session.ledger.hash_of
        self._book = Book(self._tree, hash_of, session.shares_receipts, self._pchs, self._changes)
        self._units = RunningUnits(self._tree, started_ns)
        self._screen = self._new_screen()

    def judge_pch(self, path: str, ended: Ended) -> Judged | None:
        """It is never replaced here, since only the build knows what else rests on it."""
        self._refresh()
        self._tree.steps |= RecordedTree(self._tree.root, [path]).steps
        self._verified.discard(path)
        self._screen = self._new_screen()
        began_ns, built = time.time_ns(), stamp_or_none(path)
        origin = built and ended.origin._replace(version=built.version, compile=ended.call)
        if not (built and (found := collect(self._tree, [path], assumed=origin))):
            return None
        pch, is_hit = found[0], ended.call.standing == "hit"
        pch = with_receipts(pch, self._book) if is_hit else pch
        judgement, has_receipt = judge(pch.evidence), pch.vouching.has_receipt
        is_open = judgement.verdict == "fresh" and (
            has_receipt or not rests_on_content(pch.evidence)
        )
        is_proven = is_hit and not pch.vouching.is_verified and (is_open or is_unsettled(judgement))
        pch = prove(pch, self._supervisor) if is_proven else pch
        self._pchs[path], judgement = pch, judge(pch.evidence)
        is_whole = rests_on_content(pch.evidence) and not pch.is_an_undecided_hit
        if judgement.verdict == "fresh" and (not is_hit or is_whole):
            self._verified.add(path)
            self._book.note_verified(path)
            if is_proven:
                self._book.add_proven(pch, self._verified, began_ns)
            elif not is_hit:
                self._book.add_compiled_pch(pch)
            self._book.settle()
        way: Way | None = ("proof" if is_proven else "receipt") if path in self._verified else None
        judged = Judged(way, pch.vouching.seconds or pch.cpu_seconds)
        if pch.is_wrong and not pch.is_harmless:
            return judged._replace(wrong=pch.outputs, call=ended.call)
        if pch.is_an_undecided_hit:
            return judged._replace(call=ended.call)
        return judged if is_hit else None

    def judge_units(
        self, ended: Mapping[str, Ended], allowance: Allowance
    ) -> Iterator[tuple[str, Judged]]:
        """By output. None of these rests on another, since the build still waits for them all."""
        self._refresh()
        units = self._units.take({path: each[:2] for path, each in ended.items()})
        for unit in units:
            self._screen.forget(unit.output)
            if ended[unit.output].call.standing != "hit":
                self._note_compiled(unit, ended[unit.output].call)
        hits = [each for each in units if ended[each.output].call.standing == "hit"]
        due = []
        for signs in self._screen.screen(hits):
            self._doubted.update(filter(None, [signs.modules.made]))
            vouching = signs.vouching
            if _lacks_its_module(signs):
                continue  # whether the build needs one shows only by its end
            if vouching.is_verified and self._are_right(vouching.bases):
                yield signs.unit.output, self._verified_by("receipt", signs, vouching)
            elif not vouching.is_verified and (signs.is_flagged or allowance.has_more()):
                due += [signs] if self._has_verified_bases(signs) else []
        for directory in self._screen.directories_searched if hits else ():
            self._changes.watch_directory(directory)
        if due:
            yield from self._prove(due, ended, allowance)
        self._book.settle()

    def close(self) -> list[Found]:
        """Keeps and returns its receipts. Another user's files could not be replaced later."""
        with contextlib.closing(self._changes):
            if self._is_ours:
                self._book.refresh()
                self._book.save()
        return list(self._book.made())

    def _refresh(self) -> None:
        changed, has_new_tools = self._book.refresh()
        if has_new_tools:
            self._screen = self._new_screen()
        elif not all(each.endswith(_PRODUCTS) for each in changed):
            self._screen = Screen(self._screen.set_ups, {}, Snapshot(), self._book)

    def _new_screen(self) -> Screen:
        set_ups = SetUps(self._units, self._session.ledger.hash_of)
        return Screen(set_ups, {}, Snapshot(), self._book)

    def _note_compiled(self, unit: Unit, call: Compile) -> None:
        if generators.is_of_a_probe(call.cwd) or not (set_up := self._screen.set_ups.of(unit)):
            return
        signs = Signs(unit, set_up, set_up.modules_of(unit))
        self._doubted.difference_update(signs.artefacts)
        if self._has_verified_bases(signs):
            self._book.add_compiled(signs, self._listed(unit), self._verified)

    def _has_verified_bases(self, signs: Signs) -> bool:
        if signs.set_up is None:
            return False
        return self._are_right(self._book.bases_of(signs, self._listed(signs.unit)))

    def _are_right(self, bases: Iterable[str]) -> bool:
        """What rests on a PCH from before this step is left for the step's end, as that is."""
        return all(self._is_sound(e) if is_pch_name(e) else e not in self._doubted for e in bases)

    def _is_sound(self, pch: str) -> bool:
        return pch in self._verified or (pch in self._pchs and self._pchs[pch].is_harmless)

    def _listed(self, unit: Unit) -> list[str]:
        return next(self._units.listed([unit]))[1]

    def _prove(
        self, due: Sequence[Signs], ended: Mapping[str, Ended], allowance: Allowance
    ) -> Iterator[tuple[str, Judged]]:
        began_ns = time.time_ns()
        with allowance.spending(not all(each.is_flagged for each in due)):
            proven = list(self._side_by_side(prove, observed(self._units, due)))
        self._session.record_objects(self._screen, proven)
        bad = {each.path: each for each in proven if each.is_wrong or each.is_an_undecided_hit}
        for each in bad.values():
            allowance.note_wrong(each)
        repairs = self._cure([e for p, e in bad.items() if self._may_repair and ended[p].is_held])
        for each in proven:
            repair = repairs.get(each.path)
            present = (repair and repair.after) or each
            judged = Judged()
            if present.signs and all(judge(e).verdict == "fresh" for e in present.outputs):
                self._book.add_proven(present, self._verified, began_ns, bool(repair))
                seconds = 0 if repair else present.signs.vouching.seconds or each.cpu_seconds
                judged = self._verified_by(
                    each.way_of_proof, present.signs, Vouching(seconds=seconds)
                )
            if each.path in bad:
                stale = [e for e in each.outputs if judge(e).verdict == "stale"]
                judged = judged._replace(wrong=stale, call=ended[each.path].call, repair=repair)
            yield each.path, judged

    def _cure(self, wrong: Sequence[Observation]) -> dict[str, Repair]:
        """The build has not seen these files yet, so nothing that it has made rests on them."""
        from pchwatch.repair.objects import repair_object

        def work(each: Observation, supervisor: Supervisor) -> Repair:
            return repair_object(each, "", supervisor, is_held=True)

        repairs = {done.before.path: done for done in self._side_by_side(work, wrong)}
        self._book.settle()
        self._refresh()
        for done in repairs.values():
            self._session.record_held_repair(done, self._screen)
        return repairs

    def _side_by_side(
        self, work: Callable[[Observation, Supervisor], _T], items: Iterable[Observation]
    ) -> Iterator[_T]:
        def supervised(each: Observation, abandoned: Supervisor) -> _T:
            def supervise(session: int) -> None:
                abandoned(session)
                self._supervisor(session)

            return work(each, supervise)

        return in_parallel(supervised, items, usable_cores())

    def _verified_by(self, way: Way, signs: Signs, vouching: Vouching) -> Judged:
        self._doubted.difference_update(signs.artefacts)
        return Judged(way, vouching.seconds, vouching.matching)


def _lacks_its_module(signs: Signs) -> bool:
    return bool(
        signs.set_up and not signs.modules.made and signs.set_up.modules_of(signs.unit).made
    )
