"""The PCHs and modules that a compile rests on, and the digests by which a receipt knows them."""

import os
from collections.abc import Mapping, Sequence
from functools import cache

from pchwatch.builds.base import Tree
from pchwatch.checks.observation import Observation
from pchwatch.receipts.disk import DIGITS, Disk
from pchwatch.receipts.inputs import Inputs
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.subjects import Subject, Subjects
from pchwatch.util.files import canonical, hash_words

_BY_MEANING = "made of "  # in front of a PCH's digest that is not that of its bytes


class Bases:
    def __init__(
        self,
        tree: Tree,
        disk: Disk,
        pchs: Mapping[str, Observation],
        subjects: Subjects,
        inputs: Inputs,
    ) -> None:
        self._tree, self._disk, self._pchs = tree, disk, pchs
        self._subjects, self._inputs = subjects, inputs
        self.meaning_of = cache(self._meaning)

    def of(self, subject: Subject, described: Described, listed: Sequence[str]) -> set[str]:
        """The PCHs and modules that the compile may have read. GCC finds a PCH with no flag."""
        cwd, call = described.command.cwd, subject.call
        named = [e for e in listed if e.endswith((".gch", ".pch", ".pcm", ".gcm"))]
        named += [name + suffix for name in described.forced for suffix in (".gch", ".pch")]
        named += [call.pch] if call and call.pch else []
        found = {canonical(path) for e in named if self._disk.stamp(path := os.path.join(cwd, e))}
        if self._tree.steps:
            names = {*self._disk.text(subject.source).names, *described.forced}
            endings = {f"{os.path.basename(each)}.gch" for each in names}
            there = filter(self._disk.stamp, self._tree.steps)
            found |= {pch for pch in there if not endings.isdisjoint(pch.split("/")[-2:])}
        return {*found, *subject.modules} - set(subject.outputs)

    def is_same(self, path: str, digest: str) -> bool:
        now = self.meaning_of(path) if digest.startswith(_BY_MEANING) else self._disk.digest(path)
        return bool(now) and now == digest

    def _meaning(self, path: str) -> str:
        """A digest of all that a PCH is made of, since no two of GCC's have the same bytes."""
        pch = self._pchs.get(path)
        subject = pch and self._subjects.of_pch(pch)
        described = subject and subject.described()
        if not (pch and subject and described):
            return ""
        inputs = self._inputs.of(described, subject.source, pch.inputs) or ()
        paths = sorted({*inputs, *described.programs, *described.files}, key=self._disk.portable)
        words = [f"{self._disk.portable(each)!a} {self._disk.digest(each)}" for each in paths]
        return (
            _BY_MEANING + hash_words([ascii(described.recipe), *words])[:DIGITS] if inputs else ""
        )
