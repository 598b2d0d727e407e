"""What the fleet's ledger says against a PCH. Pure.

Another worker's word can only make a PCH `suspect`. Its own agent's deep check makes it `stale`.
"""

from collections.abc import Collection, Iterable, Mapping

from pchwatch.model.evidence import Evidence
from pchwatch.model.verdict import Judgement, judge, without_plan
from pchwatch_hub.rules.sightings import Sighting, Standing, pair_of


def is_bad_anywhere(evidence: Evidence, judgement: Judgement) -> bool:
    """An mtime or a compiler is wrong on one machine; wrong bytes are wrong on all."""
    fields = {each.field for each in judgement.mismatches}
    if judgement.verdict != "stale" or "compiler" in fields:
        return False
    differs = evidence.deep is not None and evidence.deep.outcome == "differs"
    return differs or bool(fields & {"size", "hash", "macro"})


def standings(seen: Iterable[Evidence]) -> dict[str, Standing]:
    """What a worker's own evidence says of each pair. A pending PCH says nothing."""
    found: dict[str, Standing] = {}
    for evidence in map(without_plan, seen):
        if (pair := pair_of(evidence)) is None:
            continue
        # An inconclusive deep check makes the verdict `unknown`, but the sighting stands.
        conclusive = evidence.deep and evidence.deep.outcome != "inconclusive"
        judgement = judge(evidence if conclusive else evidence._replace(deep=None))
        if is_bad_anywhere(evidence, judgement):
            standing = Standing.BAD
        elif judgement.verdict == "fresh" and judgement.evidence == "content":
            standing = Standing.PROVEN
        elif judgement.verdict in ("fresh", "suspect"):
            standing = Standing.SEEN
        else:
            continue
        found[pair] = max(standing, found.get(pair, standing))
    return found


def doubted(pairs: Iterable[str], ledger: Mapping[str, Mapping[str, Sighting]]) -> set[str]:
    """The pairs that were proven bad, or whose PCH went with other inputs first or provably."""
    found = set()
    for pair in pairs:
        pch, inputs = pair.split("/")
        own = ledger[pch][inputs]
        rivals = (each for key, each in ledger[pch].items() if key != inputs)
        if own.standing == Standing.BAD or any(
            each.standing == Standing.PROVEN
            or (each.standing == Standing.SEEN and each.first_seen <= own.first_seen)
            for each in rivals
        ):
            found.add(pair)
    return found


def judge_in_fleet(evidence: Evidence, doubts: Collection[str]) -> Judgement:
    if doubts and pair_of(evidence) in doubts:
        evidence = evidence._replace(seen_with_other_inputs=True)
    return judge(evidence)
