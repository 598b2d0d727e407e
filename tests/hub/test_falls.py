"""When a pipeline's hit rate counts as fallen, and what is kept of pipelines."""

import time

import pytest

from pchwatch.model.state import CacheUse
from pchwatch_hub.rules import pipelines, totals
from pchwatch_hub.rules.pipelines import History, Pipeline
from tests.hub.samples import EDIT, build

WARM = [build(0), build(), build(95)]


def after(*builds, order=None):
    """Each has its place as its commit. They end in the given order."""
    now, pipeline, history = time.time(), Pipeline("p", "b"), History()
    for at in order or range(len(builds)):
        each = builds[at]._replace(commit=str(at), started_at=now - 1000 + at)
        pipeline, history = pipelines.with_build(pipeline, history, each, "", now)
    return pipeline, history


def on(branch, *builds):
    return [each._replace(branch=branch) for each in builds]


@pytest.mark.parametrize(
    ("later", "commit", "is_lasting"),
    [
        ([build(80)] * 5, None, False),
        ([build(10, EDIT)], None, False),
        ([build(10, EDIT), build(), build(10, EDIT)], None, False),
        ([build(10)], "3", False),
        ([build(), *[build(10)] * 3], "4", True),
        ([build(10, EDIT)] * 9, "3", False),
        ([build(10, EDIT)] * 10, "3", True),
        ([build(10, EDIT), build(10), build(10)], "3", True),
        ([build(10), build(10), build(), build(10)], "3", True),
        ([*[build(10)] * 3, build(), build()], None, False),
        ([build(0, compiles=3)] * 20, None, False),
        ([build(0, compiles=0)] * 20, None, False),
        (on("try", *[build(10)] * 20), None, False),
        ([build(10), *on("try", build(), build()), build(10), build(10)], "3", True),
    ],
)
def test_a_fall_is_marked_at_its_commit_and_warns_only_if_it_lasts(later, commit, is_lasting):
    fall = after(*WARM, *later)[0].fall
    assert (fall and fall.commit, bool(fall and fall.is_lasting)) == (commit, is_lasting)


def test_a_pipeline_that_never_hit_has_not_fallen():
    assert after(*[build(0)] * 20)[0].fall is None


def test_without_a_trunk_one_branch_alone_does_not_warn():
    warm, low = on("a", *WARM), [build(10)] * 3
    assert not after(*warm, *on("b", *low))[0].fall.is_lasting
    assert after(*warm, *on("b", *low), *on("c", build(10)))[0].fall.is_lasting


def test_the_first_low_commit_is_marked_in_whichever_order_the_builds_end():
    builds = [*WARM, build(), build(10), build(10)]
    assert after(*builds, order=[0, 1, 2, 5, 4, 3])[0].fall.commit == "4"


def test_a_fall_that_has_ended_is_remembered():
    _, history = after(*WARM, build(10), build(10), build(), build())
    assert [(each.commit, each.builds) for each in history.trend.ended] == [("3", 2)]


def test_throw_away_names_push_out_no_nightly_one():
    now, counted = time.time(), {}
    known = {str(n): Pipeline("p", str(n), now - n, 1) for n in range(pipelines.MAX_PIPELINES)}
    known |= {"nightly": Pipeline("p", "n", now - 86400, 9), "old": Pipeline("p", "o", 0, 9)}
    assert pipelines.to_forget(known, (), now, 30 * 86400) == ["old", "999"]
    for at, name in enumerate(["nightly", "nightly", *known]):
        counted = totals.with_build(counted, name, CacheUse(compiles={"hit": 1, name: 1}), at)
    assert len(counted) == totals.MAX_BUILDERS and counted["nightly"].use.compiles == {"hit": 3}
