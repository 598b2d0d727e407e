"""Examine one tree: look at its PCHs, and then perhaps audit all that it has built."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable

from pchwatch.builds.base import Tree
from pchwatch.builds.discover import reopen
from pchwatch.checks.audit import Audit, was_compiled
from pchwatch.checks.observation import Observation
from pchwatch.checks.pch_records import collect
from pchwatch.checks.proof import prove
from pchwatch.checks.scope import Scope
from pchwatch.model.evidence import Evidence
from pchwatch.model.record import Origin
from pchwatch.model.verdict import judge, rests_on_content
from pchwatch.receipts.book import Book, Vouched
from pchwatch.receipts.project import Found
from pchwatch.repair.recovery import recover
from pchwatch.system.users import other_owner
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import unchanged
from pchwatch.workflows.session import Session
from pchwatch.workflows.vouching import keep_receipts, vouch_for_repeats, with_receipts

_SAVE_SECONDS = 2  # so that an audit that is cut short keeps most of its proofs


class Examination:
    """Its findings stay as they were found, whatever a cure has done since."""

    def __init__(
        self,
        session: Session,
        tree: Tree,
        progress: Callable[[str], None],
        pchs: Iterable[str] | None = None,
        wants_proof: Callable[[Observation], bool] = lambda _: False,
        assumed: Origin | None = None,
        vouched: Vouched | None = None,
    ) -> None:
        """`pchs` are those to look at, if not all. `wants_proof` chooses some to prove at once."""
        self.session = session
        self.tree = tree
        self.progress = progress
        self.scope = Scope()
        self.audit: Audit | None = None
        self.pchs: dict[str, Observation] = {}
        self.artefacts: list[str] = []
        self.verified: set[str] = set()
        self.evidence: dict[str, Evidence] = {}  # of all that was proven, or could not be
        self.unfinished: set[str] = set()  # PCHs whose killed repair has been undone
        self.earned: list[Found] = []  # the receipts that it has made
        self._book: Book | None = None
        self._began_ns = 0  # the last look
        self._proven: list[Observation] = []  # since then
        self._chosen = None if pchs is None else list(pchs)
        self._wants_proof = wants_proof
        self._assumed, self._vouched = assumed, vouched or {}
        self._step_began = math.inf

    @property
    def observations(self) -> list[Observation]:
        """Every PCH, and each object or module that has had a proof."""
        return [*self.pchs.values(), *(self.audit.examined.values() if self.audit else ())]

    @property
    def wrong(self) -> list[Evidence]:
        return [each for _, each in sorted(self.evidence.items()) if _is_wrong(each)]

    @property
    def unverified(self) -> set[str]:
        return set(self.artefacts) - self.verified - {each.path for each in self.wrong}

    @property
    def resting_on_faults(self) -> set[str]:
        """Those that were compiled with a wrong PCH or module."""
        return self.audit.resting_on_faults if self.audit else set()

    @property
    def undecided(self) -> list[Evidence]:
        """Those on which a proof was tried or called for, in vain."""
        tried = self.unverified - self.resting_on_faults
        found = (self.evidence[path] for path in sorted(tried & self.evidence.keys()))
        return [e for e in found if self.scope.everything or judge(e).verdict != "fresh"]

    def needs_cure(self, observation: Observation) -> bool:
        """An unproven repair is tried again only where someone has asked for this very file."""
        asked = (each for each in observation.outputs if each.path in self.scope.only)
        is_in_doubt = any(judge(each).cache_in_doubt for each in asked)
        return observation.is_wrong or is_in_doubt or observation.path in self.unfinished

    def to_cure(self) -> list[Observation]:
        """Also those whose difference a running build has kept from being judged."""
        return [e for e in self.observations if self.needs_cure(e) or may_be_wrong(e)]

    def look_at_pchs(self, step_began: float = 0.0) -> "Examination":
        """One that is older than the step that has just run needs no receipt if it is proven."""
        self._step_began = min(self._step_began, step_began or math.inf)
        tree, self.pchs = self.tree, {}
        chosen = tree.steps if self._chosen is None else self._chosen
        present = [pch for pch in chosen if pch in tree.steps]
        self._began_ns, self._proven, self._book = time.time_ns(), [], self._new_book()
        for each in collect(tree, present, self.session.ledger, assumed=self._assumed):
            is_old = (each.evidence.written_at or math.inf) < step_began
            if self._has_only_lost_inputs(each):
                each = each.with_evidence(differences=(), pch_hash=None, inputs_hash=None)
            elif not (is_old and rests_on_content(each.evidence)):
                each = with_receipts(each, self._book)
            is_open = each.evidence.deep is None or each.evidence.unlisted_count
            if is_open and self._wants_proof(each):
                self.progress(f"compiling afresh: {each.path}")
                self._proven.append(each := prove(each))
            self.pchs[each.path] = each
        self.session.record_pchs(list(self.pchs.values()))
        return self

    def audit_all(self, scope: Scope, warn: Callable[[str], None] | None = None) -> "Examination":
        """After `look_at_pchs`: screen the objects and modules, and prove what the scope asks.

        `warn` hears of work that may take long.
        """
        audit = self._audit(scope, warn)
        self.scope, self.artefacts, self.verified = scope, audit.artefacts, audit.verified()
        self.evidence = {each.path: each for each in audit.evidence()}
        self.session.record_totals(audit, self.unverified)
        return self

    def keep_receipts(self) -> None:
        """After `audit_all`. Another user's files in the cache could not be replaced."""
        if self._book and self.audit and not other_owner(self.tree.root):
            keep_receipts(self._book, self.audit, self.verified, self._proven, self._began_ns)
            self.earned = list(self._book.made())

    def keep_receipts_of(self, cured: Iterable[Observation]) -> None:
        """Their repairs began after the last look."""
        book = self._new_book()
        with contextlib.suppress(PchwatchError, OSError):  # the cure stands without them
            for each in cured:
                if all(
                    (e.verdict, e.evidence) == ("fresh", "content")
                    for e in map(judge, each.outputs)
                ):
                    book.add_proven(each, self.verified, self._began_ns, is_repaired=True)
            book.save()

    def look_again(self) -> None:
        """With the turn to repair: undo a killed repair, and judge anew what has changed."""
        self.tree = reopen(self.tree)
        undone = recover(self.tree, self.session.ledger)
        self.unfinished.update(undone)
        has_changed = any(
            may_be_wrong(each) or (_is_in_question(each) and not unchanged(each.stamps))
            for each in self.observations
        )
        self.look_at_pchs()
        if self.audit and (undone or has_changed):
            found = self.evidence.items()
            paths = {p for p, e in found if judge(e).verdict != "fresh" or e.cache_doubt}
            audit = self._audit(self.scope._replace(everything=False, until=0, only=paths))
            self.evidence = {path: each for path, each in found if path not in paths}
            self.evidence |= {each.path: each for each in audit.evidence() if each.path in paths}
            self.verified |= audit.verified() & paths

    def _has_only_lost_inputs(self, pch: Observation) -> bool:
        """Whether it was right when the step got it, and the step has deleted inputs since."""
        call = pch.origin.compile if pch.origin else None
        is_new = (pch.evidence.written_at or 0) >= self._step_began
        was_right = was_compiled(pch) or (call and (pch.path, call.started_at) in self._vouched)
        fields = {each.field for each in pch.evidence.differences}
        return bool(is_new and was_right) and fields == {"missing"}

    def _new_book(self) -> Book:
        hash_of, may_share = self.session.ledger.hash_of, self.session.shares_receipts
        return Book(self.tree, hash_of, may_share, self.pchs, vouched=self._vouched)

    def _audit(self, scope: Scope, warn: Callable[[str], None] | None = None) -> Audit:
        session = self.session
        self.progress(f"screening {self.tree.root}")
        receipts = self._book if scope.trusts_receipts and not scope.only else None
        audit = Audit(self.tree, self.pchs.values(), session.ledger.audits, scope, receipts)
        if receipts and self._assumed:
            vouch_for_repeats(receipts, audit)
        session.record_screened(audit)
        unsaved: list[Observation] = []
        save_at = time.monotonic() + _SAVE_SECONDS
        try:
            for proven in audit.prove(self.progress, warn or self.progress):
                self._proven.append(proven)
                if proven.is_pch:
                    self.pchs[proven.path] = proven
                    session.record_pch_proof(proven)
                    continue
                unsaved.append(proven)
                if time.monotonic() > save_at:
                    session.record_objects(audit.screen, unsaved)
                    unsaved, save_at = [], time.monotonic() + _SAVE_SECONDS
        finally:
            session.record_objects(audit.screen, unsaved)
            session.ledger.save_hashes()
        self.audit = audit
        return audit


def may_be_wrong(observation: Observation) -> bool:
    """Whether it differs from a fresh compile, but something was changing meanwhile."""
    is_object_in_flux = observation.evidence.in_flux and not observation.is_pch
    return is_object_in_flux and observation.with_evidence(in_flux=False).is_wrong


def _is_wrong(evidence: Evidence) -> bool:
    return judge(evidence).verdict == "stale"


def _is_in_question(observation: Observation) -> bool:
    return observation.is_wrong or any(each.cache_doubt for each in observation.outputs)
