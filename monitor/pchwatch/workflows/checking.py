"""What `pchwatch check` does with a PCH whose own records cannot prove it."""

from collections.abc import Callable, Iterator, Sequence

from pchwatch.checks.history import History, NoHistory
from pchwatch.checks.observation import Observation
from pchwatch.checks.proof import prove
from pchwatch.model.verdict import judge, proof_can_tell_more, rests_on_content
from pchwatch.receipts.book import Book
from pchwatch.workflows.vouching import with_receipts


def settled(
    pchs: Sequence[Observation],
    history: History | None,
    depth: str,
    may_share: bool,
    progress: Callable[[str], None],
) -> Iterator[Observation]:
    """`depth` is "quick", "plain" or "deep": how readily it compiles."""
    hash_of = (history or NoHistory()).hash_of
    books = {each.tree: Book(each.tree, hash_of, may_share) for each in pchs}
    for number, pch in enumerate(pchs, 1):
        if depth != "deep":
            pch = with_receipts(pch, books[pch.tree])
        is_open = depth == "deep" or not rests_on_content(pch.evidence) or _is_suspect(pch)
        if is_open and depth != "quick" and proof_can_tell_more(pch.evidence):
            progress(f"[{number}/{len(pchs)}] compiling afresh: {pch.path}")
            pch = prove(pch)
        judgement, proof = judge(pch.evidence), pch.evidence.deep
        if judgement.verdict == "fresh" and not rests_on_content(pch.evidence):
            why = proof.reason if proof else "without --quick it is compiled and compared"
            pch = pch.with_evidence(error=f"{judgement.reason}; {why}")
        yield pch


def _is_suspect(pch: Observation) -> bool:
    return judge(pch.evidence).verdict == "suspect"
