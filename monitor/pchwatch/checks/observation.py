"""One look at the output of one compile: a PCH, a module or an object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pchwatch.builds.base import Step, Tree
from pchwatch.compilers.base import Compiler
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import MAX_DIFFERENCES, Difference, Evidence
from pchwatch.model.receipt import Vouching, Way
from pchwatch.model.record import Origin
from pchwatch.model.verdict import judge
from pchwatch.system.paths import is_system
from pchwatch.util.files import Stamp, canonical

if TYPE_CHECKING:
    from pchwatch.caches.base import Usage
    from pchwatch.checks.signs import Signs


class Observation(NamedTuple):
    """The evidence on an artefact, and what is needed to prove and to cure it."""

    evidence: Evidence
    tree: Tree
    step: Step
    stamps: dict[str, Stamp | None]  # the artefact and its inputs, as they were seen
    command: CompileCommand | None = None
    inputs: Sequence[str] = ()  # absolute
    hashes: Sequence[str] = ()  # of the inputs, where they were hashed
    tracked: Sequence[str] | None = None  # see `BuildPlan`
    compiler: Compiler[Any] | None = None
    origin: Origin | None = None
    searched: Mapping[str, Stamp | None] = {}  # directories in which a new header would count
    vouching: Vouching = Vouching()  # of a PCH. That of an object is among its signs
    cpu_seconds: float = 0.0  # that its proof took
    way_of_proof: Way = "proof"
    cannot_be_proven: bool = False  # there is no command to run, or no right to run it
    # An object or a module holds no records of its own, so these stand in for them.
    signs: "Signs | None" = None
    module: Evidence | None = None  # made beside the object
    listed: Sequence[str] = ()  # by the last compile of it, as that spelled them
    unlisted: Sequence[str] = ()  # real paths that its proof read, and the build does not list
    # The hash of the cache's copy, where only the build can make the file that belongs in the tree.
    cached_hash: str = ""

    @property
    def path(self) -> str:
        return self.step.output

    @property
    def is_pch(self) -> bool:
        return self.evidence.kind == "pch"

    @property
    def outputs(self) -> list[Evidence]:
        return [self.evidence, self.module] if self.module else [self.evidence]

    @property
    def is_an_undecided_hit(self) -> bool:
        """Whether its receipts differ from the present files, and its proof could not judge it."""
        call = self.origin.compile if self.origin else None
        is_unmatched = self.vouching.has_receipt and not self.vouching.is_verified
        is_contradicted = self.signs.is_contradicted if self.signs else is_unmatched
        if not (is_contradicted and call and call.may_be_a_hit) or self.is_wrong:
            return False
        proof = self.evidence.deep
        is_inconclusive = proof is not None and proof.outcome == "inconclusive"
        return is_inconclusive or any(judge(each).verdict == "unknown" for each in self.outputs)

    @property
    def is_harmless(self) -> bool:
        """Whether it is a stale PCH on which a compile still gives the right object."""
        return self.is_pch and judge(self.evidence).impact == "harmless"

    @property
    def is_wrong(self) -> bool:
        return any(judge(each).verdict == "stale" for each in self.outputs)

    def usage(self, consumers: Callable[[], Sequence[CompileCommand]] = list) -> "Usage":
        """What a cache needs to know of this artefact."""
        from pchwatch.caches.base import Usage

        kind = self.outputs[-1].kind
        usage = Usage(self.path, consumers, (), built_at=self.evidence.written_at, kind=kind)
        if self.compiler and self.command and self.command.compiler:
            usage = usage._replace(
                flags_to_list_pch=self.compiler.flags_to_list_pch,
                listing=self.compiler.syntax.listing(self.command),
                flags_to_list_inputs=self.compiler.syntax.FLAGS_TO_LIST_INPUTS,
            )
        return usage._replace(recorded=self.origin.compile if self.origin else None)

    def with_evidence(self, **facts: object) -> "Observation":
        """The facts hold for each of its outputs."""
        return self.with_outputs([each._replace(**facts) for each in self.outputs])  # type: ignore[arg-type]

    def with_outputs(self, outputs: Sequence[Evidence]) -> "Observation":
        return self._replace(evidence=outputs[0], module=outputs[1] if outputs[1:] else None)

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
