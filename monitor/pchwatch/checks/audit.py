"""Audit one tree: screen every artefact, and prove as many as the scope asks for.

Proofs go in dependency order: PCHs, modules, objects. What was built on a wrong PCH or module
equals a fresh compile on the same one, so it counts as verified only if all beneath it is.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Protocol

from pchwatch.builds.activity import running_build
from pchwatch.builds.base import Tree
from pchwatch.builds.units import Units
from pchwatch.checks.object_records import observed
from pchwatch.checks.observation import Observation
from pchwatch.checks.proof import prove
from pchwatch.checks.scope import Scope
from pchwatch.checks.screen import Screen
from pchwatch.checks.set_ups import SetUps
from pchwatch.checks.signs import Receipts, Signs
from pchwatch.model.evidence import Evidence
from pchwatch.model.receipt import Way
from pchwatch.model.record import Compile, Made, Proof
from pchwatch.model.verdict import judge
from pchwatch.system.parallel import in_parallel
from pchwatch.system.process import Supervisor
from pchwatch.util.errors import RECORD_IT
from pchwatch.util.files import Snapshot, Stamp
from pchwatch.util.text import plural

_FEW = 8  # proofs of objects, which need no warning
_SCREENED_FOR = {"shadowed", "new", "missing", "module", "checkout"}


class Memory(Protocol):
    def hash_of(self, path: str, stamp: Stamp) -> str: ...

    def steps_in(self, root: str) -> Sequence[Made]: ...

    def compiles_by(
        self, build: float, key_of: Callable[[Compile], str | None]
    ) -> Mapping[str, Compile]: ...

    def proofs_in(self, root: str) -> Mapping[str, Proof]: ...


class Audit:
    def __init__(
        self,
        tree: Tree,
        pchs: Iterable[Observation],
        memory: Memory,
        scope: Scope,
        receipts: Receipts | None = None,
    ) -> None:
        self.tree = tree
        self.pchs = {each.path: each for each in pchs}
        self.examined: dict[str, Observation] = {}  # by the unit's output
        self.resting_on_faults: set[str] = set()  # artefacts that a repair has compiled again too
        self._scope = scope
        self._proven_pchs: set[str] = set()
        files = Snapshot()
        self.steps = memory.steps_in(tree.root)
        self.units = Units(tree, self.steps, memory.compiles_by, files, scope.may_guess)
        self.screen = Screen(
            SetUps(self.units, memory.hash_of), memory.proofs_in(tree.root), files, receipts
        )
        self.screened = {
            each.unit.output: self.screen.after_failure(each, scope.suspects_hits_since)
            for each in self.screen.screen(self.units.all)
        }
        self.outdated = {
            output
            for output, each in self.screened.items()
            if scope.skips_outdated and each.is_flagged and self.screen.has_older_compiler(each)
        }
        self._providers = {e.modules.made: e for e in self.screened.values() if e.modules.made}
        self._left = self._total = 0
        self._has_begun, self._is_spreading = False, scope.is_for_hits and scope.is_unbounded
        self.has_more = False  # to prove, for which this scope left no time

    @property
    def artefacts(self) -> list[str]:
        return [*self.pchs, *(path for each in self.screened.values() for path in each.artefacts)]

    def prove(
        self, progress: Callable[[str], None], warn: Callable[[str], None]
    ) -> Iterator[Observation]:
        """Each result as soon as it is final. `warn` hears of work that may take long."""
        flagged = self._with_modules(filter(self._is_flagged, self.screened.values()))
        others = self._others(flagged)
        needed = {pch for each in flagged.values() for pch in _pchs_of(each)}
        pchs = [each for each in self.pchs.values() if self._wants_proof(each, needed)]
        self._left = self._total = len(pchs) + len(flagged) + len(others)
        if pchs or len(flagged) + (len(others) if self._scope.everything else 0) > _FEW:
            warn(f"verifying up to {plural(self._total, 'file')} in {self.tree.root} by compiling")

        def announced(path: str) -> None:
            self._left -= 1
            progress(f"[{self._total - self._left}/{self._total}] compiling afresh: {path}")

        def is_due(path: str) -> bool:
            is_asked = path in flagged or path in needed or path in self._scope.only
            is_owed = path in self.pchs and self._is_owed_a_proof(self.pchs[path])
            return is_asked or is_owed or self._is_spreading or self._has_time()

        due = (each.with_evidence(deep=None) for each in pchs if is_due(each.path))
        for proven in self._prove(due, announced) if pchs else ():
            self.pchs[proven.path] = proven
            self._proven_pchs.add(proven.path)
            yield proven
        queue = [*flagged.values(), *others]
        modules = [each for each in queue if each.modules.made and not self._stands(each)]
        first = {each.unit.output for each in modules}
        held = []
        for stage in (modules, [each for each in queue if each.unit.output not in first]):
            ready = list(filter(self._is_worth_proving, stage))
            while ready:
                was_spreading = self._is_spreading
                units = takewhile(lambda each: is_due(each.path), observed(self.units, ready))
                for proven in self._prove(units, announced):
                    self.examined[proven.path] = proven
                    if not self._is_spreading and others and self._spreads(proven):
                        self._is_spreading, self.has_more = True, False
                        warn(f"{proven.path} is wrong, so every unverified hit gets a proof")
                    if stage is modules or _lacks_an_explanation(proven):
                        held.append(proven)
                    else:
                        yield self._final(proven)
                left = [each for each in ready if each.unit.output not in self.examined]
                ready = left if self._is_spreading and not was_spreading else []
        yield from map(self._final, held)

    def _others(self, flagged: Collection[str]) -> list[Signs]:
        """Those that the budget may pay for, in their order."""
        scope = self._scope
        found = [
            e for path, e in self.screened.items() if path not in flagged and self._may_be_proven(e)
        ]
        if not scope.is_for_hits:
            return sorted(found, key=lambda e: (bool(e.standing), e.earlier.at if e.earlier else 0))
        stamps = filter(None, map(self.screen.files.get, self.screened))
        if not any(each.mtime_ns >= scope.spends_if_built_since * 1e9 for each in stamps):
            return []
        hits = [each for each in found if each.set_up and each.set_up.tools.cache]
        return sorted(
            hits, key=lambda _: os.urandom(4)
        )  # so that jobs cover the cache between them

    def _spreads(self, proven: Observation) -> bool:
        return self._scope.is_for_hits and may_share_its_cause(proven)

    def evidence(self) -> list[Evidence]:
        """Of all that was proven, or could not be."""
        found = [each.evidence for each in self.pchs.values()]
        for output, each in self.screened.items():
            if output in self.examined:
                found += self.examined[output].outputs
            elif each.standing and each.standing.outcome == "unknown":
                found.append(
                    Evidence(output, self.tree.root, error=each.standing.why, kind="object")
                )
            elif (self._scope.everything or each.is_flagged) and (why := self._obstacle(each)):
                found.append(Evidence(output, self.tree.root, error=why, kind="object"))
        return found

    def verified(self) -> set[str]:
        found = set(filter(self._is_verified_pch, self.pchs))
        for each in self.screened.values():
            if self._is_right(each) and not self._unverified_base(each):
                found.update(each.artefacts)
        return found

    def way_of_verifying(self, path: str) -> Way:
        """Of a verified PCH, or of the output of a verified unit."""
        if pch := self.pchs.get(path):
            is_proven = pch.evidence.deep and (
                path in self._proven_pchs or not pch.vouching.is_verified
            )
            return "compile" if was_compiled(pch) else "proof" if is_proven else "receipt"
        standing, made = self.screened[path].standing, self.units.made(path)
        if path in self.examined:
            return self.examined[path].way_of_proof
        if standing is None:
            return "proof"
        if standing.outcome == "compiled" or (made and made.results.get(path, "hit") != "hit"):
            return "compile"
        return "receipt" if standing.outcome == "vouched" else "proof"

    def importers_of(self, modules: Collection[str]) -> list[Signs]:
        """Direct or not, each after the modules that it imports."""
        found = [e for e in self.screened.values() if not set(modules).isdisjoint(self._beneath(e))]
        return sorted(found, key=lambda each: len(self._beneath(each)))

    def _is_flagged(self, signs: Signs) -> bool:
        if self._scope.only:
            return any(path in self._scope.only for path in signs.artefacts)
        return signs.is_flagged and signs.unit.output not in self.outdated

    def _with_modules(self, flagged: Iterable[Signs]) -> dict[str, Signs]:
        found: dict[str, Signs] = {}
        for each in flagged:
            beneath = filter(None, map(self._providers.get, self._beneath(each)))
            found |= {
                e.unit.output: e for e in (*beneath, each) if e is each or not self._stands(e)
            }
        return found

    def _may_be_proven(self, signs: Signs) -> bool:
        scope, proof = self._scope, signs.standing
        if (
            scope.only
            or signs.unit.output in self.outdated
            or not (scope.everything or scope.until)
        ):
            return False
        if proof and proof.outcome == "vouched":
            return False
        is_compiled = proof is not None and proof.outcome == "compiled"
        since = min(
            scope.trusts_proofs_since, scope.trusts_compiles_since if is_compiled else math.inf
        )
        return proof is None or proof.at < since

    def _has_time(self) -> bool:
        """A budget, however small, pays for one proof, so that every audit gets further."""
        is_early = self._scope.everything or time.monotonic() < self._scope.until
        is_early, self._has_begun = is_early or not self._has_begun, True
        self.has_more = self.has_more or not is_early or self._scope.gives_way()
        return not self.has_more

    def _stands(self, signs: Signs) -> bool:
        """Whether it is known to be right, with no new proof."""
        proof = signs.standing
        is_distrusted = self._scope.everything and self._may_be_proven(signs)
        return bool(proof and proof.outcome != "unknown" and not is_distrusted)

    def _is_right(self, signs: Signs) -> bool:
        if examined := self.examined.get(signs.unit.output):
            return all(judge(each).verdict == "fresh" for each in examined.outputs)
        return self._stands(signs)

    def _wants_proof(self, pch: Observation, needed: Collection[str]) -> bool:
        scope, path = self._scope, pch.path
        if judge(pch.evidence._replace(deep=None)).verdict not in ("fresh", "suspect"):
            return False
        if path in scope.only or (scope.everything and scope.trusts_proofs_since > -math.inf):
            is_new = (pch.evidence.written_at or 0) >= scope.trusts_compiles_since
            return not (is_new and was_compiled(pch)) and not (
                scope.trusts_receipts and not scope.only and pch.vouching.is_verified
            )
        is_open = not self._is_verified_pch(path) and pch.evidence.deep is None
        is_budgeted = scope.everything or (scope.until and not scope.only and not scope.is_for_hits)
        return self._is_owed_a_proof(pch) or (is_open and (path in needed or bool(is_budgeted)))

    def _is_owed_a_proof(self, pch: Observation) -> bool:
        """Whatever that costs: all the objects rest on it."""
        if proof := pch.evidence.deep:
            # An agent that did not know its command may have tried it in vain.
            is_new = (pch.evidence.written_at or 0) >= self._scope.spends_if_built_since > 0
            return proof.outcome == "inconclusive" and is_new and pch.evidence.cache is not None
        is_hit = self._scope.proves_cached_pchs and pch.evidence.cache is not None
        is_open = judge(pch.evidence).verdict == "suspect" or (
            is_hit and not self._is_verified_pch(pch.path)
        )
        return is_open or (pch.vouching.has_receipt and not pch.vouching.is_verified)

    def _is_verified_pch(self, path: str) -> bool:
        pch = self.pchs[path]
        judgement = judge(pch.evidence)
        is_whole = judgement.evidence == "content" and (
            not pch.evidence.unlisted_count or path in self._proven_pchs
        )
        is_whole = is_whole and not pch.is_an_undecided_hit
        return judgement.verdict == "fresh" and (is_whole or was_compiled(pch))

    def _prove(
        self, due: Iterable[Observation], announce: Callable[[str], None]
    ) -> Iterator[Observation]:
        def announced() -> Iterator[Observation]:
            for each in due:
                announce(each.path)
                yield each

        def work(each: Observation, supervisor: Supervisor) -> Observation:
            return prove(each, supervisor, self._scope.background)

        with contextlib.closing(in_parallel(work, announced(), self._scope.jobs)) as results:
            yield from results

    def _is_worth_proving(self, signs: Signs) -> bool:
        """Modules are compiled side by side, and what lies beneath each is weighed afterwards."""
        return not self._unverified_base(signs, with_modules=not signs.modules.made)

    def _beneath(self, signs: Signs) -> list[str]:
        """The modules that it imports, directly or not."""
        found = dict.fromkeys(signs.modules.imported)
        queue = list(found)
        for path in queue:
            more = self._providers[path].modules.imported if path in self._providers else ()
            queue += [each for each in more if each not in found]
            found |= dict.fromkeys(more)
        return queue

    def _unverified_base(self, signs: Signs, with_modules: bool = True) -> str | None:
        for pch in _pchs_of(signs):
            if pch in self.pchs and not (self._is_verified_pch(pch) or self.pchs[pch].is_harmless):
                return pch
        for path in self._beneath(signs) if with_modules and signs.modules.imported else ():
            provider = self._providers.get(path)
            if provider and (
                not self._is_right(provider) or self._unverified_base(provider, False)
            ):
                return path
        return None

    def _obstacle(self, signs: Signs) -> str | None:
        """Why a unit cannot be proven: a PCH or module beneath it is unverified.

        A unit on a base that is proven wrong goes into `resting_on_faults` instead.
        """
        bases = [self.pchs[each].evidence for each in _pchs_of(signs) if each in self.pchs]
        for provider in filter(None, map(self._providers.get, self._beneath(signs))):
            examined = self.examined.get(provider.unit.output)
            bases += examined.outputs if examined else []
            bases += [self.pchs[each].evidence for each in _pchs_of(provider) if each in self.pchs]
        if any(e.verdict == "stale" and e.impact != "harmless" for e in map(judge, bases)):
            self.resting_on_faults.update(signs.artefacts)
            return None
        base = self._unverified_base(signs)
        return base and f"it was compiled with {base}, which is not verified"

    def _final(self, examined: Observation) -> Observation:
        signs, is_accused = self.screened[examined.path], examined.is_wrong
        if base := self._unverified_base(signs):
            why = self._obstacle(signs)
            examined = examined.with_evidence(error=why, rebuild=f"{base} is wrong", deep=None)
        elif is_accused and running_build(self.tree.root):
            examined = examined.with_evidence(in_flux=True)
        elif is_accused and _lacks_an_explanation(examined) and not self._is_borne_out:
            why = "it differs from a fresh compile, but the build's variables are not known"
            examined = examined.with_evidence(error=f"{why}; {RECORD_IT}")
        self.examined[signs.unit.output] = examined
        return examined

    @cached_property
    def _is_borne_out(self) -> bool:
        """A variable of the build's that we lack would make most objects differ, not a few."""
        right = sum(map(self._is_right, self.screened.values()))
        return right >= sum(map(_lacks_an_explanation, self.examined.values()))


def _pchs_of(signs: Signs) -> Sequence[str]:
    return signs.set_up.pchs if signs.set_up else ()


def may_share_its_cause(proven: Observation) -> bool:
    """With other hits. The screen has flagged all that share a cause which it can see."""
    fields = {each.field for e in proven.outputs for each in judge(e).mismatches}
    is_seen = bool(proven.signs and proven.signs.is_flagged and fields and fields <= _SCREENED_FOR)
    return proven.is_wrong and not is_seen


def was_compiled(pch: Observation) -> bool:
    """Whether the build's own compiler was seen to make this very file."""
    origin, evidence = pch.origin, pch.evidence
    if origin is None or not origin.version:
        return False
    if origin.compile:
        return origin.compile.standing != "hit"
    return evidence.cache is None and origin.variables is not None


def _lacks_an_explanation(examined: Observation) -> bool:
    """Whether it differs for no reason that we see, and under variables that we cannot know."""
    origin = examined.origin
    results = (each.deep for each in examined.outputs)
    is_unexplained = any(e and e.outcome == "differs" and not e.differences for e in results)
    return is_unexplained and (origin is None or origin.variables is None)
