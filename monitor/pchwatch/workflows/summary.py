"""The line in which `run` says what it examined, and what it could not see."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pchwatch.caches import registry as caches
from pchwatch.checks.observation import Observation
from pchwatch.model.outcome import Verified
from pchwatch.model.receipt import Way
from pchwatch.model.verdict import VERDICTS, judge
from pchwatch.recording.coverage import Uncovered
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.trees import Built
from pchwatch.util.text import in_seconds, plural
from pchwatch.workflows.tally import OfTheGone

_WAYS: dict[Way, str] = {
    "receipt": "by receipts",
    "compile": "compiled by the build",
    "text": "by preprocessing",
    "proof": "by compiling afresh",
}


class Screened(NamedTuple):
    """Objects and modules. The rest of them are wrong."""

    total: int
    verified: int
    unverified: int


def summary(
    step: RecordedStep,
    built: Built,
    observations: Sequence[Observation],
    screened: Screened,
    uncovered: Uncovered,
    gone: OfTheGone,
) -> str:
    where = built.roots[0] if len(built.roots) == 1 else plural(len(built.roots), "tree")
    if not built.roots:
        parts = ["examined nothing: found no tree that this step built (name it with --tree)"]
    elif not observations:
        parts = [_without_pchs(step, built, where, is_in_doubt(uncovered, gone))]
    else:
        parts = [
            f"examined {plural(len(observations), 'PCH')} in {where}: {_verdicts(observations)}"
        ]
    if results := step.tally.compiles.results:
        hits = "" if results["unknown"] else f" ({plural(results['hit'], 'hit')})"
        parts.append(f"recorded {plural(results.total(), 'compile')}{hits}")
    if screened.total:
        wrong = screened.total - screened.verified - screened.unverified
        counts = f"{screened.verified} verified, {screened.unverified} unverified"
        if wrong:
            counts = f"{wrong} wrong, {counts}"
        if screened.unverified:
            counts += " (--strict verifies all)"
        parts.append(f"screened {plural(screened.total, 'object')}: {counts}")
    if gone.total:
        compiled = gone.ways["compile"]
        judged = {"wrong": len(gone.wrong), "verified": gone.ways.total() - compiled}
        between = "".join(f"{count} {word}, " for word, count in judged.items() if count)
        counts = f"{compiled} compiled, {between}{gone.unverified} unverified"
        parts.append(f"the output of {plural(gone.total, 'compile')} is gone: {counts}")
    for name, count in uncovered.unlogged.items():
        cache = "a launcher's cache" if name == caches.UNKNOWN else name
        parts.append(f"no log tells of up to {plural(count, 'hit')} of {cache}: unverified")
    if built.passed_over:
        parts.append(f"left out {plural(len(built.passed_over), 'tree')} that it did not build")
    return "; ".join([*parts, *step.troubles])


def is_in_doubt(uncovered: Uncovered, gone: OfTheGone) -> bool:
    return bool(gone.unverified or uncovered.unlogged or uncovered.is_blind)


def how_verified(verified: Verified, seconds_saved: float) -> str:
    ways = verified.ways
    parts = ", ".join(f"{ways[way]} {words}" for way, words in _WAYS.items() if ways[way])
    saved = (
        f"; the cache saved {in_seconds(seconds_saved)} of compiling" if seconds_saved >= 1 else ""
    )
    return f"verified {verified.total} of {verified.artefacts}: {parts}{saved}"


def _without_pchs(step: RecordedStep, built: Built, where: str, has_gaps: bool) -> str:
    """It is said to have none only where the step's whole work shows that."""
    if not any(map(os.path.isdir, built.roots)):
        return f"the step has deleted {where}"
    if step.tally.pchs:
        return f"examined {where}: the step made {plural(len(step.tally.pchs), 'PCH')}, now gone"
    trees = [tree for tree, _ in built.selection.trees]
    is_listed = bool(trees) and all(each.lists_users for each in trees)
    is_known = is_listed or (step.tally.compiles.results and not has_gaps)
    has_had_one = step.tally.has_used_a_pch or any(each.steps for each in trees)
    has = "they have" if built.roots[1:] else "it has"
    return (
        f"examined {where}: {has} no PCH" if is_known and not has_had_one else f"examined {where}"
    )


def _verdicts(observations: Sequence[Observation]) -> str:
    judgements = [judge(each.evidence) for each in observations]
    counts = Counter(each.verdict for each in judgements)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
