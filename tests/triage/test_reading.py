"""Logs as CI systems save them. The samples and their expected keys are model-labelled."""

import gzip
import json
import re
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pchwatch.triage.decoding import BLOCK_BYTES
from pchwatch.triage.reading import triage
from pchwatch.triage.report import MAX_FINDINGS
from pchwatch.triage.scanning import WINDOW_BYTES
from pchwatch.util.errors import FormatError
from tests.triage.samples import HEADER, PCH, STALE, STALE_ERROR, STALE_FINDING, read

LOGS = Path(__file__).with_name("logs")
EXPECTED = json.loads((LOGS / "expected.json").read_text())
subject = settings(deadline=None, suppress_health_check=list(HealthCheck))


def each_line(template):
    def save(text):
        lines = text.splitlines(keepends=True)
        return "".join(template.format(n=n + 7) + line for n, line in enumerate(lines)).encode()

    return save


SAVED_AS = {
    "as it is": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    **{
        name: lambda text, name=name: text.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
    "UTF-16 appended": lambda text: b"building\n" * 2000 + text.encode("utf-16-le"),
    "stray bytes": lambda text: b"\xff\x00\xc3\n" + text.encode() + b"\x80\x00\xfe",
    "NUL hole": lambda text: bytes(300_000) + text.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip members": lambda text: b"".join(
        gzip.compress(x.encode()) for x in (text[:99], text[99:])
    ),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "lost escape": lambda text: text.replace("\x1b", "\ufffd").encode(),
    "GitHub": each_line("2026-03-04T10:15:{n:02}.1234567Z "),
    "Jenkins": each_line("\x1b[8mha:////4Nx+=\x1b[0m[10:15:{n:02}] [linux-1] "),
    "MSBuild": each_line("{n}>"),
    "Compose": each_line("worker-1  | "),
    "Docker": each_line("#12 {n}.41 "),
    "mail reply": each_line("> > "),
    "indented": each_line("    "),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_samples_give_their_expected_keys_however_they_are_saved(style):
    for name, expected in EXPECTED.items():
        report = read(SAVED_AS[style]((LOGS / name).read_text())).as_json()
        pairs = zip(report["findings"], expected["findings"], strict=True)
        report["findings"] = [{key: found[key] for key in wanted} for found, wanted in pairs]
        assert {key: report[key] for key in expected} == expected, name


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_cut_at_any_byte_invents_no_path(name):
    data = (LOGS / name).read_bytes()
    whole = read(data)
    for length in range(1, len(data)):
        try:
            findings = read(data[:length]).findings
        except FormatError:
            continue
        assert len(findings) <= len(whole.findings)
        for finding in findings:
            assert finding.pch in (None, whole.findings[0].pch), length
            assert finding.input in (None, whole.findings[0].input), length


def test_gzip_cut_at_any_byte_is_refused():
    data = gzip.compress(STALE.encode())
    for length in range(2, len(data)):
        with pytest.raises(FormatError, match="cut short"):
            read(data[:length])


@pytest.mark.parametrize("edge", [BLOCK_BYTES, BLOCK_BYTES - WINDOW_BYTES])
def test_an_error_is_read_once_wherever_a_block_ends(edge):
    coloured = STALE.replace("error: ", "\x1b[0;1;31merror\x1b[0m: ").encode()
    filler = b"compiling " * (BLOCK_BYTES // 10 + 1)
    for shift in range(len(coloured)):
        report = read(filler[: edge - shift] + b"\n" + coloured + filler[: 2 * WINDOW_BYTES])
        assert (report.findings, report.other_errors) == ((STALE_FINDING,), 0), shift


@pytest.mark.parametrize("width", range(30, 130, 7))
def test_wrapped_at_spaces(width):
    lines = textwrap.wrap(STALE_ERROR, width, break_long_words=False, break_on_hyphens=False)
    assert read("\n".join(lines)).findings == (STALE_FINDING,)


@pytest.mark.parametrize("width", [40, 60, 72, 79, 80, 100, 119, 120, 132, 160, 180])
def test_wrapped_at_a_consoles_edge(width):
    assert read("\r\n".join(re.findall(f".{{1,{width}}}", STALE))).findings == (STALE_FINDING,)


ORDINARY = [
    "a.cpp:9:3: error: use of undeclared identifier 'frob'",
    "a.cpp:1:10: fatal error: 'cmake_pch.hxx' file not found",
    "ld.lld: error: undefined symbol: f()",
    "a.cpp(3): error C2065: 'x': undeclared identifier",
    "a.cpp(3) : erreur C2065\xa0: 'x'\xa0: identificateur non déclaré",
    "a.cpp(1): fatal error C1083: Cannot open include file: 'pch.h': No such file or directory",
    "a.cpp(1): fatal error C1083: Cannot open include file: 'a.h': No such file\ncl /Fpa.pch a.cpp",
    "a.cpp(1): fatal error C1083: Cannot open include file: 'app.pch.h': No such file",
    "a.obj : error LNK2019: unresolved external symbol f",
    "a.cpp(3,1): error : unknown type name 'x' [a.vcxproj]",
    "CMake Error at CMakeLists.txt:3 (message):",
    "ModuleNotFoundError: No module named 'yaml'",
    "FAIL: Clang :: PCH/modified-header-error.c (3 of 9)",
    "[  FAILED  ] Suite.IncidentRecord (0 ms)",
    "The following tests FAILED:",
    "test.sh: line 3:  4711 Segmentation fault      (core dumped) ./app",
    "command timed out: 1200 seconds without output running [b'ninja'], attempting to kill",
    "make[2]: *** No rule to make target 'a.h', needed by 'a.o'.  Stop.",
]
HARMLESS = [
    "[3/9] Building CXX object Support/Error.cpp.o",
    "clang++ -Werror=invalid-pch -Xclang -include-pch -Xclang cmake_pch.hxx.pch -c a.cpp",
    "a.cpp: In function 'llvm::Error::success()':",
    "a.cpp:3:1: warning: ignoring error: unused [-Wunused]",
    "a.cpp(3): warning C4996: 'f': was declared deprecated",
    "PASS: Clang :: PCH/modified-header-error.c (3 of 9)",
    "XFAIL: Clang :: PCH/a.c (4 of 9)",
    "-- Performing Test HAVE_X - Failed",
    "ninja: build stopped: subcommand failed.",
    "make[2]: *** Waiting for unfinished jobs....",
    "make[2]: [Makefile:3: clean] Error 1 (ignored)",
    f"// CHECK: {STALE_ERROR}",
    f"   12 | {STALE_ERROR}",
    f'+ grep -q "{STALE_ERROR}" out.txt',
    f"+ echo {STALE_ERROR}",
    f"# | {STALE_ERROR}",
    "Fix the 'has been modified since the precompiled header' error (#123)",
]


@pytest.mark.parametrize("line", ORDINARY)
def test_an_ordinary_error_stands_beside_a_stale_pch(line):
    assert read(line).pch_failure is False
    report = read(f"{STALE}{line}\n")
    assert (report.fault, report.other_errors) == ("mixed", 1)


@pytest.mark.parametrize("line", HARMLESS)
def test_a_mention_is_no_error(line):
    report = read(line)
    assert (report.pch_failure, report.other_errors) == (False, 0)


@pytest.mark.parametrize(
    "test_output",
    [
        f"Command Output (stderr):\n--\n{STALE_ERROR}\n--\n\n{'*' * 20}\n",
        f"[ RUN      ] Pch.Stale\n{STALE_ERROR}\n[       OK ] Pch.Stale (1 ms)\n",
    ],
    ids=["lit", "GoogleTest"],
)
def test_what_a_test_prints_is_no_pch_failure(test_output):
    assert read(test_output).pch_failure is False
    assert read(test_output + STALE_ERROR).findings == (STALE_FINDING,)


@pytest.mark.parametrize(
    ("line", "encoding", "kind"),
    [
        (
            "a.cpp(1): fatal error C1853: Die Datei „x64\\a b.pch“ ist alt",
            "utf-8",
            "compiler-changed",
        ),
        ("a.cpp(1) : erreur irrécupérable C1853\xa0: 'x64\\a b.pch'", "cp1252", "compiler-changed"),
        ("a.cpp(1): 错误 C1853: “x64\\a b.pch”来自早期版本", "gbk", "compiler-changed"),
        ('a.cpp(1): ошибка C1852: "x64\\a b.pch" не является', "cp866", "corrupt"),
        ("a.c(1): fatal error C1853: 'x64\\a b.pch' precompiled header", "ascii", "misuse"),
        (
            "a.cpp(1): error C1083: Cannot open: 'x64\\a b.pch': No such file",
            "ascii",
            "pch-missing",
        ),
    ],
)
def test_msvc_is_known_by_its_codes(line, encoding, kind):
    (finding,) = read(line.encode(encoding)).findings
    assert (finding.kind, finding.pch) == (kind, "x64\\a b.pch")


def test_a_translated_gcc_is_known_by_its_option():
    report = read("cc1plus: Fehler: a.h.gch: nicht verwendet [-Werror=invalid-pch]")
    assert [(each.kind, each.pch) for each in report.findings] == [("rejected", "a.h.gch")]


def test_other_output_in_the_middle_of_a_wrapped_error():
    log = STALE.replace("precompiled header ", "precompiled header Ünrelated 文字\n")
    assert read(log).findings == (STALE_FINDING,)


def test_clang_10_gives_no_reason():
    (finding,) = read(STALE_ERROR.partition(": size")[0]).findings
    assert (finding.pch, finding.input, finding.field) == (PCH, HEADER, None)


def test_a_note_belongs_to_its_own_error():
    bare = STALE_ERROR.partition(": size")[0]
    log = f"{bare}\n{bare.replace('Ops', 'Other')}\nnote: size changed from expected 1 to 2\n"
    assert [finding.actual for finding in read(log).findings] == [None, 2]


def test_an_error_cut_short_counts_with_its_like():
    (finding,) = read(STALE + STALE_ERROR.partition(": size")[0]).findings
    assert finding == replace(STALE_FINDING, count=2)


@pytest.mark.parametrize(
    "head",
    [
        "A new failure on builder `x86 fast` running on `bot-1` while building `llvm`.",
        "A new failure on builder\n`x86 fast` running\non `bot-1` while building `llvm`.",
        "Builder: x86 fast\nBuild number: 3\nWorker name: bot-1",
        "A new failure on builder x86 fast while building llvm.\n\nWorker for this Build: bot-1",
    ],
)
def test_builder_and_worker(head):
    report = read(f"{head}\n{STALE}")
    assert (report.builder, report.worker) == ("x86 fast", "bot-1")


def test_findings_past_the_limit_still_decide_the_fault():
    many = "".join(STALE.replace("Ops", f"Ops{n}") for n in range(MAX_FINDINGS + 50))
    report = read(many + "error: C++14 was enabled in PCH file but is currently disabled\n")
    assert (report.fault, report.findings_omitted) == ("mixed", 51)
    assert len(report.findings) == MAX_FINDINGS + 2
    assert sum(finding.count for finding in report.findings) == MAX_FINDINGS + 51


@subject
@given(st.lists(st.sampled_from([STALE.rstrip(), *ORDINARY, *HARMLESS]), min_size=1), st.data())
def test_counts_are_exact_in_any_order_and_any_chunks(parts, data):
    log = "\n".join(parts).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(log)))))
    report = triage(log[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    count = parts.count(STALE.rstrip())
    assert report.findings == ((replace(STALE_FINDING, count=count),) if count else ())
    assert report.other_errors == sum(part in ORDINARY for part in parts)


@subject
@given(st.text(st.characters(categories=["L", "N"], include_characters=" /\\:.'-()+"), min_size=1))
def test_paths_come_back_as_the_log_has_them(path):
    (finding,) = read(STALE.replace(HEADER, path)).findings
    assert finding.input == path


@subject
@given(st.binary(), st.integers(0, len(STALE)))
def test_any_bytes_give_a_report_or_a_clear_error(junk, position):
    try:
        report = read(STALE.encode()[:position] + junk + STALE.encode()[position:])
    except FormatError as error:
        assert re.search("binary|gzip|empty", str(error))
    else:
        assert json.loads(json.dumps(report.as_json()))["pch_failure"] == bool(report.findings)


@pytest.mark.parametrize(
    "awkward",
    [
        "on builder" + " " * 60_000 + "x",
        "Builder: a" + " " * 60_000 + "x",
        "error: file '" + "a' has been modified since the module " * 3000,
        "error:" * 30_000,
        "\x1b]" * 100_000,
        "make: *** [" + "a " * 100_000,
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_text_that_makes_patterns_backtrack_is_read_to_its_end(awkward):
    assert STALE_FINDING in read(f"{awkward}\n{STALE}").findings


@pytest.mark.parametrize(
    "line", ["a{n}.c:1:2: error: no x{n}\n", "a.c({n}): error C2065: 'x'\n", "error: PCH {n}\n"]
)
def test_a_flood_of_errors_is_counted_and_hides_no_stale_pch(line):
    flood = "".join(line.format(n=n) for n in range(60_000))
    report = triage([f"{flood}{STALE_ERROR}\n{flood}".encode()])
    assert (report.findings, report.other_errors) == ((STALE_FINDING,), 120_000)
    assert report.fault == "mixed" and report.lines_skimmed > 100_000


def test_a_flood_of_stale_pch_errors_stays_the_workers_fault_until_another_is_among_them():
    for header in (HEADER, HEADER + "{n}"):
        line = STALE_ERROR.replace(HEADER, header).rstrip() + "\n"
        flood = "".join(line.format(n=n) for n in range(30_000))
        report = triage([flood.encode()])
        assert (report.fault, sum(each.count for each in report.findings)) == ("worker", 30_000)
        assert report.lines_skimmed
        assert triage([f"{flood}a.c:1:2: error: no\n{flood}".encode()]).fault == "mixed"
