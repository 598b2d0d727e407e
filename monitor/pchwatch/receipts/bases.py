"""The PCHs and modules that a compile rests on, and the digests by which a receipt knows them."""

import os
from collections.abc import Iterator, Mapping, Sequence

from pchwatch.builds.base import is_pch_name
from pchwatch.checks.observation import Observation
from pchwatch.receipts.disk import DIGEST_DIGITS, Disk, Names
from pchwatch.receipts.inputs import Inputs
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.subjects import Subject, Subjects
from pchwatch.util.files import Stamp, canonical, hash_words

_BY_MEANING = "made of "  # in front of a PCH's digest that is not that of its bytes


class Bases:
    def __init__(
        self,
        disk: Disk,
        pchs: Mapping[str, Observation],
        subjects: Subjects,
        inputs: Inputs,
    ) -> None:
        self._disk, self._pchs = disk, pchs
        self._subjects, self._inputs = subjects, inputs
        self._meanings: dict[tuple[str, Stamp | None], str] = {}

    def of(self, subject: Subject, described: Described, listed: Sequence[str]) -> set[str]:
        """The PCHs and modules that the compile may have read. GCC finds a PCH with no flag."""
        cwd, call = described.command.cwd, subject.call
        named = [e for e in listed if e.endswith((".gch", ".pch", ".pcm", ".gcm"))]
        named += [name + suffix for name in described.forced for suffix in (".gch", ".pch")]
        named += [call.pch] if call and call.pch else []
        named += self._found_by_search(subject.source, described)
        paths = (os.path.join(cwd, each) for each in named)
        found = {canonical(e) for e in paths if self._disk.stamp(e) and not os.path.isdir(e)}
        return {*found, *subject.modules} - set(subject.outputs)

    def is_same(self, path: str, digest: str) -> bool:
        now = self.meaning_of(path) if digest.startswith(_BY_MEANING) else self._disk.digest(path)
        return bool(now) and now == digest

    def meaning_of(self, path: str) -> str:
        """A digest of all that a PCH is made of, since no two of GCC's have the same bytes."""
        if (key := (path, self._disk.stamp(path))) not in self._meanings:
            self._meanings[key] = self._meaning(path)
        return self._meanings[key]

    def _found_by_search(self, source: str, described: Described) -> Iterator[str]:
        """GCC takes NAME.gch, or any file in a directory of that name, in place of a header."""
        disk, cwd = self._disk, described.command.cwd
        names = Names([*disk.text(source).names, *described.forced])
        for place in (os.path.dirname(source), cwd, *described.directories):
            for path in (f"{os.path.join(place, e)}.gch" for e in disk.found_in(place, names)):
                if disk.stamp(path):
                    inside = os.listdir(path) if os.path.isdir(path) else []
                    yield from filter(is_pch_name, [f"{path}/{e}" for e in inside] or [path])

    def _meaning(self, path: str) -> str:
        pch = self._pchs.get(path)
        subject = pch and self._subjects.of_pch(pch)
        described = subject and subject.described()
        if not (pch and subject and described):
            return ""
        inputs = self._inputs.of(subject, described, pch.inputs).paths
        disk = self._disk
        if not inputs or described.probes_unseen or any(disk.text(e).probes_unseen for e in inputs):
            return ""
        paths = sorted({*inputs, *described.programs, *described.files}, key=disk.portable)
        words = [f"{disk.portable(each)!a} {disk.digest(each)}" for each in paths]
        answers = sorted(  # a header that is only asked for is no input
            ascii((disk.portable(place), name))
            for each in inputs
            for name in disk.text(each).probed
            for place in (os.path.dirname(each), *described.directories)
            if disk.holds(place, name)
        )
        return _BY_MEANING + hash_words([ascii(described.recipe), *words, *answers])[:DIGEST_DIGITS]
