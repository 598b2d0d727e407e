"""Hold a PCH against its receipts, and keep the receipts that an examination has earned."""

from collections.abc import Collection, Iterable

from pchwatch.checks.audit import Audit, was_compiled
from pchwatch.checks.observation import Observation
from pchwatch.model.evidence import DeepResult
from pchwatch.model.verdict import judge
from pchwatch.receipts.book import Book

_BY_RECEIPT = "a receipt of its compile matches the files"


def with_receipts(pch: Observation, book: Book) -> Observation:
    """An earlier proof knew only its inputs, so a receipt that differs has it proven anew."""
    evidence = pch.evidence
    if not evidence.cache or judge(evidence).verdict not in ("fresh", "suspect"):
        return pch
    pch = pch._replace(vouching=(vouching := book.vouch_for_pch(pch)))
    if vouching.is_verified:
        is_proven = evidence.deep and evidence.deep.outcome == "same"
        proof = evidence.deep if is_proven else DeepResult("same", _BY_RECEIPT)
        return pch.with_evidence(deep=proof, unlisted_count=0)
    if was_compiled(pch):
        return pch._replace(vouching=vouching._replace(has_receipt=False))
    return pch.with_evidence(deep=None) if vouching.has_receipt else pch


def vouch_for_repeats(book: Book, audit: Audit) -> None:
    """A source that is compiled for two targets may hit what the same step has just stored."""
    screened = audit.screened.values()
    open_ones = [each.unit for each in screened if not each.standing and each.set_up]
    sources = {each.source for each in open_ones}
    compiled = [e.unit for e in screened if e.is_newly_compiled and e.unit.source in sources]
    for unit, listed in audit.units.listed(compiled) if compiled else ():
        signs = audit.screened[unit.output]
        if signs.set_up and book.can_vouch(signs.set_up) and not book.bases_of(signs, listed):
            book.add_compiled(signs, listed, ())
    sources = {each.source for each in compiled}
    if again := [each for each in open_ones if each.source in sources]:
        found = audit.screen.screen(again)
        audit.screened |= {each.unit.output: each for each in found if each.vouching.is_verified}


def keep_receipts(
    book: Book,
    audit: Audit,
    verified: Collection[str],
    proven: Iterable[Observation],
    since_ns: int,
) -> None:
    """Only a compile that was seen to run makes one. The proofs began after `since_ns`."""
    for pch in audit.pchs.values():
        if pch.path in verified and was_compiled(pch):
            book.add_compiled_pch(pch)
    new = [
        each.unit
        for path, each in audit.screened.items()
        if path in verified
        and each.is_newly_compiled
        and each.set_up
        and book.can_vouch(each.set_up)
    ]
    for unit, listed in audit.units.listed(new) if new else ():
        book.add_compiled(audit.screened[unit.output], listed, verified)
    for each in (each for each in proven if each.path in verified):
        book.add_proven(each, verified, since_ns)
    book.save()
