"""Find the few lines of a log that are worth reading, without splitting it into lines.

Python spends a microsecond on each line that it touches. So the search runs in C, over whole
blocks, and only a line with a cue in it is decoded. What is seen of a line and its neighbours is
a window of fixed size around the cue, which bounds time and memory however long the line is.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pchwatch.triage.wordings import CUE_AT_COLON, CUES_WITHOUT_COLON

WINDOW_BYTES = 16 * 1024
_CUE_AT_COLON = re.compile(CUE_AT_COLON)
_OTHER_CUES = {cue: re.compile(re.escape(cue)) for cue in CUES_WITHOUT_COLON}
_LINE = re.compile(rb"[^\n]+")


class Line(NamedTuple):
    text: str
    buffer: bytes
    cue: int
    end: int

    def following(self) -> Iterator[str]:
        """The lines after this one, as far as the window goes. Empty ones are left out."""
        for match in _LINE.finditer(self.buffer, self.end, self.cue + WINDOW_BYTES):
            yield match[0].decode(errors="replace")

    def last_before(self, text: bytes) -> int:
        """Where `text` last stood before this line, within the window; else -1."""
        return self.buffer.rfind(text, max(0, self.cue - WINDOW_BYTES), self.cue)


class Stretch(NamedTuple):
    """A part of the log, from `start` up to `limit`, in a buffer with a window on both sides."""

    buffer: bytes
    start: int
    limit: int

    def lines_with_cues(self) -> Iterator[Line]:
        buffer, done = self.buffer, self.start
        patterns = [_CUE_AT_COLON, *(each for cue, each in _OTHER_CUES.items() if cue in buffer)]
        upcoming = dict.fromkeys(patterns, -1)
        while True:
            for pattern in (each for each, at in upcoming.items() if at < done):
                found = pattern.search(buffer, done)
                upcoming[pattern] = found.start() if found else len(buffer)
            if (cue := min(upcoming.values())) >= self.limit:
                return
            yield (line := self.line_at(cue))
            done = line.end

    def line_at(self, cue: int) -> Line:
        buffer, floor = self.buffer, max(0, cue - WINDOW_BYTES)
        start = max(floor, buffer.rfind(b"\n", floor, cue) + 1)
        if (end := buffer.find(b"\n", cue, cue + WINDOW_BYTES)) < 0:
            end = min(len(buffer), cue + WINDOW_BYTES)
        return Line(buffer[start:end].decode(errors="replace"), buffer, cue, end)


def scan(blocks: Iterable[bytes], read: Callable[[Stretch], int]) -> None:
    """`read` returns how far it has got, which may be past the stretch's limit."""
    buffer, done = b"", 0
    for block in blocks:
        buffer += block
        limit = len(buffer) - WINDOW_BYTES
        done = max(read(Stretch(buffer, done, limit)), limit) if done < limit else done
        dropped = max(0, limit - WINDOW_BYTES)
        buffer, done = buffer[dropped:], done - dropped
    read(Stretch(buffer, done, len(buffer)))
