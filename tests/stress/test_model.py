import pytest

from tests.stress import ci_model, object_model, runner_model
from tests.stress.model import run_history
from tests.support.tools import long, tool


# The last two serve a .gch with other declarations and the same macros.
@pytest.mark.parametrize("seed", [long(0), long(1), long(2), long(3), 257, 432])
@pytest.mark.alike
def test_no_verdict_contradicts_the_truth(seed):
    for name in ("clang++", "g++", "ccache", "cmake", "ninja", "make"):
        tool(name)
    observations = run_history(seed)
    assert [each for each in observations if each.violation] == []
    assert all(each.pages for each in observations if each.result != "right")


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, long(1), 2, long(3), long(4), long(5)])
def test_no_wrong_program_passes_run_and_no_repair_makes_one(seed):
    events = ci_model.run_history(seed)
    assert events and [each for each in events if each.violation] == []


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, long(1)])
def test_an_audit_finds_each_wrong_object_and_accuses_no_right_one(seed):
    steps = object_model.run_history(seed)
    assert any(each.wrong for each in steps) and [each for each in steps if each.violation] == []


@pytest.mark.parametrize(
    ("seed", "cache"),
    [(8, "ccache"), (0, "sccache"), *(long(seed, "ccache") for seed in (46, 62, 63, 136))],
)
def test_plain_run_passes_no_wrong_program_on_runners_that_keep_only_the_cache(seed, cache):
    jobs = runner_model.run_history(seed, cache)
    assert any(each.was_healed for each in jobs) and [e for e in jobs if e.violation] == []
