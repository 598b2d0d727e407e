"""The verdict's rules, where real trees cannot easily show them."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pchwatch.model.evidence import DeepResult, Difference, Evidence
from pchwatch.model.verdict import closes_incident, judge

SOUND = Evidence("/t/a.pch", "/t", "clang", recorded="size", cache="ccache")
ANY_EVIDENCE = st.builds(Evidence, **dict.fromkeys(Evidence._fields, ...))


@given(ANY_EVIDENCE)
def test_nothing_is_fresh_against_the_evidence_or_stale_without_it(evidence):
    judgement = judge(evidence)
    proven = evidence.differences or (evidence.deep and evidence.deep.outcome == "differs")
    if judgement.verdict in ("fresh", "stale"):
        assert not (evidence.in_flux or evidence.error or evidence.rebuild)
        assert bool(proven) == (judgement.verdict == "stale")
        assert judgement.evidence
    assert (judgement.verdict == "stale") == bool(judgement.cause and judgement.impact)


@given(st.text(min_size=1), st.text(min_size=1))
def test_paths_stay_single_words_in_the_fix(tree, path):
    stale = SOUND._replace(tree=tree, path=path, differences=(Difference("h", "size", 1, 2),))
    assert shlex.split(judge(stale).fix) == ["pchwatch", "invalidate", tree, "--pch", path]


@pytest.mark.parametrize(
    ("cache", "impact"),
    [("ccache", "harmless"), ("unknown", "undetermined"), (None, "undetermined")],
)
def test_equal_macros_mean_harmless_only_behind_a_known_cache(cache, impact):
    evidence = SOUND._replace(cache=cache, deep=DeepResult("differs", macros_differ=False))
    assert judge(evidence).impact == impact


def test_an_inconclusive_deep_check_leaves_sizes_unknown_and_a_suspect_suspect():
    unsure = SOUND._replace(deep=DeepResult("inconclusive", "why"))
    assert judge(unsure).verdict == "unknown"
    assert judge(unsure._replace(seen_with_other_inputs=True)).verdict == "suspect"
    assert judge(unsure._replace(recorded="content")).verdict == "fresh"


def test_only_evidence_as_strong_as_the_proof_closes_an_incident():
    by_size, by_content = judge(SOUND), judge(SOUND._replace(deep=DeepResult("same")))
    assert closes_incident("size", by_size) and closes_incident("content", by_content)
    assert not closes_incident("content", by_size)
    assert not closes_incident("size", judge(SOUND._replace(rebuild="newer")))
