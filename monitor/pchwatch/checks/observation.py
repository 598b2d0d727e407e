"""One look at one PCH."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pchwatch.builds.base import Step, Tree
from pchwatch.compilers.base import Compiler
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import MAX_DIFFERENCES, Difference, Evidence
from pchwatch.model.record import Origin
from pchwatch.util.files import Stamp, canonical

if TYPE_CHECKING:
    from pchwatch.caches.base import Usage

# Not all of /usr: containers keep their projects in /usr/src, and FreeBSD its users in /usr/home.
_SYSTEM_PREFIXES = (
    *(f"/usr/{under}{name}" for under in ("", "local/") for name in ("include/", "lib/", "lib64/")),
    *("/usr/bin/", "/usr/local/cuda", "/lib/", "/lib64/", "/nix/store/", "/Library/"),
    "/Applications/",
)
_SYSTEM_PARTS = ("/lib/clang/", "/lib/gcc/", "/include/c++/", "/sysroot/", "-gnu/include/")


class Observation(NamedTuple):
    """The evidence on one PCH, and what is needed to act on it."""

    evidence: Evidence
    tree: Tree
    step: Step
    stamps: dict[str, Stamp | None]  # the PCH and its inputs, as they were seen
    command: CompileCommand | None = None
    inputs: Sequence[str] = ()
    hashes: Sequence[str] = ()  # of the inputs, where they were hashed
    tracked: Sequence[str] | None = None
    compiler: Compiler[Any] | None = None
    origin: Origin | None = None
    searched: Mapping[str, Stamp | None] = {}  # directories in which a new header would count

    def usage(self, consumers: Callable[[], Sequence[CompileCommand]] = list) -> "Usage":
        """What a cache needs to know of this PCH."""
        from pchwatch.caches.base import Usage

        usage = Usage(self.step.output, consumers, (), built_at=self.evidence.written_at)
        if self.compiler and self.command and self.command.compiler:
            usage = usage._replace(
                flags_to_list_pch=self.compiler.flags_to_list_pch,
                listing=self.compiler.syntax.listing(self.command),
                flags_to_list_inputs=self.compiler.syntax.FLAGS_TO_LIST_INPUTS,
            )
        return usage._replace(recorded=self.origin.compile if self.origin else None)

    def with_evidence(self, **facts: object) -> "Observation":
        return self._replace(evidence=self.evidence._replace(**facts))  # type: ignore[arg-type]

    def explain(self, differences: Iterable[Difference]) -> tuple[Difference, ...]:
        """Add what is known of each differing file. Generated files come first."""
        built = self.stamps[self.step.output]
        tracked = {found.identity for p in self.tracked or () if (found := self.stamps.get(p))}
        explained = []
        for difference in differences:
            if difference.input is not None and difference.field != "compiler":
                found, path = self.stamps.get(difference.input), canonical(difference.input)
                generated = self.tree.is_generated(path)
                difference = difference._replace(
                    input=path,
                    generated=generated,
                    tracked=self.tracked is None
                    or (found is not None and found.identity in tracked),
                    changed_later=bool(found and built and found.ctime_ns > built.mtime_ns),
                    system=not generated and is_system(path),
                )
            explained.append(difference)
        unique = sorted(
            dict.fromkeys(explained),
            key=lambda d: (d.field != "compiler", not d.generated, d.system),
        )
        return tuple(unique[:MAX_DIFFERENCES])


def is_system(path: str) -> bool:
    return path.startswith(_SYSTEM_PREFIXES) or any(part in path for part in _SYSTEM_PARTS)
