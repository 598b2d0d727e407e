"""Which rows of a test's table `make test` runs. `make test-long` runs the others.

A test with several `parametrize` marks has a row for every combination, and most of those show
the same thing. Each value of each mark runs at least once. A mark that only varies a tool's
version or the generator takes turns among the rows that run anyway, and among the tests. Of
a test that is marked `alike`, whose rows all show one kind in other set-ups, one row runs.
"""

import zlib
from collections import Counter, defaultdict

_TAKE_TURNS = ("ccache", "generator")


def repeating(items):
    tests = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec") and not item.get_closest_marker("long"):
            tests[item.nodeid.partition("[")[0]].append(item)
    for name, rows in tests.items():
        first = zlib.crc32(name.encode()) % len(rows)
        chosen = [rows[first]] if rows[0].get_closest_marker("alike") else _covering(rows, first)
        yield from (row for row in rows if row not in chosen)


def _covering(rows, first):
    rows, chosen, seen = rows[first:] + rows[:first], [], Counter()
    values = {row: _values_of(row) for row in rows}
    needed = {e for row in rows for e in values[row] if not set(e[0]) <= set(_TAKE_TURNS)}
    while needed or not chosen:
        best = max(rows, key=lambda r: (len(values[r] & needed), -sum(seen[e] for e in values[r])))
        chosen.append(best)
        seen.update(values[best])
        needed -= values[best]
    return chosen


def _values_of(row):
    """For each mark and each fixture with parameters: its names, and which value this row has."""
    left, values = dict(row.callspec.params), set()
    for mark in row.iter_markers("parametrize"):
        names = tuple(mark.args[0].split(",") if isinstance(mark.args[0], str) else mark.args[0])
        values.add((names, repr([left.pop(name.strip()) for name in names])))
    return values | {((name,), repr(value)) for name, value in left.items()}
