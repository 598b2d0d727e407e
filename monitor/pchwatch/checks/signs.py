"""What the screen has found of one object or module, by its receipts and by its surroundings."""

import os
from typing import NamedTuple, Protocol

from pchwatch.builds.base import Unit
from pchwatch.checks.search import Candidate
from pchwatch.checks.set_ups import SetUp
from pchwatch.model.command import Modules
from pchwatch.model.evidence import Evidence
from pchwatch.model.receipt import Vouching
from pchwatch.model.record import Proof
from pchwatch.util.files import Snapshot


class Signs(NamedTuple):
    unit: Unit
    set_up: SetUp | None = None  # None: its command cannot be read
    modules: Modules = Modules()
    candidates: tuple[Candidate, ...] = ()
    embedded: tuple[str, ...] = ()
    assembling: tuple[str, ...] = ()  # inputs that may have the assembler read a file
    watched: tuple[str, ...] = ()  # the files among its surroundings, but for the compiler's
    lost: tuple[str, ...] = ()  # listed inputs that were gone already when a cache served it
    is_flagged: bool = False
    standing: Proof | None = None  # for this very file, and nothing that it rests on has changed
    earlier: Proof | None = None  # the last for its path, whatever has changed since
    absent: str | None = None  # the module that a hit should have restored beside it
    is_untracked: bool = False  # its headers are newer, but its build does not know of them
    vouching: Vouching = Vouching()
    is_contradicted: bool = False  # by its receipts

    @property
    def artefacts(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.unit.output, self.modules.made))))

    @property
    def is_newly_compiled(self) -> bool:
        standing = self.standing
        return standing is not None and standing.outcome == "compiled" and standing != self.earlier

    def contradicts_its_receipts(self, files: Snapshot) -> bool:
        """What changed after it was served is the build's business, unless it hides a header."""
        set_up, built, differences = self.set_up, files[self.unit.output], self.vouching.differences
        if not (self.vouching.has_receipt and set_up and built):
            return False
        times = []
        if set_up.command.inherited is not None and not differences:
            times.append(0)
        for each in differences:
            path = str(each.input)
            at = gone_by(path, files) if each.field != "processor" else 0
            is_ours = each.field == "compiler" and set_up.command.inherited is None
            is_news = each.field == "new" and not set_up.units.is_written_by_the_build(path)
            # When a file went cannot be told, since its directory may have changed again.
            if not is_ours and (at <= built.mtime_ns or is_news or each.field == "missing"):
                times.append(at)
        return any(self.standing is None or at > self.standing.at * 1e9 for at in times)

    def blank_evidence(self, root: str) -> list[Evidence]:
        return [
            Evidence(path, root, kind="module" if path == self.modules.made else "object")
            for path in self.artefacts
        ]


class Receipts(Protocol):
    def vouch(self, signs: Signs) -> Vouching: ...

    def still_vouch(self, signs: Signs, output: str) -> bool: ...

    def can_vouch(self, set_up: SetUp) -> bool:
        """Whether receipts travel with its cache."""


def gone_by(path: str, files: Snapshot) -> int:
    """When it last changed or was deleted. Deleting a file changes its directory."""
    while (found := files[path]) is None and path != "/":
        path = os.path.dirname(path)
    return found.ctime_ns if found else 0
