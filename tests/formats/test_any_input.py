"""No input makes a parser raise a foreign error, or return more than the input holds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.targets import TARGETS, feed


@pytest.mark.parametrize("name", TARGETS)
def test_truncated_at_every_byte(name):
    parser, sample = TARGETS[name]
    parser(sample)  # whole, it is valid
    for length in range(len(sample) + 1):
        feed(name, sample[:length])


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=300, deadline=None, derandomize=True)
@given(edits=st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 4), st.binary(max_size=12))))
def test_damaged_anywhere(name, edits):
    data = bytearray(TARGETS[name][1])
    for position, length, replacement in edits:
        position %= len(data) + 1
        data[position : position + length] = replacement
    feed(name, bytes(data))
