"""Keep a log that is nothing but errors from taking minutes.

Reading a line in its context costs a hundred times what searching it does. So the reader has an
allowance, which any real log stays within, and what lies beyond it is counted by its words alone.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress, islice
from typing import NamedTuple

from pchwatch.triage import wordings
from pchwatch.triage.scanning import WINDOW_BYTES, Line, Stretch

# In characters read. A stale PCH that fails 5,000 sources takes about this much.
_FIRST_ALLOWANCE = 4_000_000
_ALLOWANCE_IN_A_FLOOD = 100_000
_BYTES_FOR_A_CHARACTER = 40
_COST_OF_A_LINE = 100
_FLOOD = 1_000  # errors, after which no more of them change whose fault it is
_MAX_COLONS = 32_000  # in a stretch: one byte in eight
_NEWS_READ = 5  # in each stretch
_MAX_NEWS_TRIED = 50

_MESSAGE = re.compile(r"rror(?: ?: ?| (?=[CL][NK\d]))([^\n]{0,400})[^\n]*")
_HINTS = ("PCH", "AST", "recompiled", "odule", ".gch", "CRC", "rror C", "rror LNK", "ccache: ")
_FAILURES = (b"FAIL", b": *** ", b"CMake Error", b"ERROR:", b"Segmentation fault", b" by signal")


class Effort:
    def __init__(self) -> None:
        self._left = _FIRST_ALLOWANCE

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def allow(self, size: int, errors_so_far: int) -> None:
        self._left += size // _BYTES_FOR_A_CHARACTER
        if errors_so_far > _FLOOD:
            self._left = min(self._left, _ALLOWANCE_IN_A_FLOOD)

    def spend(self, characters: int) -> None:
        self._left -= _COST_OF_A_LINE + characters


class Skimmed(NamedTuple):
    stretch: Stretch
    end: int
    errors: int
    unexplained_failures: int  # more commands failed than there are errors
    messages: Counter[str]  # of the errors, if any may be about a PCH

    def take(self, pattern: re.Pattern[str]) -> int:
        """Remove the messages that match, and count them."""
        matching = list(compress(self.messages, map(pattern.match, self.messages)))
        return sum(map(self.messages.pop, matching))

    def news(self) -> Iterator[tuple[Line, int]]:
        """A few lines that may be PCH failures, and how often each message came. The rare first."""
        words = " ".join(self.messages)
        hints = sorted((each for each in _HINTS[:6] if each in words), key=words.count)
        found = {next(m for m in reversed(self.messages) if hint in m) for hint in hints[:2]}
        last = islice(reversed(self.messages), _MAX_NEWS_TRIED)
        for message in islice(dict.fromkeys([*found, *filter(_may_be_news, last)]), _NEWS_READ):
            if (at := self.stretch.buffer.find(message.encode(), self.stretch.start)) >= 0:
                yield self.stretch.line_at(at), self.messages[message]


def is_dense(stretch: Stretch) -> bool:
    """Whether even the search for cues is too slow. It stops at each colon."""
    return stretch.buffer.count(b":", stretch.start, stretch.limit) > _MAX_COLONS


def skim(stretch: Stretch) -> Skimmed:
    buffer, start, limit = stretch
    end = buffer.find(b"\n", limit, limit + WINDOW_BYTES)
    part = buffer[start : limit if end < 0 else end]
    text = part.decode(errors="replace")
    messages = _MESSAGE.findall(text)
    failures = max(map(part.count, _FAILURES))
    is_hinted = any(each in text for each in _HINTS)
    return Skimmed(
        stretch,
        start + len(part),
        len(messages),
        max(0, failures - len(messages)),
        Counter(messages if is_hinted else ()),
    )


def message_of(line: str) -> str:
    found = _MESSAGE.search(line)
    return found[1] if found else line


def _may_be_news(message: str) -> bool:
    return wordings.ABOUT_A_PCH.search(message) is not None
