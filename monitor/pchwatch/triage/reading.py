"""Read a log's lines as PCH failures, other errors, or neither."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from pchwatch.triage import wordings
from pchwatch.triage.decoding import clean_blocks
from pchwatch.triage.report import MAX_EXAMPLES, MAX_FINDINGS, Finding, Report, merged
from pchwatch.triage.scanning import Line, Stretch, scan
from pchwatch.triage.skimming import Effort, is_dense, message_of, skim
from pchwatch.triage.unwrapping import joinings, without_prefix
from pchwatch.util.masking import masked_message, masked_text, masked_value

_ORIGIN_BYTES = 64 * 1024
_MAX_WRAPPED_LINES = 12
_MAX_INCLUDE_DEPTH = 40
_MAX_MESSAGE = 3000  # the table's patterns backtrack, so what they see must be short
_MAX_EXAMPLE = 300
_MAX_REASONS = 5
_BY_ITS_CONTEXT, _OF_A_CACHE = -1, -2  # in place of a row of the table


def triage(chunks: Iterable[bytes]) -> Report:
    """Read one log, plain or gzip, in constant memory. Raises FormatError if empty or binary."""
    blocks = clean_blocks(chunks)
    head = next(blocks)
    reader = _Reader()
    scan(chain([head], blocks), reader.read_stretch)
    lines = head[:_ORIGIN_BYTES].decode(errors="replace").split("\n")
    origin = "\n".join(" ".join(line.split()) for line in lines if line.strip())
    return reader.finish()._replace(
        builder=_name(wordings.BUILDER, origin), worker=_name(wordings.WORKER, origin)
    )


class _Tally:
    """Counts findings by wording, because one refusal often prints two errors."""

    def __init__(self) -> None:
        self._counts: dict[Finding, Counter[int]] = {}
        self.omitted = 0

    def __bool__(self) -> bool:
        return bool(self._counts)

    def __contains__(self, finding: Finding) -> bool:
        return finding in self._counts

    @property
    def is_full(self) -> bool:
        return len(self._counts) >= MAX_FINDINGS

    def add(self, finding: Finding, wording: int, count: int = 1) -> None:
        if finding in self._counts or not self.is_full:
            self._counts.setdefault(finding, Counter())[wording] += count
        else:
            self.omit(finding.kind, wording, count)

    def omit(self, kind: wordings.Kind, wording: int, count: int) -> None:
        """Its kind still counts towards whose fault it is."""
        self.omitted += count
        self._counts.setdefault(Finding(kind), Counter())[wording] += count

    def findings(self) -> tuple[Finding, ...]:
        return merged(
            replace(finding, count=max(counts.values())) for finding, counts in self._counts.items()
        )


class _Reader:
    """A command that failed without any error that we can see is an error too.

    Ninja names the failed command before its output and make after it, hence two accounts.
    """

    def __init__(self) -> None:
        self._errors = _Tally()
        self._warnings = _Tally()
        self._other_errors = 0
        self._examples: list[str] = []
        self._unexplained_ninja_failure: str | None = None
        self._errors_unclaimed_by_make = 0
        self._in_lit_output = False
        self._effort = Effort()
        self._lines_skimmed = 0
        self._known: dict[str, tuple[Finding, int]] = {}  # errors, by their message
        self._last_row: int | None = None

    def read_stretch(self, stretch: Stretch) -> int:
        self._effort.allow(stretch.limit - stretch.start, self._other_errors + self._errors.omitted)
        if is_dense(stretch):
            return self._skim(stretch)
        done = stretch.start
        for line in stretch.lines_with_cues():
            if self._effort.is_spent:
                return self._skim(stretch._replace(start=done))
            self._read(line)
            done = line.end
        return done

    def _skim(self, stretch: Stretch) -> int:
        """Count a flood of errors by their words alone. Those that may be news are read."""
        skimmed = skim(stretch)
        self._lines_skimmed += skimmed.errors
        left = skimmed.errors
        for message in skimmed.messages.keys() & self._known.keys():
            count = skimmed.messages.pop(message)
            self._errors.add(*self._known[message], count)
            left -= count
        if self._errors.is_full and (row := self._last_row) is not None:
            count = skimmed.take(wordings.WORDINGS[row].pattern)
            if count:
                self._errors.omit(wordings.WORDINGS[row].kind, row, count)
            left -= count
        for line, count in skimmed.news():
            self._read(line)
            if known := self._known.get(message_of(line.text)):
                self._errors.add(*known, count - 1)
            left -= count if known else 1
        self._other_errors += left + skimmed.unexplained_failures
        self._unexplained_ninja_failure = None
        return skimmed.end

    def _read(self, line: Line) -> None:
        self._effort.spend(len(line.text))
        text = _plain(line.text)
        if diagnostic := wordings.DIAGNOSTIC.search(text):
            if not _is_quoted(text[: diagnostic.start()]):
                self._read_diagnostic(line, diagnostic)
        elif failure := wordings.NINJA_FAILURE.search(text):
            if not _is_quoted(text[: failure.start()]):
                self._settle_ninja_failure()
                self._unexplained_ninja_failure = text
                self._in_lit_output = False
        elif failure := wordings.MAKE_FAILURE.search(text):
            self._read_make_failure(text, failure[1][:_MAX_MESSAGE])
        elif failure := wordings.OTHER_FAILURE.search(text):
            if not _is_quoted(text[: failure.start()]):
                self._count_other(text)
        elif wordings.LIT_OUTPUT_BEGINS.search(text):
            self._in_lit_output = True
        elif wordings.LIT_OUTPUT_ENDS.search(text):
            self._in_lit_output = False

    def finish(self) -> Report:
        self._settle_ninja_failure()
        return Report(
            findings=self._errors.findings(),
            warnings=self._warnings.findings(),
            other_errors=self._other_errors,
            other_error_examples=tuple(self._examples),
            findings_omitted=self._errors.omitted,
            lines_skimmed=self._lines_skimmed,
        )

    def _read_diagnostic(self, line: Line, diagnostic: re.Match[str]) -> None:
        is_error = _is_error(diagnostic)
        if self._errors and wordings.AFTER_A_FAILED_IMPORT.match(
            diagnostic.string, diagnostic.end()
        ):
            return
        if _explains_a_cache_error(line, diagnostic):
            return
        recognised = None if self._in_lit_output else _recognise(line, diagnostic, self._effort)
        if not recognised and not self._in_lit_output:
            recognised = self._included_twice(line, diagnostic.string)
        if recognised and not _in_gtest_output(line):
            (self._errors if is_error else self._warnings).add(*recognised)
            if is_error and recognised[1] != _BY_ITS_CONTEXT:
                self._last_row = self._last_row if recognised[1] == _OF_A_CACHE else recognised[1]
                if recognised[0] in self._errors and len(self._known) < 2 * MAX_FINDINGS:
                    self._known[message_of(line.text)] = recognised
        elif is_error:
            self._count_other(diagnostic.string)
        if is_error:
            self._unexplained_ninja_failure = None
            self._errors_unclaimed_by_make += 1

    def _included_twice(self, line: Line, text: str) -> tuple[Finding, int] | None:
        if "redecl" not in text and "definition" not in text and "conflict" not in text:
            return None
        if not (error := wordings.REDEFINITION.search(text[:_MAX_MESSAGE])):
            return None
        finding = Finding("included-twice", input=error["input"])
        # GCC says how it reached a header only for the first error in it.
        is_same = _clashes_with_itself(line, error["place"], finding in self._errors, self._effort)
        return (finding, _BY_ITS_CONTEXT) if is_same else None

    def _read_make_failure(self, text: str, what: str) -> None:
        if wordings.MAKE_PASSING_IT_ON.match(what) and (self._other_errors or self._errors):
            return
        if what.startswith("[") and self._errors_unclaimed_by_make:
            self._errors_unclaimed_by_make -= 1
        else:
            self._count_other(text)

    def _settle_ninja_failure(self) -> None:
        if self._unexplained_ninja_failure is not None:
            self._count_other(self._unexplained_ninja_failure)
            self._unexplained_ninja_failure = None

    def _count_other(self, text: str) -> None:
        self._other_errors += 1
        if len(self._examples) < MAX_EXAMPLES:
            self._examples.append(masked_text(text.strip()[:_MAX_MESSAGE])[:_MAX_EXAMPLE])


def _plain(text: str) -> str:
    return (wordings.COLOUR_REMAINS.sub("", text) if "[" in text else text).replace("\xa0", " ")


def _is_quoted(prefix: str) -> bool:
    return prefix.count('"') % 2 == 1 or wordings.QUOTED.search(prefix) is not None


def _is_error(diagnostic: re.Match[str]) -> bool:
    if word := diagnostic["word"] or diagnostic["coded"]:
        return word == "error"
    return not diagnostic["code"] or bool(wordings.MSVC_ERROR_CODE.match(diagnostic["code"]))


def _in_gtest_output(line: Line) -> bool:
    began = line.last_before(wordings.GTEST_BEGINS)
    return began >= 0 and all(line.last_before(end) < began for end in wordings.GTEST_ENDS)


class _Match(NamedTuple):
    row: int
    fields: Mapping[str, str]
    length: int


def _recognise(line: Line, diagnostic: re.Match[str], effort: Effort) -> tuple[Finding, int] | None:
    """The PCH failure that a diagnostic reports, and the row of the table that knew it."""
    text = diagnostic.string
    prefix, message = text[: diagnostic.end()], text[diagnostic.end() :]
    if "ccache" in prefix and (named := wordings.CACHE.search(prefix)):
        return _cache_error(named["cache"], message, line, effort), _OF_A_CACHE
    match, note = _look_up(message[:_MAX_MESSAGE]), ""
    if not match or "actual" not in match.fields:
        wrapped, note = _continuation(line, prefix, effort)
        readings = (_look_up(each[:_MAX_MESSAGE]) for each in joinings(prefix, message, wrapped))
        # The right joining yields the most fields, and adds no space to a path.
        match = min(filter(None, readings), key=lambda m: (-len(m.fields), m.length), default=None)
    if not match:
        return None
    kind, fields = wordings.WORDINGS[match.row].kind, match.fields
    if kind == "input-changed" and (reason := wordings.REASON_NOTE.search(note)):
        fields = {**reason.groupdict(), **fields}
    if diagnostic["code"] == "C1853" and wordings.C_SOURCE.search(prefix):
        kind = "misuse"  # the same code reports a C++ PCH given to a C source
    return _finding(kind, fields), match.row


def _cache_error(cache: str, message: str, line: Line, effort: Effort) -> Finding:
    """The message that blames the worker, if it or one of its reasons does."""
    messages = [message]
    for text in map(_plain, islice(line.following(), _MAX_REASONS)):
        effort.spend(len(text))
        if not (reason := wordings.CACHE_REASON.search(text)):
            break
        messages.append(reason[1])
    messages = [each[:_MAX_MESSAGE].strip() for each in messages]
    blaming = next(filter(wordings.CACHE_FAILED.search, messages), None)
    said = masked_message(wordings.TEMPORARY_NAME.sub("", blaming or messages[-1]))
    kind: wordings.Kind = "cache-failed" if blaming else "cache-error"
    return Finding(kind, field=cache, actual=said[:_MAX_EXAMPLE])


def _explains_a_cache_error(line: Line, diagnostic: re.Match[str]) -> bool:
    prefix = diagnostic.string[: diagnostic.start()]
    if "ccache: " in prefix:
        return wordings.CACHE_REASON.search(prefix) is not None
    if wordings.SOURCE_PLACE.search(prefix[-_MAX_EXAMPLE:]):
        return False
    began = line.last_before(wordings.STARTUP_BEGINS)
    return began >= 0 and all(line.last_before(end) < began for end in wordings.STARTUP_ENDS)


def _clashes_with_itself(line: Line, place: str, through_pch: bool, effort: Effort) -> bool:
    """Whether the note on a redefinition names that very place, as a PCH brought it in."""
    for later in map(_plain, islice(line.following(), _MAX_INCLUDE_DEPTH)):
        effort.spend(len(later))
        if includer := wordings.INCLUDED_FROM.search(later[:_MAX_MESSAGE]):
            through_pch = through_pch or bool(wordings.PCH_HEADER.search(includer["file"]))
        elif wordings.DIAGNOSTIC.search(later):
            note = wordings.EARLIER_DEFINITION.search(later[:_MAX_MESSAGE])
            return through_pch and note is not None and _is_same_place(place, note["place"])
    return False


def _is_same_place(one: str, other: str) -> bool:
    """Either may stand behind a timestamp, and be spelled from another directory."""
    first, second = (posixpath.normpath(each.split()[-1]).split("/") for each in (one, other))
    shorter = [part for part in min(first, second, key=len) if part != ".."]
    return first[-len(shorter) :] == second[-len(shorter) :]


@lru_cache(maxsize=64)  # one stale PCH fails every source with the same words
def _look_up(message: str) -> _Match | None:
    if wordings.ABOUT_A_PCH.search(message):
        for row, wording in enumerate(wordings.WORDINGS):
            if match := wording.pattern.match(message):
                fields = {
                    name: text for name, text in match.groupdict().items() if text is not None
                }
                return _Match(row, fields, match.end())
    return None


def _continuation(line: Line, prefix: str, effort: Effort) -> tuple[list[str], str]:
    """The lines that may belong to this diagnostic, and the note that follows them."""
    wrapped: list[str] = []
    note: list[str] = []
    for text in map(_plain, islice(line.following(), _MAX_WRAPPED_LINES)):
        effort.spend(len(text))
        diagnostic = wordings.DIAGNOSTIC.search(text)
        if diagnostic and diagnostic["word"] == "note" and not note:
            note.append(text)
        elif diagnostic or wordings.ENDS_A_MESSAGE.search(text):
            break
        elif note:
            note.append(without_prefix(text, prefix))
        else:
            wrapped.append(text)
    return wrapped, " ".join(" ".join(note).split())


def _finding(kind: wordings.Kind, fields: Mapping[str, str | None]) -> Finding:
    def value(name: str) -> int | str | None:
        text = fields.get(name)
        if text and fields.get("macro") and name in ("recorded", "actual"):
            return masked_value(fields["macro"] or "", text)
        return int(text) if text and kind == "input-changed" else text

    pch, header, field = fields.get("pch"), fields.get("input"), fields.get("field")
    return Finding(kind, pch, header, field, value("recorded"), value("actual"))


def _name(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.search(text)
    return next(filter(None, match.groups())).strip() if match else None
