"""The fleet's metrics in Prometheus's text format.

prometheus-client builds and escapes every sample anew, and a scrape of 4,000 agents has 157,000.
With it such a scrape took over 3 s, and the hub failed its benchmark. So this keeps the lines of
each group of samples until what they were made from has changed.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

from pchwatch.protocol.metrics import (
    FAMILIES,
    SAMPLE_NAMES,
    Labels,
    Sample,
    WorkerView,
    family_of,
    groups_of,
)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Exposition:
    def __init__(self) -> None:
        self._written: dict[object, tuple[tuple[Any, ...], dict[str, str]]] = {}

    def text(self, views: Iterable[WorkerView]) -> str:
        lines = {name: [_heading(SAMPLE_NAMES[name], *about)] for name, about in FAMILIES.items()}
        before, self._written = self._written, {}
        for shared, samples_of, source in chain.from_iterable(map(groups_of, views)):
            known = before.get(key := (shared, samples_of))
            if known is None or known[0] != source:
                known = source, _lines_by_family(shared, samples_of(*source))
            self._written[key] = known
            for family, text in known[1].items():
                lines[family].append(text)
        return "".join(chain.from_iterable(lines.values()))


def _heading(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"


def _lines_by_family(shared: Labels, samples: Iterable[Sample]) -> dict[str, str]:
    start, found = _label_text(shared)[1:], dict[str, str]()
    for name, own, value in samples:
        labels = start + _label_text(own) if own else start
        family = family_of(name)
        found[family] = f"{found.get(family, '')}{SAMPLE_NAMES[name]}{{{labels}}} {value}\n"
    return found


@lru_cache(maxsize=20_000)
def _label_text(labels: Labels) -> str:
    """Each label behind a comma. `printable` has left no newline to escape."""
    escaped = ((name, text.replace("\\", "\\\\").replace('"', '\\"')) for name, text in labels)
    return "".join(f',{name}="{text}"' for name, text in escaped)
