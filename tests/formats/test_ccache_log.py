"""ccache's log, from each version that is claimed."""

import os
import random
import re
import subprocess

import pytest

from pchwatch.caches.ccache.cache import Ccache
from tests.support.tools import tool

VERSIONS = ["ccache", "ccache-4.9", "ccache-4.14"]
AWKWARD = ['-DA="a b"', "-DB=back\\slash", "-DC=caf\u00e9\udcff", "-DD=1\n"]


def logged(tmp_path, ccache, *calls, **variables):
    (tmp_path / "a.c").write_text("int a;\n")
    os.utime(tmp_path / "a.c", (1, 1))
    env = os.environ | {"CCACHE_LOGFILE": str(tmp_path / "log")} | variables
    for words in calls:
        subprocess.run([tool(ccache), "gcc", *words], cwd=tmp_path, env=env, capture_output=True)
    return (tmp_path / "log").read_bytes()


def read(*pieces):
    log = Ccache.logs.open_shared()
    return [call for piece in pieces for call in log.feed(piece)] + list(log.flush())


@pytest.mark.parametrize("ccache", VERSIONS)
def test_each_call_has_its_command_settings_key_and_result(tmp_path, ccache):
    compile_ = ["-c", "a.c", "-o", "a.o"]
    calls = [compile_, compile_, ["--version"], ["-c", "a.c", "-Wno", "-include", "absent.h"]]
    miss, hit, other, failed = read(logged(tmp_path, ccache, *calls, CCACHE_NOHASHDIR="1"))
    assert [each.result for each in (miss, hit, other, failed)] == [
        "miss",
        "hit",
        "uncacheable",
        "failed",
    ]
    assert (hit.words, hit.cwd) == ([tool(ccache), "gcc", *compile_], str(tmp_path))
    assert (hit.source, hit.output, hit.key, hit.entry) == ("a.c", "a.o", miss.key, miss.entry)
    assert hit.key != hit.entry and hit.settings["hash_dir"] == ("environment", "false")
    assert hit.variables["CCACHE_NOHASHDIR"] == "1" and "CCACHE_CONFIGPATH" not in hit.variables
    assert abs(miss.started_at - (tmp_path / "log").stat().st_mtime) < 600


@pytest.mark.parametrize("ccache", VERSIONS)
def test_words_are_exact_or_are_said_not_to_be(tmp_path, ccache):
    (call,) = read(logged(tmp_path, ccache, ["-c", "a.c", *AWKWARD]))
    assert " ".join(call.words[4:]) == " ".join(AWKWARD)
    assert call.is_exact == (call.words[4:] == AWKWARD) == (ccache != "ccache")


@pytest.mark.parametrize("ccache", VERSIONS)
def test_the_variables_of_a_call_give_another_the_same_settings(tmp_path, ccache):
    given = {"BASEDIR": "/b", "COMPILERCHECK": "content", "NOCOMPRESS": "1", "MAXSIZE": "1.5G"}
    given |= {"SLOPPINESS": "time_macros,locale", "IGNOREOPTIONS": "-a -b", "UMASK": "002"}
    given |= {"NAMESPACE": "a b", "DEPEND": "1", "EXTRAFILES": "a.c", "CONFIGPATH": "/dev/null"}
    variables = {f"CCACHE_{name}": value for name, value in given.items()}
    (first,) = read(logged(tmp_path, ccache, ["-c", "a.c"], **variables))
    _, second = read(logged(tmp_path, ccache, ["-c", "a.c"], **first.variables))
    assert (second.settings, second.key) == (first.settings, first.key)
    assert len(first.settings) >= len(given)


@pytest.mark.parametrize("ccache", VERSIONS)
def test_the_writes_of_two_processes_may_meet_at_any_byte(tmp_path, ccache):
    ours = logged(tmp_path, ccache, ["-c", "a.c", "-DONE"])
    theirs = logged(tmp_path, ccache, ["-c", "a.c", "-DTWO"])[len(ours) :]
    expected = sorted(read(ours + theirs))
    assert len(expected) == 2
    pick = random.Random(0)
    for at in range(ours.index(b"Config: "), ours.index(b"Hostname"), 7):
        mixed = ours[:at] + theirs + ours[at:]
        cut = pick.randrange(len(mixed))
        assert sorted(read(mixed[:cut], mixed[cut:])) == expected, at


def test_a_log_in_other_words_is_said_to_be_unreadable():
    log = Ccache.logs.open_shared()
    assert [*log.feed(b"12:00 ccache started\n"), *log.flush()] == []
    assert "unknown format" in log.trouble()


def test_a_call_that_logs_no_end_is_over_once_many_others_are(tmp_path):
    one = logged(tmp_path, "ccache", ["-c", "a.c", "-o", "a.o"])
    (whole,) = read(one)

    def of(pid):
        return re.sub(rb"(?m)^(\[\S+) \d+ *\]", rb"\1 %d]" % pid, one)

    slow = of(1)
    start, middle = slow.index(b"] Result: "), slow.rindex(b"] Result: ")
    start, middle = (slow.rindex(b"\n", 0, at) + 1 for at in (start, middle))
    assert start < middle
    log = Ccache.logs.open_shared()
    pieces = (slow[:start], *map(of, range(2, 1002)), slow[start:middle], slow[middle:])
    early = [call for piece in pieces for call in log.feed(piece)]
    assert 500 < len(early) < 1001 and [*early, *log.flush()] == [whole] * 1001


@pytest.mark.parametrize(
    ("end", "seconds"),
    [
        ("2026-01-31T12:00:02.500001", 2.500001),
        ("2026-01-31T11:00:02.500000", 0),
        ("2026-01-30T12:00:02.50000Z", 0),
        ("2026-13-31T12:00:02.500000", 0),
    ],
)
def test_a_clock_set_back_or_a_damaged_stamp_costs_no_time(end, seconds):
    log = (
        "[2026-01-31T12:00:00.000000 7 ] === CCACHE 4.7.5 STARTED ===\n"
        "[2026-01-31T12:00:00.000000 7 ] Command line: ccache gcc -c a.c\n"
        "[2026-01-31T12:00:00.000000 7 ] Working directory: /src\n"
        f"[{end} 7 ] Result: cache_miss\n"
    )
    (call,) = read(log.encode())
    assert (call.result, call.seconds) == ("miss", seconds)


@pytest.mark.parametrize(
    ("line", "words", "is_exact"),
    [
        ('"-DX="my app"" -DY="z" ""', ['-DX="my app"', '-DY="z"', ""], True),
        ('"a b.c" -DB=back\\slash', ["a b.c", "-DB=back\\slash"], True),
        ('"-DX=a "b" c"', ['-DX=a "b" c'], False),
    ],
)
def test_ccache_4_8_quotes_words_and_escapes_nothing(line, words, is_exact):
    stamp = "[2026-01-31T12:00:00.000000 7 ]"
    facts = ("=== CCACHE 4.8.3 STARTED ===", f"Command line: ccache gcc {line}")
    facts += ("Working directory: /src", "Result: cache_miss")
    (call,) = read("".join(f"{stamp} {each}\n" for each in facts).encode())
    assert (call.words[2:], call.is_exact) == (words, is_exact)


@pytest.mark.parametrize("ccache", VERSIONS)
def test_calls_that_overlap_under_one_process_id_give_no_record(tmp_path, ccache):
    miss = logged(tmp_path, ccache, ["-c", "a.c"])
    hit = logged(tmp_path, ccache, ["-c", "a.c"])[len(miss) :]
    miss, hit = (re.sub(rb"(?m)^(\[\S+) \d+ *\]", rb"\1 1]", each) for each in (miss, hit))
    assert [each.result for each in read(miss, hit)] == ["miss", "hit"]
    for one, other in (
        (each.splitlines(True) for each in (miss, hit)),
        (hit.splitlines(True), miss.splitlines(True)),
    ):
        start = next(at for at, line in enumerate(other) if b"Source file" in line)
        for at in range(1, next(at for at, line in enumerate(one) if b"] Result: " in line)):
            log = Ccache.logs.open_shared()
            mixed = b"".join([*one[:at], *other[:start], *one[at:], *other[start:]])
            assert [*log.feed(mixed), *log.flush()] == [] and "PID namespaces" in log.trouble()


@pytest.mark.parametrize("ccache", VERSIONS)
def test_a_hits_log_that_is_cut_short_never_passes_for_a_compile(tmp_path, ccache):
    miss = logged(tmp_path, ccache, ["-c", "a.c"])
    hit = logged(tmp_path, ccache, ["-c", "a.c"])[len(miss) :].partition(b"=== CCACHE DONE")[0]
    calls = [Ccache.logs.call_in(hit[:size]) for size in range(len(hit) + 1)]
    assert {each and each.result for each in calls} == {None, "hit"}


def test_the_id_of_a_call_that_was_killed_is_trusted_again_later(tmp_path):
    whole = logged(tmp_path, "ccache", ["-c", "a.c"])
    killed = re.sub(rb"(?m)^\[\d{4}", b"[2001", whole[: whole.index(b"Source file")]) + b"\n"
    assert read(killed, whole) == read(whole) != []
