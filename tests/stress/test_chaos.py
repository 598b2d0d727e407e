import pytest

from tests.stress import chaos
from tests.support.tools import long, tool


@pytest.mark.parametrize("seed", [long(1), 2])
def test_kills_and_overlaps_break_no_build_and_lose_no_incident(seed):
    for name in ("clang++", "g++", "ccache", "cmake", "ninja", "make"):
        tool(name)
    counts, violations = chaos.play(seed, rounds=3)
    assert violations == []
    assert counts["kills"] and counts["run ended with 0"] >= 3
