"""Find the few lines of a log that are worth reading, without splitting it into lines.

Python spends a microsecond on each line that it touches. So the search runs in C, over whole
blocks, and only a line with a cue in it is decoded. What is seen of a line and its neighbours is
a window of fixed size around the cue, which bounds time and memory however long the line is.
"""

import re
from collections.abc import Iterable, Iterator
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


def lines_with_cues(blocks: Iterable[bytes]) -> Iterator[Line]:
    buffer, done = b"", 0
    for block in blocks:
        buffer += block
        limit = len(buffer) - WINDOW_BYTES
        for line in _search(buffer, done, limit):
            yield line
            done = line.end
        done = max(done, limit)
        dropped = max(0, limit - WINDOW_BYTES)
        buffer, done = buffer[dropped:], done - dropped
    yield from _search(buffer, done, len(buffer))


def _search(buffer: bytes, done: int, limit: int) -> Iterator[Line]:
    """The lines whose first cue lies from `done` up to `limit`."""
    if done >= limit:
        return
    patterns = [_CUE_AT_COLON, *(each for cue, each in _OTHER_CUES.items() if cue in buffer)]
    cues = sorted(match.start() for each in patterns for match in each.finditer(buffer, done))
    for cue in cues:
        if done <= cue < limit:
            floor = max(0, cue - WINDOW_BYTES)
            start = max(floor, buffer.rfind(b"\n", floor, cue) + 1)
            done = buffer.find(b"\n", cue, cue + WINDOW_BYTES)
            if done < 0:
                done = min(len(buffer), cue + WINDOW_BYTES)
            yield Line(buffer[start:done].decode(errors="replace"), buffer, cue, done)
