import pytest

from tests.stress import chaos
from tests.support.tools import tool


@pytest.mark.parametrize("seed", [1, 2])
def test_kills_and_overlaps_break_no_build_and_lose_no_incident(seed):
    for name in ("clang++", "g++", "ccache", "cmake", "ninja", "make"):
        tool(name)
    counts, violations = chaos.play(seed, rounds=3)
    assert violations == []
    assert counts["kills"] and counts["run ended with 0"] >= 3
