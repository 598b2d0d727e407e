"""The debug log of sccache's server, as the requests that it has served.

    [2026-01-02T03:04:05.678Z DEBUG sccache::compiler::compiler] [a.o]: Hash key: 6ff26f...

A line names its request only by the last part of the output, and gives no directory. Where requests
of one name overlap, the times tell which line is whose. That can go wrong, so `has_hit_since` also
answers for all of a name at once.
"""

import os
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

FILTER = "sccache::server=debug,sccache::compiler=debug,sccache::cache=warn"
Stage = Literal["hashing", "hashed", "looking", "compiling", "storing", "over"]
Outcome = Literal["", "hit", "miss", "failed", "refused", "no compile"]

_RECORD = re.compile(r"(?m)^\[(\d{4}-[\d:.T-]{14,24}Z) \w+ +sccache[\w:]*\] ")
_NAMED = re.compile(
    r'(?s)\["?(.*?)"?\]:? ((?:get_cached|generate_hash|Hash|Cache|Comp|fatal|pre).*)'
)
_REFUSED = re.compile(r"parse_arguments: (?:CannotCache\((.*?)(?:, .*)?\)|NotCompilation): (\[.*)")
_SECONDS = re.compile(r"(\d{1,9}\.\d{1,9}) s\b")
_KEY = re.compile(r"[0-9a-f]{64}")
_ESCAPE = re.compile(rb"\\(?:u\{([0-9a-f]{1,5})\}|x([0-9A-Fa-f]{2})|(.))")
_ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"0": b"\0"}
_NOT_WRITABLE = "storage write check failed: "
_MAX_LINE_BYTES = 4 << 20
_MAX_WORDS_OF_AN_ERROR = 2000
_MAX_PRINTED = 20_000
_MAX_REQUESTS = 10_000


@dataclass(eq=False)
class Request:
    arguments: tuple[str, ...]  # the compiler's
    number: int  # of its first record
    at: float  # the time of its last
    name: str = ""
    stage: Stage = "hashing"
    outcome: Outcome = ""
    key: str = ""
    why: str = ""  # it was refused, or the server itself failed it
    may_be_direct: bool = False  # its key may come from an earlier run of the preprocessor
    has_line_markers: bool = False  # the preprocessor has just run, and the key covers those
    is_mixed: bool = False  # some of its lines may be another request's
    is_forced: bool = False  # it was told not to look anything up
    is_stored: bool = False
    has_timed_out: bool = False
    read_seconds: float = 0.0
    write_seconds: float = 0.0
    read_error: str = ""
    write_error: str = ""


class Reader:
    """Takes the log in pieces of any size."""

    def __init__(self) -> None:
        self.number = 0  # of the records so far
        self.has_started = False
        self.printed = ""  # as it started
        self._rest = b""
        self._requests: list[Request] = []  # that nobody has taken
        self._last_hits: dict[str, int] = {}  # by name
        self._preprocessed: dict[str, int] = {}  # by key, until its request has logged that
        self._last_gap = -1

    @property
    def write_check(self) -> str:
        """Why the server took its store for read-only when it started."""
        return self.printed.partition(_NOT_WRITABLE)[2]

    def feed(self, data: bytes) -> None:
        lines, _, rest = (self._rest + data).rpartition(b"\n")
        self._rest = rest if len(rest) < _MAX_LINE_BYTES else b""
        before, *parts = _RECORD.split(os.fsdecode(lines))
        self._note_plain_text(before)
        for stamp, text in zip(parts[::2], parts[1::2], strict=True):
            self.number += 1
            self._take(_time_of(stamp), text.removesuffix("\n"))
            self._note_plain_text(text.partition("\n")[2])
        del self._requests[:-_MAX_REQUESTS]

    def note_gap(self) -> None:
        """Some lines may have been lost."""
        self.number += 1
        self._last_gap = self.number

    def take(self, arguments: tuple[str, ...], since: int) -> Request | None:
        """Of a call that is over, and began after the record of that number.

        It has no outcome if its compiler has failed, which the log tells under no name.
        """
        later = [each for each in self._requests if each.number > since]
        own = [each for each in later if each.arguments == arguments]
        names = {each.name for each in own if each.is_mixed}
        found = [*own, *(each for each in later if each.name in names)]
        chosen = next((each for each in found if each.stage == "over"), None)
        chosen = chosen or next((each for each in found if each.outcome), own[0] if own else None)
        if chosen and own:
            own[0].arguments = own[0].arguments if chosen in own else chosen.arguments
            self._requests.remove(chosen)
        return chosen

    def has_hit_since(self, name: str, since: int) -> bool:
        """Whether any request of that name may have."""
        return max(self._last_hits.get(name, -1), self._last_gap) > since

    def forget_before(self, number: int) -> None:
        """Other builds use the server too, and nobody takes their requests."""
        self._requests = [each for each in self._requests if each.number > number]
        self._last_hits = {name: at for name, at in self._last_hits.items() if at > number}

    def _note_plain_text(self, text: str) -> None:
        """Before it has started, a server also prints outside its log, a few words at a time."""
        if text.strip() and not self.has_started:
            self.printed = f"{self.printed} {text}"[-_MAX_PRINTED:]

    def _take(self, at: float, text: str) -> None:
        if text.startswith("["):
            if named := _NAMED.fullmatch(text):
                self._take_named(at, named[1], named[2])
        elif refused := _REFUSED.match(text):
            request = Request(arguments_in(refused[2]), self.number, at, stage="over")
            request.outcome, request.why = (
                ("refused", refused[1]) if refused[1] else ("no compile", "")
            )
            self._requests.append(request)
        elif text.startswith("Preprocessor cache hit"):
            for each in self._in_stage("hashing"):
                each.may_be_direct = True
        elif text.startswith("Added result key"):
            self._note_preprocessed(text)
        elif text.startswith("Got unexpected error"):
            for each in self._about_the_key_in(text, "looking"):
                each.read_error = text[:_MAX_WORDS_OF_AN_ERROR]
        elif text.startswith("Error executing cache write"):
            for each in self._about_the_key_in(text, "storing"):
                each.write_error, each.write_seconds = text[:_MAX_WORDS_OF_AN_ERROR], at - each.at
                each.stage, each.at = "over", at
        elif text.startswith("server started"):
            self.has_started = True

    def _take_named(self, at: float, name: str, text: str) -> None:
        timed = _SECONDS.search(text[-80:])
        seconds = float(timed[1]) if timed else 0.0

        def moved(stage: Stage, to: Stage) -> Request:
            """The one that began that stage when the line says. A line of no request is lost."""
            found = [each for each in self._in_stage(stage) if each.name == name]
            for each in found:
                each.is_mixed |= len(found) > 1
            chosen = min(found, key=lambda e: abs(e.at + seconds - at), default=Request((), 0, at))
            chosen.stage, chosen.at = to, at
            return chosen

        if text.startswith("get_cached_or_compile: "):
            self._requests.append(Request(arguments_in(text), self.number, at, name))
        elif text.startswith("generate_hash_key took"):
            moved("hashing", "hashed")
        elif text.startswith("Hash key: "):
            request = moved("hashed", "looking")
            request.key = found[0] if (found := _KEY.search(text)) else ""
            request.has_line_markers = self._preprocessed.pop(request.key, -1) > request.number
        elif text.startswith("Cache hit"):
            self._last_hits[name] = self.number
            request = moved("looking", "over")
            request.outcome, request.read_seconds = "hit", seconds
        elif text.startswith(("Cache miss", "Cache re", "Cache none", "Cache timed out")):
            request = moved("looking", "compiling")
            request.read_seconds = seconds
            request.is_forced = text.startswith(("Cache recache", "Cache none"))
            request.has_timed_out = text.startswith("Cache timed out")
            if text.startswith("Cache read error"):
                request.read_error = text[:_MAX_WORDS_OF_AN_ERROR]
        elif text.startswith("Compiled in"):
            self._note_damaged(name)
            request = moved("compiling", "storing" if text.endswith("storing in cache") else "over")
            request.outcome = "failed" if "but failed" in text else "miss"
        elif text.startswith("Cache write finished"):
            request = moved("storing", "over")
            request.is_stored, request.write_seconds = True, seconds
        elif text.startswith(("fatal error", "preprocessor failed")):
            self._note_failure(name, text)

    def _note_failure(self, name: str, text: str) -> None:
        open_ones = (e for e in reversed(self._requests) if e.name == name and e.stage != "over")
        if request := next(open_ones, None):
            request.outcome = "failed"
            request.why = text.partition("fatal error: ")[2][:_MAX_WORDS_OF_AN_ERROR]

    def _note_damaged(self, name: str) -> None:
        """An entry that cannot be unpacked is logged as a hit, and then compiled."""
        if not any(each.name == name for each in self._in_stage("compiling")):
            for each in [e for e in self._requests if e.name == name and e.outcome == "hit"][-1:]:
                each.stage, each.read_error = "compiling", "the entry is damaged"

    def _note_preprocessed(self, text: str) -> None:
        if key := _KEY.search(text):
            self._preprocessed[key[0]] = self.number

    def _in_stage(self, stage: Stage) -> list[Request]:
        return [each for each in self._requests if each.stage == stage]

    def _about_the_key_in(self, error: str, stage: Stage) -> list[Request]:
        """The error of a remote store has the key. That of a disk follows its request at once."""
        waiting = self._in_stage(stage)
        named = [each for each in waiting if each.key and each.key in error]
        return named[:1] if _KEY.search(error) else waiting[:1]


def arguments_in(text: str) -> tuple[str, ...]:
    """A list of strings, as Rust prints it for debugging."""
    quoted = re.findall(r'"((?:[^"\\]++|\\.)*+)"', text)
    return tuple(_unescaped(each) if "\\" in each else each for each in quoted)


def _unescaped(word: str) -> str:
    def plain(found: re.Match[bytes]) -> bytes:
        if found[1]:
            return chr(int(found[1], 16)).encode(errors="replace")
        return bytes([int(found[2], 16)]) if found[2] else _ESCAPED.get(found[3], found[3])

    return os.fsdecode(_ESCAPE.sub(plain, os.fsencode(word)))


def _time_of(stamp: str) -> float:
    try:
        return datetime.fromisoformat(stamp).timestamp()
    except ValueError:
        return 0.0
