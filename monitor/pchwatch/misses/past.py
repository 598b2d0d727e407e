"""The earlier compiles that the ledger knows."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from pchwatch.ledger.ledger import Ledger
from pchwatch.model.misses import Entry, Given, Reason


class LedgerPast:
    """What the caches had been given before a build, leaving out what other builds stored since."""

    def __init__(
        self,
        ledger: Ledger,
        since: float,
        asked_at: Mapping[str, float],
        added_bytes: Callable[[], Counter[str]] = Counter,
    ) -> None:
        """`added_bytes` gives what this build has used beyond those, by cache."""
        self._added = cache(added_bytes)
        self._entries, self._asked_at = ledger.entries, asked_at
        self._named = cache(lambda name: ledger.entries.namesakes(name, since))
        self._used = cache(ledger.entries.used_bytes)
        self._tables: dict[int, Any] = {}

    def namesakes(self, entry: Entry) -> Sequence[Entry]:
        asked_at = self._asked_at.get(entry.output, float("inf"))
        found = self._named(os.path.basename(entry.source))
        return [each for each, stored_at in found if stored_at is None or stored_at < asked_at]

    def given(self, entry: Entry) -> Given | None:
        return self._entries.given(entry, self._tables)

    def why_made(self, content: str) -> Reason | None:
        return self._entries.why_made(content)

    def used_bytes(self, cache: str) -> int:
        return self._used().get(cache, 0) + self._added()[cache]
