"""Plain `run` holds each hit against the receipts, on a runner that keeps nothing but the cache."""

import json
import os
import platform
import shutil
import subprocess

import pytest

from tests.support import lab
from tests.support.checks import check, fingerprint
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.runner import blamed, ways
from tests.support.tools import long, tool


@pytest.mark.parametrize(
    ("cc", "ccache", "depend"),
    [("gcc", "ccache", "-MD"), ("clang", "ccache-4.14", "-MMD"), ("gcc", "ccache-4.14", "")],
)
@pytest.mark.alike
def test_the_second_job_is_verified_with_no_compile(runner, cc, ccache, depend):
    ci = runner(cc, ccache=ccache, depend=depend)
    assert ways(ci.job()) == (3, 0, 0), ci.log
    report = ci.job("--strict")
    assert ways(report) == (0, 3, 0) and "verified 3 of 3: 3 by receipts" in ci.log, ci.log
    assert (report["runs"], report["artefacts"], report["losses"]["hits"]) == (1, 3, 3)
    assert report["seconds_saved"] > 0


def test_a_cache_that_was_filled_before_is_proven_once(runner):
    ci = runner()
    assert ci.build() == 0
    assert (
        ci.job("--audit", "0")["unverified"] == 3 and not (ci.cache / "pchwatch-receipts").exists()
    )
    assert ci.job("--audit", "0", "--strict")["status"] == 3
    assert ways(ci.job()) == (0, 0, 3)
    assert ways(ci.job()) == (0, 3, 0)


def test_one_wrong_hit_has_the_rest_proven_beyond_the_budget(runner):
    ci = runner(flags="-specs=site.specs")
    ci.write("site.specs", "*cc1:\n+ -funsigned-char\n\n")
    ci.variables["CCACHE_IGNOREOPTIONS"] = "-specs=*"
    for name in ("one", "two"):
        ci.write(f"{name}.c", f"int {name}(void) {{ return (char)255; }}\n")
    ci.write("main.c", (ci.root / "main.c").read_text() + "int sign = (char)255;\n")
    assert ci.build() == 0
    ci.write("site.specs", "*cc1:\n+ -fsigned-char\n\n")
    assert ci.build() == 0 and ci.output() == "255 255"
    report = ci.job()
    assert len(report["wrong"]) == 3 and ci.output() == "-1 -1", ci.log


@pytest.mark.parametrize("is_seen", [True, False])
def test_an_edited_comment_costs_no_compile(runner, is_seen):
    ci = runner(flags="-O1")
    calls = ci.top / "calls"
    ci.write("cc", f'#!/bin/sh\necho "$@" >>{calls}\nexec {ci.cc} "$@"\n')
    (ci.root / "cc").chmod(0o755)
    ci.cc = ci.root / "cc"
    ci.job()
    ci.write("stock/common.h", "/* another comment */\nenum { TWO = 2 };\n")
    assert is_seen or ci.build() == 0  # which makes the next hits direct ones
    calls.write_text("")
    assert ways(ci.job()) == ((0, 3, 0) if is_seen else (0, 1, 2)), ci.log
    assert is_seen or "2 by preprocessing" in ci.log
    compiles = [e for e in calls.read_text().splitlines() if " -c " in e and os.devnull not in e]
    assert compiles == []
    assert ways(ci.job()) == (0, 3, 0)


def hidden(ci, directory="first"):
    ci.write(f"{directory}/limit.h", "#define LIMIT 20\n")
    return "shadowed-header", "limit.h"


def edited_system_header(ci):
    ci.write("stock/limit.h", "#define LIMIT 20\n")
    return "untracked-input", "limit.h"


@pytest.mark.parametrize(
    ("flags", "variables", "fault"),
    [
        ("", {}, hidden),
        ("--include-directory=odd", {}, lambda ci: hidden(ci, "odd")),
        long("--sysroot=/ -I=$(CURDIR)/odd", {}, lambda ci: hidden(ci, "odd")),
        long("-iprefix $(CURDIR)/ -iwithprefixbefore odd", {}, lambda ci: hidden(ci, "odd")),
        ("", {"CPATH": ":"}, lambda ci: hidden(ci, ".")),
        ("", {"CCACHE_SLOPPINESS": f"{lab.SLOPPINESS},system_headers"}, edited_system_header),
    ],
)
def test_a_hit_that_contradicts_its_receipt_is_cured_with_no_budget(
    runner, flags, variables, fault
):
    ci = runner(flags=flags, depend="")
    ci.variables |= variables
    ci.job()
    expected = fault(ci)
    assert ci.build() == 0 and ci.output() == "10 2"
    report = ci.job("--audit", "0")
    assert (report["status"], ci.output()) == (0, "20 2"), ci.log
    assert [each[1:] for each in blamed(report)] == [expected[1:]]
    assert ways(ci.job()) == (0, 3, 0), ci.log


@pytest.mark.parametrize("is_held", [True, False])
def test_a_hit_that_differs_from_its_receipt_and_that_no_proof_decides_is_made_anew(
    runner, is_held
):
    ci = runner(depend="")
    ci.variables["CCACHE_SLOPPINESS"] += ",system_headers"
    ci.variables |= {} if is_held else {"CCACHE_STATSLOG": str(ci.top / "stats")}
    ci.write("one.c", (ci.root / "one.c").read_text() + "char second = __TIME__[7];\n")
    ci.job()
    edited_system_header(ci)
    report = ci.job()
    assert (report["status"], report["wrong"], ci.output()) == (0, [], "20 2"), ci.log
    assert report["runs"] == (1 if is_held else 2) and "avoidable" not in ci.log
    assert ways(ci.job()) == (0, 3, 0) and ci.output() == "20 2", ci.log


def test_a_cured_object_is_not_taken_for_that_of_the_text_before(runner):
    ci = runner(depend="")
    ci.variables["CCACHE_SLOPPINESS"] += ",system_headers"
    for limit in (10, 20, 10):
        ci.write("stock/limit.h", f"#define LIMIT {limit}\n")
        assert (ci.job()["status"], ci.output()) == (0, f"{limit} 2"), ci.log


@pytest.mark.parametrize("is_held", [True, False])
def test_a_miss_whose_options_an_old_cache_has_reordered_is_proven_too(runner, is_held):
    ci = runner(flags="--include-directory=odd")
    ci.variables |= {} if is_held else {"CCACHE_STATSLOG": str(ci.top / "stats")}
    hidden(ci)
    ci.write("odd/limit.h", "#define LIMIT 30\n")
    assert ci.build(CCACHE_DIR=str(ci.top / "other")) == 0 and ci.output() == "30 2"
    for _ in range(2):
        assert (ci.job()["status"], ci.output()) == (0, "20 2"), ci.log
        assert "reorders the command's options" in ci.log


DRIVER = """\
#include <unistd.h>
extern char *flag;
int main(int count, char **words) {
  char *all[count + 2];
  for (int at = 0; at <= count; at++) all[at + 1] = words[at];
  all[0] = "gcc", all[1] = flag;
  execvp("gcc", all);
}
"""


def test_a_library_of_a_compiler_that_was_built_here_is_blamed(runner):
    ci = runner()
    ci.write("one.c", "int one(void) { return (char)255; }\n")
    ci.write("driver.c", DRIVER)

    def build_the_library(flag):
        ci.write("flag.c", f'char *flag = "{flag}";\n')
        words = ["gcc", "-shared", "-fPIC", "flag.c", "-o", ci.top / "libflag.so"]
        subprocess.run(words, cwd=ci.root, check=True)

    build_the_library("-funsigned-char")
    ci.cc = ci.top / "gcc"
    subprocess.run(["gcc", "driver.c", ci.top / "libflag.so", "-o", ci.cc], cwd=ci.root, check=True)
    ci.job()
    build_the_library("-fsigned-char")
    assert blamed(ci.job("--audit", "0")) == [("toolchain-change", "libflag.so")], ci.log
    assert ci.output() == "-1 2"


def test_a_file_that_an_option_names_is_blamed(runner):
    ci = runner("clang-19", "-fsanitize=shift -fsanitize-trap=all -fsanitize-ignorelist=ignored")
    ci.write("one.c", "int by = 1;\nint one(void) { return 1 << by; }\n")
    ci.write("ignored", "fun:one\n")
    ci.job()
    ci.write("ignored", "fun:another\n")
    assert blamed(ci.job("--audit", "0")) == [("untracked-input", "ignored")], ci.log


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates another x86 processor")
def test_an_object_of_another_processor_is_named_and_the_doctor_warns(runner):
    ci = runner(flags="-march=native")
    ci.write("one.c", "int one(void) {\n#ifdef __3dNOW__\nreturn 3;\n#endif\nreturn 0; }\n")
    ci.job(CCACHE_PREFIX=tool("qemu-x86_64"), QEMU_CPU="max")
    report = ci.job("--audit", "0")
    (wrong,) = (each for each in report["wrong"] if each["path"].endswith("one.o"))
    assert (wrong["mismatches"][0]["field"], ci.output()) == ("processor", "0 2"), ci.log
    found = pchwatch_json("doctor", ci.root, "--state-dir", ci.top / "state2")[1]["findings"]
    assert "processor-unseen" in [each["id"] for each in found]


@pytest.mark.parametrize("change", ["echo >>stock/limit.h", "cp stock/limit.h first/"])
def test_no_receipt_is_made_if_an_input_changes_after_the_compile_began(runner, change):
    ci = runner()
    after = f'case "$*" in *-c*one.c*) [ -e once ] || {{ touch once; {change}; }};; esac'
    ci.write("cc", f'#!/bin/sh\n{ci.cc} "$@" || exit\n{after}\n')
    (ci.root / "cc").chmod(0o755)
    ci.cc = ci.root / "cc"
    ci.job("--no-repair", "--audit", "0")
    assert ci.job("--audit", "0")["verified_by"]["receipt"] == 2, ci.log


def test_receipts_follow_a_checkout_that_moves(runner):
    ci = runner(flags="-I$(CURDIR)/stock")
    for place in ("one", "two"):
        ci.root = ci.root.rename(ci.top / place)
        report = ci.job(CCACHE_BASEDIR=str(ci.root))
    assert ways(report) == (0, 3, 0), ci.log


def test_an_audit_reads_receipts_and_adds_none(runner):
    ci = runner()
    ci.job()
    hidden(ci)
    ci.write("two.c", "int two(void) { return 2; }\n")
    ci.job("--no-repair")
    before = fingerprint(ci.cache / "pchwatch-receipts")
    state = ("--state-dir", ci.top / "state2")
    assert pchwatch_json("audit", ci.root, *state)[1]["verified"] == 2
    assert pchwatch("audit", ci.root, "--all", *state).returncode == 1
    assert fingerprint(ci.cache / "pchwatch-receipts") == before


def test_a_pch_whose_records_hold_only_sizes_is_judged_by_content(make_tree, tmp_path):
    tree = make_tree().create()
    for job, (limit, right) in enumerate(
        [("TOP", "20"), ("LOW", "10"), ("TOP", "20"), ("TOP", "20")]
    ):
        tree.write("Calls.td", lab.header(limit=limit))
        tree.configure()
        state = ("--state-dir", tmp_path / str(job))
        done = pchwatch("run", *state, "--", "ninja", cwd=tree.out)
        assert (done.returncode, tree.output()) == (0, right), done.stderr
    assert "verified 2 of 2: 2 by receipts" in done.stderr
    assert "receipt" in check("--quick", tree.out)["reason"]
    shutil.rmtree(tree.root / "ccache/pchwatch-receipts")
    assert check("--quick", tree.out)["verdict"] == "unknown"
    assert check(tree.out)["evidence"] == "content"


def test_a_pch_that_is_made_later_excuses_no_object_that_does_not_use_it(runner):
    ci = runner()
    ci.write("pre.h", "enum { PRE };\n")
    ci.write("step", f'"$@" && {ci.ccache} {ci.cc} -x c-header -c pre.h -o pre.h.gch\n')
    ci.job("--", "sh", "step")
    hidden(ci)
    (ci.root / "pre.h.gch").unlink()
    assert ci.job("--", "sh", "step")["status"] == 0 and ci.output() == "20 2", ci.log


def test_a_relative_directory_is_watched_wherever_a_compile_runs(runner):
    ci = runner(flags="--include-directory=odd")
    ci.write("sub/three.c", "#include <limit.h>\nint three = LIMIT;\n")
    compile_ = (
        f"{ci.ccache} {ci.cc} --include-directory=odd -isystem ../stock -MD -c three.c -o three.o"
    )
    ci.write("step", f'"$@" && cd sub && {compile_}\n')
    ci.job("--", "sh", "step")
    hidden(ci, "sub/odd")
    report = ci.job("--audit", "0", "--", "sh", "step")
    assert [os.path.basename(each["path"]) for each in report["wrong"]] == ["three.o"], ci.log


def test_a_header_that_was_only_asked_for_and_is_gone_needs_no_budget(runner):
    ci = runner()
    ci.write(
        "two.c", 'int two(void) {\n#if __has_include("flag.h")\nreturn 2;\n#endif\nreturn 3; }\n'
    )
    ci.write("flag.h", "")
    ci.job()
    (ci.root / "flag.h").unlink()
    assert blamed(ci.job("--audit", "0")) == [("untracked-input", "flag.h")], ci.log
    assert ci.output() == "10 3"


@pytest.mark.parametrize(
    "asking",
    [
        '#define NAME "flag.h"\n#if __has_include(NAME)',
        long('#define HAVE(x) __has_include(x)\n#if HAVE("flag.h")'),
        long('#if __has_include( \\\n"flag.h")'),
    ],
    ids=["macro", "wrapper", "two-lines"],
)
def test_a_header_that_is_asked_for_through_a_macro_is_noticed_with_no_budget(runner, asking):
    ci = runner()
    ci.write("two.c", f"int two(void) {{\n{asking}\nreturn 3;\n#endif\nreturn 2; }}\n")
    ci.job()
    assert ways(ci.job("--audit", "0")) == (0, 2, 1) and "afresh" not in ci.log, ci.log
    ci.write("flag.h", "")
    assert ci.job("--audit", "0")["status"] == 0 and ci.output() == "10 3", ci.log


@pytest.mark.parametrize(
    ("name", "miss"), [("NAME", ""), ("NAME", "CCACHE_RECACHE=1"), ('"flag.h"', "CCACHE_RECACHE=1")]
)
def test_an_object_follows_a_header_that_its_pch_only_asks_for(runner, name, miss):
    """In depend mode, the key leaves out a .gch that GCC finds by itself."""
    ci = runner()
    ci.variables["CCACHE_DEPEND"] = "1"
    asking = f'#define NAME "flag.h"\n#if __has_include({name})\n'
    ci.write("pre.h", asking + "#define TWO 3\n#else\n#define TWO 2\n#endif\n")
    ci.write("two.c", '#include "pre.h"\nint two(void) { return TWO; }\n')
    compile_ = f"{miss} {ci.ccache} {ci.cc} -MD -x c-header -c pre.h -o pre.h.gch"
    ci.write("step", f'{compile_} && "$@"\n')
    for right in ("10 2", "10 2", "10 3"):
        if right == "10 3":
            ci.write("flag.h", "")
        (ci.root / "pre.h.gch").unlink(missing_ok=True)
        status = ci.job("--audit", "0", "--", "sh", "step")["status"]
        assert (status, ci.output()) == (0, right), ci.log


def test_a_pch_with_no_receipt_that_asks_through_a_macro_is_not_proven_by_its_records(runner):
    ci = runner()
    ci.write("pre.h", '#define NAME "flag.h"\n#if __has_include(NAME)\n#define FLAG\n#endif\n')
    ci.write("step", f'{ci.ccache} {ci.cc} -MD -x c-header -c pre.h -o pre.h.gch && "$@"\n')
    ci.build("sh", "step")
    (ci.root / "pre.h.gch").unlink()
    ci.write("flag.h", "")
    report = ci.job("--audit", "0", "--", "sh", "step")
    assert [each["kind"] for each in report["wrong"]] == ["pch"], ci.log


def test_a_pch_that_was_wrong_when_the_build_got_it_stays_so(runner):
    """The step takes away the header that shows it."""
    ci = runner()
    ci.variables["CCACHE_DEPEND"] = "1"
    ci.write("pre.h", "#include <limit.h>\n")
    ci.write("one.c", '#include "pre.h"\nint one(void) { return LIMIT; }\n')
    compile_ = f"{ci.ccache} {ci.cc} -Ifirst -Istock -MD -x c-header -c pre.h -o pre.h.gch"
    ci.write("step", f'{compile_} && "$@"\n')
    ci.job("--", "sh", "step")
    hide = "echo '#define LIMIT 20' > first/limit.h; rm -f pre.h.gch *.o"
    ci.write("step", f'{hide}; {compile_} && "$@" && rm first/limit.h\n')
    for runs in (2, 1):  # a right PCH is not accused for that header either
        report = ci.job("--", "sh", "step")
        assert (report["status"], report["runs"], ci.output()) == (0, runs, "20 2"), ci.log


def test_each_source_that_names_a_header_by_a_macro_has_its_own_inputs(runner):
    """With no depfile, the preprocessor is asked. The sources share all their flags."""
    ci = runner(depend="")
    for name, header in (("one", "limit.h"), ("two", "own.h")):
        asking = f"#define NAME <{header}>\n#include NAME\n"
        ci.write(f"{name}.c", f"{asking}int {name}(void) {{ return LIMIT; }}\n")
    ci.write("stock/own.h", "#define LIMIT 2\n")
    ci.job()
    ci.write("first/own.h", "#define LIMIT 3\n")
    assert ci.job("--audit", "0")["status"] == 0 and ci.output() == "10 3", ci.log


@pytest.mark.parametrize(
    ("flags", "header"),
    [
        ("", "stdc-predef.h"),
        ("'-DNEW=__has_include(<f.h>)'", "f.h"),
        long("-includelimit.h", "limit.h"),
    ],
)
def test_a_header_that_no_source_names_is_noticed_with_no_budget(runner, flags, header):
    ci = runner(flags=flags)
    ci.write("two.c", "int two(void) {\n#if NEW || SET\nreturn 3;\n#endif\nreturn 2; }\n")
    ci.job()
    ci.write(f"first/{header}", "#define SET 1\n#define LIMIT 10\n")
    assert ci.job("--audit", "0")["status"] == 0 and ci.output() == "10 3", ci.log


def test_a_new_source_date_epoch_reaches_the_program_though_the_cache_overlooks_it(runner):
    ci = runner()
    ci.write("two.c", "#include <stdlib.h>\nint two(void) { return atoi(__TIME__ + 6); }\n")
    for epoch in ("2", "3"):
        status = ci.job("--audit", "0", SOURCE_DATE_EPOCH=epoch)["status"]
        assert (status, ci.output()) == (0, f"10 {epoch}"), ci.log


def test_the_hit_that_proves_a_cure_is_not_taken_for_one_of_the_steps(runner):
    """An object that no compile has made, as in Kbuild, has the cache's totals looked at."""
    ci = runner()
    ci.write("step", '"$@" && ld -r one.o two.o -o built-in.o\n')
    ci.job("--", "sh", "step")
    hidden(ci)
    assert ci.job("--strict", "--", "sh", "step")["status"] == 0 and "no log" not in ci.log, ci.log


def test_a_build_with_nothing_to_do_keeps_its_verdicts_until_a_header_hides_another(runner):
    ci = runner(flags="--include-directory=odd")
    ci.job()
    ci.job()
    step = ("run", "--state-dir", ci.top / "state2", "--", "make")
    assert "3 by receipts" in pchwatch(*step, cwd=ci.root, env=ci.variables).stderr
    hidden(ci, "odd")
    said = pchwatch(*step, cwd=ci.root, env=ci.variables).stderr
    assert "1 unverified" in said and "odd/limit.h is newer" in said, said


@pytest.mark.parametrize(("into", "is_kept"), [("last", True), ("first", False)])
def test_a_header_that_is_installed_later_voids_a_receipt_only_if_it_hides_one(
    runner, into, is_kept
):
    """As in a superbuild, whose prefix is on the search path."""
    ci = runner()
    command = f"{ci.ccache} {ci.cc} -Ifirst -Istock -isystem last -MD -c $in -o $out"
    ci.write(
        "build.ninja",
        f"rule cc\n  command = {command}\n  depfile = one.d\n"
        "rule install\n  command = cp stock/limit.h $out\n"
        f"build one.o: cc one.c\nbuild {into}/limit.h: install one.o\n",
    )
    for job in ("1", "2"):
        for name in ("one.o", f"{into}/limit.h"):
            (ci.root / name).unlink(missing_ok=True)
        step = ("--state-dir", ci.top / job, "--", tool("ninja"), "-C", ci.root)
        done = pchwatch("run", *step, env=ci.variables)
    assert ("1 by receipts" in done.stderr) == is_kept, done.stderr


@pytest.mark.parametrize(
    "step", [("ninja", "-j1"), ("sh", "-c", "ninja -j1")], ids=["after", "live"]
)
@pytest.mark.parametrize(("other", "proofs"), [("-Iother", 0), ("-Iother -fsigned-char", 1)])
def test_a_hit_on_the_steps_own_compile_needs_no_proof(runner, step, other, proofs):
    """As for a library that is built both shared and static. The key overlooks the second flag."""
    ci = runner()
    ci.variables["CCACHE_IGNOREOPTIONS"] = "-fsigned-char"
    command = f"{ci.ccache} {ci.cc} $flags -Istock -MD -c $in -o $out"
    rules = f"rule cc\n  command = {command}\nbuild a.o: cc one.c\nbuild b.o: cc one.c | a.o\n"
    ci.write("build.ninja", f"{rules}  flags = {other}\n")
    pchwatch("run", "-C", ci.root, "--report", ci.top / "report", "--", *step, env=ci.variables)
    assert ways(json.loads((ci.top / "report").read_text())) == (1, 1 - proofs, proofs)


@pytest.mark.parametrize(("line", "receipts"), [("", 1), (".include FILE", 0)])
def test_a_source_for_the_assembler_has_a_receipt_unless_it_may_read_a_file(runner, line, receipts):
    ci = runner()
    ci.write("more.s", "")
    ci.write("x.S", f'#include <limit.h>\n#define FILE "more.s"\n{line}\n.data\n.long LIMIT\n')
    step = ("--", ci.ccache, ci.cc, "-Ifirst", "-Istock", "-MD", "-c", "x.S", "-o", "x.o")

    def job(name):
        files = ("--state-dir", ci.top / name, "--report", ci.top / "report")
        pchwatch("run", "-C", ci.root, *files, *step, env=ci.variables)
        return json.loads((ci.top / "report").read_text())

    job("1")
    assert ways(job("2")) == (0, receipts, 1 - receipts)
    ci.write("first/limit.h", "#define LIMIT 20\n")
    assert blamed(job("3")) == [("shadowed-header", "limit.h")]
