"""The log that ccache writes of its calls. Its wording is no API: see docs/formats.md.

    [2026-01-31T12:00:00.123456 4711 ] === CCACHE 4.7.5 STARTED ==========
    [2026-01-31T12:00:00.123470 4711 ] Config: (environment) depend_mode = true
    [2026-01-31T12:00:00.123500 4711 ] Command line: ccache g++ -c a.cpp

In debug mode each call writes a log of its own. Otherwise every process of a parallel build appends
to the one file, and their lines are told apart by the process id, which PID namespaces can repeat.
A process writes through a buffer of 4 kB, so another's lines can land inside its own.

A debug log is written as its call ends, under `debug_dir` and the output's whole path, and not at
all for a call with no output. A call that is handed over to the compiler has no last line. One that
fails by ccache's own error logs its lookups as results, and no outcome. 4.7 logs `max_size` in
bytes, although it reads a bare number as gigabytes. With `stats = false`, 4.14 logs no `Result:`
lines, and under `recache` it names the key only as it stores.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import lru_cache

from pchwatch.formats.ccache_variables import variables_for
from pchwatch.model.record import Compile, Result
from pchwatch.util.masking import masked_stores, without_credentials

Settings = Mapping[str, tuple[str, str]]  # name -> origin, value

_STAMP = rb"\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6} +\d{1,10} *\] "
_LINE_START = re.compile(rb"(?=" + _STAMP + rb")")
_NOTED = (
    *(b"Found __", b"Compiler option ", b"You have to specify ", b"Unsupported "),
    *(b"Precompiled header includes ", b"Not considering cached ", b"Did not find result key "),
    *(b"Disabling direct ", b"Error while finalizing stats: ", b"Unknown profiling option: "),
)
_WANTED = re.compile(
    rb"\n\[([^ \n]{26}) +(\d{1,10}) *\] (?!Config: \(default\) (?!cache_dir))"
    rb"(Config: |Result: |=== CCACHE |Command line: |Working directory: |Source file: "
    rb"|Object file: |Manifest key: |Result key: |Apparent working directory: "
    rb"|Configuration file: |System configuration file: |Stored |Succeeded getting cached "
    rb"|Added result key to manifest |Did not add result key to manifest |Retrieved "
    rb"|Running real compiler|Failed; falling back|Compiler gave exit status "
    rb"|Dependency file: |Detected use of precompiled header: |%s)([^\n]*)" % b"|".join(_NOTED)
)
_LOCAL = b" local storage ("
_SETTING = re.compile(r"^\((.*?)\) (\w+) = ?(.*)$", re.M)
_QUOTED_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"|((?:[^ \\]|\\.)+)', re.S)
_ESCAPE = re.compile(r"\\(.)", re.S)
_FIRST_TO_QUOTE, _FIRST_TO_ESCAPE = (4, 8), (4, 9)
_ENDINGS = (b"Succeeded getting cached ", b"Failed; falling back", b"Compiler gave exit status ")
_OF_A_LOOKUP = re.compile(rb"(?:local|remote)_storage_.*|(?:direct|preprocessed)_cache_miss")
# No replay is to get these.
_OF_THE_LOG = ("log_file", "debug", "debug_dir", "debug_level", "stats_log")
_MAX_LINE_BYTES = 8 << 20
_MAX_TORN = 256
_MAX_RUNNING = 2000  # a call that was killed never ends
_LONGEST_CALL_SECONDS = 2 * 3600
_MAY_STILL_WRITE = 300  # of the calls that have logged a result, the latest
_NEWLINE = "\0"  # stands for one inside a line


class Call:
    """What one process logged. A fact that it did not log is empty."""

    def __init__(self, version: str, at: bytes) -> None:
        self.version = version
        self.facts: dict[bytes, bytes] = {}
        self.setting_lines: list[bytes] = []
        self.results: list[bytes] = []
        self.notes: dict[bytes, bytes] = {}  # the first of each kind
        self.files: dict[bytes, bytes] = {}  # of the local store, by key
        self.first = self.last = at
        self.is_mixed = False  # some of its lines may be those of another call with its id

    def fact(self, name: bytes) -> str:
        found = self.facts.get(name + b": ")
        return os.fsdecode(found).replace(_NEWLINE, "\n") if found else ""

    @property
    def manifest_key(self) -> str:
        """A newer ccache that skips the lookup names the key only as it stores."""
        lines = (b"Added result key to manifest ", b"Did not add result key to manifest ")
        stored = next((self.facts[each] for each in lines if each in self.facts), b"")
        return self.fact(b"Manifest key") or os.fsdecode(stored)

    @property
    def was_served(self) -> bool:
        return b"Succeeded getting cached " in self.facts

    @property
    def stored_something(self) -> bool:
        return b"Stored " in self.facts

    @property
    def has_outcome(self) -> bool:
        """False of a log that is cut short. With `stats = false` there may be no results."""
        has_ended = bool(self.results) or any(each in self.facts for each in _ENDINGS)
        return has_ended or (b"Running real compiler" in self.facts and self.stored_something)

    @property
    def has_crashed(self) -> bool:
        """It has counted its lookups, and then neither a result nor a reason for having none."""
        has_ended = any(each in self.facts for each in _ENDINGS)
        return (
            bool(self.results) and not has_ended and all(map(_OF_A_LOOKUP.fullmatch, self.results))
        )

    def times(self) -> tuple[float, float]:
        """When it began, by the local clock, and how long it took."""
        try:
            first = datetime.fromisoformat(self.first.decode()).timestamp()
            last = datetime.fromisoformat(self.last.decode()).timestamp()
        except (ValueError, OverflowError, OSError):
            return 0.0, 0.0
        return first, round(max(last - first, 0.0), 6)  # the clock may have been set back

    def words(self) -> tuple[list[str], bool]:
        """The command, and whether this version of ccache shows where each word ends."""
        line = self.fact(b"Command line")
        if version_of(self.version) < _FIRST_TO_QUOTE:
            return line.split(" "), False
        if "\\" not in line and '"' not in line:
            return line.split(" "), True
        if version_of(self.version) < _FIRST_TO_ESCAPE:
            return _barely_quoted_words(line)
        words = _QUOTED_WORD.findall(line)
        return [_ESCAPE.sub(r"\1", quoted or bare) for quoted, bare in words], True


class Reader:
    """Takes the log in pieces of any size, so that it can follow one that is being written."""

    def __init__(self) -> None:
        self._rest = b""
        self._torn: list[bytes] = []
        self._running: dict[bytes, Call] = {}
        self._overlapped: dict[bytes, float] = {}  # ids that two calls had at once, and when

    def feed(self, data: bytes) -> Iterator[Call]:
        """The calls that have ended. The last few may come only from `flush`."""
        text, newline, self._rest = (self._rest + data).rpartition(b"\n")
        self._rest = self._rest[-_MAX_LINE_BYTES:]
        if not newline:
            return
        text = b"\n" + text
        if self._torn or not text.count(b"\n") == text.count(b"\n[20") == text.count(b"[20"):
            text = self._mended(text)
        running = self._running
        for at, pid, name, value in _WANTED.findall(text):
            if name == b"=== CCACHE ":
                ended = running.pop(pid, None)
                if b" STARTED" in value:
                    running[pid] = Call(os.fsdecode(value.partition(b" ")[0]), at)
                    self._note_overlap(pid, ended)
                if ended:
                    yield ended
            elif call := running.get(pid):
                if name == b"Config: ":
                    call.setting_lines.append(value)
                elif name == b"Result: ":
                    call.results.append(value)
                    call.last, running[pid] = at, running.pop(pid)  # to the end of the order
                elif name in _NOTED:
                    call.notes.setdefault(name, name + value)
                else:
                    call.is_mixed |= bool(call.results)  # a call logs its results last
                    call.facts[name], call.last = value, at
                    if name in (b"Stored ", b"Retrieved ") and _LOCAL in value:
                        call.files[value.partition(b" ")[0]] = value.partition(_LOCAL)[2][:-1]
        # Old versions log no end. A call that has its results, and many others after it, is over.
        over = [pid for pid, call in running.items() if call.results][:-_MAY_STILL_WRITE]
        yield from map(running.pop, over)
        if len(running) > _MAX_RUNNING:
            yield from map(running.pop, list(running)[: len(running) // 2])

    def flush(self) -> Iterator[Call]:
        """The calls that have logged a result."""
        for pid in [pid for pid, call in self._running.items() if call.results]:
            yield self._running.pop(pid)

    def unfinished(self) -> list[Call]:
        return list(self._running.values())

    def _note_overlap(self, pid: bytes, earlier: Call | None) -> None:
        """Any number of calls may then be at work under that id, until it has rested for long."""
        is_open = earlier is not None and not earlier.results
        if is_open or pid in self._overlapped:
            call = self._running[pid]
            last = earlier.times()[0] if earlier and is_open else self._overlapped[pid]
            self._overlapped.pop(pid, None)
            if abs((now := call.times()[0]) - last) < _LONGEST_CALL_SECONDS:
                self._overlapped[pid], call.is_mixed = now, True
            if earlier and is_open:
                earlier.is_mixed = True

    def _mended(self, text: bytes) -> bytes:
        lines: list[bytes] = []
        for line in text.split(b"\n")[1:]:
            rest, *starts = _LINE_START.split(line)
            if (rest or not starts) and self._torn:
                starts.insert(0, self._torn.pop(0) + rest)
            elif rest and starts:  # torn inside its stamp
                starts.insert(0, rest)
            elif not starts and lines:
                lines[-1] = (lines[-1] + _NEWLINE.encode() + rest)[:_MAX_LINE_BYTES]
            self._torn = [*self._torn, *starts[:-1]][-_MAX_TORN:]
            lines += starts[-1:]
        return b"\n" + b"\n".join(lines)


def sole_call(log: bytes) -> Call | None:
    """Of a log that one call has written. None unless it is whole."""
    reader = Reader()
    calls = [*reader.feed(log), *reader.unfinished()]
    return calls[0] if len(calls) == 1 and calls[0].has_outcome and log.endswith(b"\n") else None


def settings_in(text: str) -> dict[str, tuple[str, str]]:
    """The origin and value of each setting, as the log and `--show-config` print them."""
    return {key: (origin, value) for origin, key, value in _SETTING.findall(text)}


def retrieved_from(log: bytes, key: str) -> str | None:
    """The local file in which one call found this key's entry."""
    line = rb"\] Retrieved %s from local storage \((.+)\)\n" % re.escape(key.encode())
    found = re.search(line, log)
    return os.fsdecode(found[1]) if found else None


@lru_cache(maxsize=8)
def version_of(text: str) -> tuple[int, ...]:
    """A build from git has no number, and is taken for new."""
    found = re.search(r"\b(\d{1,4})\.(\d{1,4})\b", text)
    return tuple(map(int, found.groups())) if found else (999,)


def compile_of(call: Call) -> Compile:
    """With no credential left in it."""
    words, is_exact = call.words()
    if "://" in (line := call.fact(b"Command line")) or "_storage=" in line:
        words = list(map(without_credentials, words))
    settings, variables = _logged_settings(b"\n".join(call.setting_lines))
    if not call.fact(b"System configuration file"):  # which is how CCACHE_CONFIGPATH shows
        variables = {**variables, "CCACHE_CONFIGPATH": call.fact(b"Configuration file")}
    cwd = call.fact(b"Working directory")
    events = [each.decode(errors="replace") for each in call.results]
    keys = (call.manifest_key, call.fact(b"Result key"))
    return Compile(
        "ccache",
        call.version,
        *call.times(),
        cwd,
        words,
        is_exact,
        call.fact(b"Source file"),
        call.fact(b"Object file"),
        _result_of(call, events),
        events,
        *keys,
        settings,
        {**variables, "PWD": call.fact(b"Apparent working directory") or cwd},
        call.fact(b"Dependency file"),
        call.fact(b"Detected use of precompiled header"),
        list(map(os.fsdecode, call.notes.values())),
        [os.fsdecode(call.files[each]) for each in map(os.fsencode, keys) if each in call.files],
        has_crashed=call.has_crashed,
    )


@lru_cache(maxsize=64)  # the compiles of a build share a few
def _logged_settings(lines: bytes) -> tuple[Settings, Mapping[str, str]]:
    settings = {
        key: (origin, masked_stores(value) if key == "remote_storage" else value)
        for key, (origin, value) in settings_in(os.fsdecode(lines)).items()
        if key not in _OF_THE_LOG
    }
    origin, size = settings.get("max_size", ("", ""))
    if re.fullmatch(r"[1-9]\d{0,6}", size):  # bytes to 4.7 as it writes, and gigabytes as it reads
        settings["max_size"] = origin, f"{int(size) / 1000:g}k"
    variables = {
        name: text
        for key, (origin, value) in settings.items()
        for name, text in variables_for(key, value).items()
        if origin == "environment" and text is not None
    }
    return settings, variables


def _result_of(call: Call, events: Collection[str]) -> Result:
    """With `stats = false`, newer versions log no events."""
    if call.was_served:
        return "hit"
    if call.has_crashed:
        return "failed"
    if call.stored_something or "cache_miss" in events:
        return "miss"
    return (
        "failed" if "compile_failed" in events or "preprocessor_error" in events else "uncacheable"
    )


def _barely_quoted_words(line: str) -> tuple[list[str], bool]:
    """4.8 puts a word with a space in quotes, and escapes nothing.

    A quote before a space may then end the word or be part of it. It is taken for the end where
    the quotes inside pair up, and only a line with no such choice is exact.
    """
    words: list[str] = []
    is_exact, pieces = True, iter(line.split(" "))
    for word in pieces:
        if word == '""':
            word = ""
        elif word.startswith('"') and not (word.endswith('"') and word.count('"') % 2 == 0):
            for piece in pieces:
                word += f" {piece}"
                if word.endswith('"') and word.count('"') % 2 == 0:
                    word = word[1:-1]
                    break
                is_exact = is_exact and not word.endswith('"')
            else:
                return line.split(" "), False
        words.append(word)
    return words, is_exact
