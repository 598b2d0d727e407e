"""The receipts that bear on one tree, for one look at it."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from pchwatch.builds.base import Tree
from pchwatch.caches import registry as caches
from pchwatch.checks.observation import Observation
from pchwatch.checks.set_ups import SetUp
from pchwatch.checks.signs import Signs
from pchwatch.formats.includes import may_name_a_directive
from pchwatch.model.command import ASSEMBLER_SUFFIXES
from pchwatch.model.receipt import CompileReceipt, Vouching
from pchwatch.model.record import Compile
from pchwatch.receipts.asking import Asking, logged_of
from pchwatch.receipts.bases import Bases
from pchwatch.receipts.compare import SELF_CONTRADICTION, Compared
from pchwatch.receipts.disk import DIGEST_DIGITS, Disk
from pchwatch.receipts.inputs import Inputs
from pchwatch.receipts.make import Draft
from pchwatch.receipts.positions import uses_positions
from pchwatch.receipts.project import Found
from pchwatch.receipts.requests import Asked, Askers
from pchwatch.receipts.subjects import Subject, Subjects
from pchwatch.system.changes import Changes
from pchwatch.system.users import host_name
from pchwatch.util.files import Stamp, hash_words, read_if_present, stamp_or_none

# The hits that were verified while their step ran, by their output and the start of their call.
Vouched = Mapping[tuple[str, float], Vouching]


class Book:
    def __init__(
        self,
        tree: Tree,
        hash_of: Callable[[str, Stamp], str],
        may_share: bool,
        pchs: Mapping[str, Observation] = {},
        changes: Changes | None = None,
        vouched: Vouched | None = None,
    ) -> None:
        """`pchs` are those on which the objects may rest. They may be added later.

        With `changes`, it follows a build that is under way: call `refresh` before each look, and
        `settle` after it.
        """
        self._opened_at_ns, self._vouched = time.time_ns(), vouched or {}
        self._disk = Disk(tree.root, hash_of, changes)
        self._subjects = Subjects(tree, self._disk, may_share)
        self._inputs = Inputs(tree.root, self._disk)
        self._bases = Bases(self._disk, pchs, self._subjects, self._inputs)
        self._added: set[tuple[str, float]] = set()  # compiles, by their output and their start
        self._new_asking = partial(Asking, self._disk.stamp, hash_of)
        self._asking, self._askers = self._new_asking(), Askers(tree.root)

    def refresh(self) -> tuple[set[str], bool]:
        """Returns the paths that have changed, and whether a compiler may be another now."""
        changed, has_new_tools = self._disk.refresh(), self._subjects.refresh()
        self._asking = self._new_asking() if has_new_tools else self._asking
        return changed, has_new_tools

    def settle(self) -> None:
        for project in self._subjects.projects.values():
            project.settle()

    def note_verified(self, pch: str) -> None:
        """What it is made of is taken down now, since its inputs may change later."""
        self._bases.meaning_of(pch)

    def bases_of(self, signs: Signs, listed: Sequence[str]) -> set[str]:
        subject = self._subjects.of_unit(signs)
        described = subject.described()
        return self._bases.of(subject, described, listed) if described else set(subject.modules)

    def vouch_for_pch(self, pch: Observation) -> Vouching:
        subject = self._subjects.of_pch(pch)
        return self._vouch(subject) if subject else Vouching()

    def vouch(self, signs: Signs) -> Vouching:
        """What the build did to a file after it was verified is its own business."""
        if signs.set_up is None:
            return Vouching()
        subject = self._subjects.of_unit(signs)
        known = subject.call and self._vouched.get((signs.unit.output, subject.call.started_at))
        vouching = known or self._vouch_as_its_set_up(subject, signs.set_up) or self._vouch(subject)
        if vouching.is_verified and not signs.modules.made:
            self._disk.forget(signs.unit.output)
        return vouching

    def still_vouch(self, signs: Signs, output: str) -> bool:
        """For a file that matched before, and so needs no look at its bytes or its command."""
        project = signs.set_up and self._subjects.project_of_units(signs.set_up)
        source = self._disk.portable(signs.unit.source)
        for found in project.receipts_of(output, source, may_fetch=False) if project else ():
            with contextlib.suppress(*SELF_CONTRADICTION):
                if found.comparison.has_same_files(found.receipt, self._bases.is_same):
                    return True
        return False

    def can_vouch(self, set_up: SetUp) -> bool:
        return self._subjects.project_of_units(set_up) is not None

    def add_compiled_pch(self, pch: Observation) -> None:
        if subject := self._subjects.of_pch(pch):
            self._add_compiled(subject, pch.inputs, ())

    def add_compiled(self, signs: Signs, listed: Sequence[str], verified: Collection[str]) -> None:
        """`verified` are the PCHs that are known to be right."""
        self._add_compiled(self._subjects.of_unit(signs), listed, verified)

    def add_proven(
        self,
        proven: Observation,
        verified: Collection[str],
        since_ns: int,
        is_repaired: bool = False,
    ) -> None:
        """Its proof, or its repair, began no earlier than `since_ns`."""
        signs = proven.signs
        subject = self._subjects.of_unit(signs) if signs else self._subjects.of_pch(proven)
        if not subject or any(self._disk.stamp(e) != proven.stamps.get(e) for e in subject.outputs):
            return
        if is_repaired and subject.call:  # the key of the result is that of the wrong file
            subject = subject._replace(call=subject.call._replace(entry=""))
        elif signs and subject.call is None:  # as after a repair, whose file no logged call made
            subject = subject._replace(
                described=lambda: self._subjects.describe(proven.path, lambda: proven.command),
                command=lambda: proven.command,
            )
        seconds = (signs and signs.vouching.seconds) or proven.cpu_seconds
        self._add(subject, proven.listed if signs else proven.inputs, verified, seconds, since_ns)

    def save(self) -> None:
        for project in self._subjects.projects.values():
            with contextlib.suppress(*SELF_CONTRADICTION):
                project.save(self._opened_at_ns)

    def made(self) -> Iterator[Found]:
        """After `save`."""
        packs = (opened for project in self._subjects.projects.values() for opened in project.new)
        return (found for opened in packs for found in opened.each())

    def _vouch_as_its_set_up(self, subject: Subject, set_up: SetUp) -> Vouching | None:
        """A command that only a manifest has is slow to read, and is mostly like its set-up's."""
        holds_its_path = set_up.compiler.syntax.holds_its_path
        if subject.call or set_up.may_have_modules or holds_its_path(set_up.command.flat_arguments):
            return None
        shared = partial(self._subjects.describe, set_up, lambda: set_up.command)
        vouching = self._vouch(subject._replace(described=shared))
        return vouching if vouching.is_verified else None

    def _vouch(self, subject: Subject) -> Vouching:
        project, call = subject.project, subject.call
        if project is None or not (output := self._digest_of(subject.outputs)):
            return Vouching()
        differing: list[tuple[Compared, Found]] = []
        may_fetch = call is None or call.may_be_a_hit
        for found in project.receipts_of(output, self._disk.portable(subject.source), may_fetch):
            if (described := subject.described()) is None:
                return Vouching(seconds=found.receipt.seconds)
            with contextlib.suppress(*SELF_CONTRADICTION):
                compared = found.comparison.compare(found.receipt, described, self._bases.is_same)
                bases = tuple(map(self._disk.placed, found.receipt.bases))
                verified = Vouching(True, True, seconds=found.receipt.seconds, bases=bases)
                if compared.matches:
                    project.note_use(found, described)
                    return verified._replace(matching=found)
                if not compared.differs_otherwise and _was_just_preprocessed(call, found.receipt):
                    inputs = found.comparison.inputs_of(found.receipt)
                    since_ns = self._start_of(subject)
                    asked = self._asked(subject, since_ns)
                    project.add(Draft(found.receipt, described, inputs, since_ns, asked))
                    return verified
                differing.append((compared, found))
        if (twin := project.draft_of(output)) and self._repeats(subject, twin):
            return Vouching(True, True, seconds=twin.receipt.seconds)
        if not differing:
            return Vouching()
        nearest, found = min(
            differing, key=lambda e: (e[0].differs_otherwise, len(e[0].differences))
        )
        entries = (
            each.receipt.entry for compared, each in differing if not compared.differs_otherwise
        )
        return Vouching(
            False,
            True,
            nearest.differences,
            found.receipt.seconds,
            entries=tuple(filter(None, entries)),
        )

    def _repeats(self, hit: Subject, twin: Draft) -> bool:
        """Whether it got what this step has compiled from the same text, as for a second target."""
        if twin.receipt.bases or not _was_just_preprocessed(hit.call, twin.receipt):
            return False
        if not (hit.project and (described := hit.described())):
            return False
        ours, theirs = (  # the text shows all that these two do
            each.recipe._replace(preprocessing="", directories=())
            for each in (described, twin.described)
        )
        if ours != theirs or twin.receipt.source != self._disk.portable(hit.source):
            return False
        since_ns = self._start_of(hit)
        asked = self._asked(hit, since_ns)
        hit.project.add(Draft(twin.receipt, described, twin.inputs, since_ns, asked))
        return True

    def _add_compiled(
        self, subject: Subject, listed: Sequence[str], verified: Collection[str]
    ) -> None:
        call, built = subject.call, self._disk.stamp(subject.outputs[0])
        if not (call and call.standing == "miss" and built):
            return
        # A read-only cache logs no end of the compile. It takes no receipt either, but one still
        # serves to explain the miss.
        if not call.has_written(built.mtime_ns) and caches.lookup_of(call).is_kept:
            return
        key = (subject.outputs[0], call.started_at)
        if key not in self._added and not self._has_earned_one(subject, call):
            self._added.add(key)
            self._add(subject, listed, verified, call.own_seconds, self._start_of(subject))

    def _has_earned_one(self, subject: Subject, call: Compile) -> bool:
        """While its step ran."""
        project, output = subject.project, self._digest_of(subject.outputs)
        source = self._disk.portable(subject.source)
        with contextlib.suppress(*SELF_CONTRADICTION):
            found = project.receipts_of(output, source, may_fetch=False) if project else ()
            return any(e and e.request.at == call.started_at for e in map(Found.asked, found))
        return False

    def _add(
        self,
        subject: Subject,
        listed: Sequence[str],
        verified: Collection[str],
        seconds: float,
        since_ns: float,
    ) -> None:
        disk, call = self._disk, subject.call
        if subject.project is None or (described := subject.described()) is None:
            return
        inputs, is_exact = self._inputs.of(subject, described, listed)
        output, bases = self._digest_of(subject.outputs), self._bases.of(subject, described, listed)
        is_unchanged = all(stamp_or_none(each) == disk.stamp(each) for each in subject.outputs)
        if not (inputs and output and is_unchanged):
            return
        texts = (read_if_present(each) or b"" for each in inputs)
        if subject.source.endswith(ASSEMBLER_SUFFIXES) and any(map(may_name_a_directive, texts)):
            return
        if any(disk.changed_at(each) >= since_ns or not disk.digest(each) for each in bases):
            return
        digests = {
            disk.portable(each): (each in verified and self._bases.meaning_of(each))
            or disk.digest(each)
            for each in bases
        }
        # A PCH also holds macros, and no preprocessed text shows an embedded file.
        read = list(map(disk.text, inputs))
        is_all_in_text = not subject.is_pch and not any(each.embeds for each in read)
        if call and is_all_in_text and not caches.lookup_of(call).keys_by_positions:
            is_all_in_text = not uses_positions(described.command, read)
        entry = call.entry[:DIGEST_DIGITS] if call and is_all_in_text else ""
        receipt = CompileReceipt(output, disk.portable(subject.source), 0, "", digests, entry)
        receipt = receipt._replace(
            seconds=round(seconds, 3),
            made_at=round(time.time()),
            made_on=host_name(),
            is_exact=is_exact,
            probes_unseen=described.probes_unseen or any(each.probes_unseen for each in read),
            epoch=described.epoch if any(each.uses_time for each in read) else "",
        )
        asked = self._asked(subject, since_ns)
        ask = partial(self._inputs.asked_of_the_compiler, subject)
        subject.project.add(Draft(receipt, described, inputs, since_ns, asked, lambda: ask().paths))

    def _asked(self, subject: Subject, since_ns: float) -> Asked | None:
        if not (logged := subject.call and logged_of(subject.call)):
            return None
        return self._askers.asked(logged, self._asking.given(logged, subject.origin(), since_ns))

    def _start_of(self, subject: Subject) -> float:
        call, built = subject.call, self._disk.stamp(subject.outputs[0])
        assert call and built
        return call.start_by_clock_of(built.mtime_ns)

    def _digest_of(self, outputs: Sequence[str]) -> str:
        digests = [self._disk.stamp(each) and self._disk.digest(each) for each in outputs]
        return hash_words(map(str, digests))[:DIGEST_DIGITS] if all(digests) else ""


def _was_just_preprocessed(call: Compile | None, receipt: CompileReceipt) -> bool:
    """Whether the cache found this hit by the very text that the receipt was made for."""
    if call is None or call.result != "hit" or caches.lookup_of(call).is_direct_hit:
        return False
    return bool(receipt.entry) and call.entry[:DIGEST_DIGITS] == receipt.entry
