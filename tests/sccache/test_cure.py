"""Wrong hits of sccache: which cures last, what is said of the others, and the doctor's advice."""

import subprocess

import pytest

from tests.support.processes import pchwatch_json
from tests.support.runner import blamed, ways
from tests.support.tools import long

SHADOW = ("first/limit.h", "#define LIMIT 20\n")
ASSEMBLED = (
    'asm(".section .rodata\\ndigit: .incbin \\"digit.txt\\"\\n.text");\n'
    "extern const char digit;\nint two(void) { return digit - '0'; }\n"
)


def plain_output(ci, **variables):
    assert ci.build(**variables) == 0, ci.log
    return ci.output()


@pytest.mark.parametrize("version", [long("sccache"), "sccache-0.16"])
def test_a_cure_lasts_for_the_next_clean_build(runner, version):
    ci = runner(sccache=version)
    ci.job()
    ci.write(*SHADOW)
    assert plain_output(ci) == "10 2"
    assert (blamed(ci.job()), ci.output()) == ([("shadowed-header", "limit.h")], "20 2")
    assert "repaired" in ci.log and plain_output(ci) == "20 2"
    assert ways(ci.job()) == (0, 3, 0)


def test_one_cure_of_a_shared_store_serves_every_runner(runner, store, tmp_path):
    variables, first, second = store("webdav", "--dir-cache-time", "0"), runner(), runner(name="2")
    for ci in (first, second):
        ci.variables |= variables
    assert plain_output(first) == "10 2"
    before = set((tmp_path / "webdav").glob("?/?/?/*"))
    first.write("stock/limit.h", "#define LIMIT 11\n")
    assert plain_output(first) == "11 2"
    (new,) = set((tmp_path / "webdav").glob("?/?/?/*")) - before
    first.write("stock/limit.h", "#define LIMIT 12\n")
    assert plain_output(first) == "12 2"
    (newest,) = set((tmp_path / "webdav").glob("?/?/?/*")) - before - {new}
    newest.write_bytes(new.read_bytes())
    second.write("stock/limit.h", "#define LIMIT 12\n")
    assert plain_output(second) == "11 2"
    assert (len(first.job()["wrong"]), "repaired" in first.log) == (1, True), first.log
    assert plain_output(second) == "12 2"
    assert ways(second.job()) == (0, 3, 0)


def test_a_chain_is_cured_at_every_level(runner, store):
    ci = runner(sccache="sccache-0.16")
    ci.variables |= store("redis") | {"SCCACHE_MULTILEVEL_CHAIN": "disk,redis"}
    ci.write("two.c", ASSEMBLED)
    ci.write("digit.txt", "3")
    ci.job()
    ci.write("digit.txt", "4")
    assert (len(ci.job()["wrong"]), ci.output()) == (1, "10 4")
    ci.lose_the_local_cache()
    assert (plain_output(ci), ci.server.counters()) == ("10 4", (3, 0))


@pytest.mark.parametrize("version", ["sccache", long("sccache-0.16")])
def test_two_targets_with_one_key_are_put_right_in_each_job(runner, version):
    ci = runner(sccache=version)
    cc = f"{ci.cc} --coverage"
    rule = f"%/app: ; {ci.ccache} {cc} -c a.c -o $*/a.o && {cc} $*/a.o -o $@"
    ci.makefile = lambda _: ci.write("Makefile", f"all: first/app stock/app\n{rule}\n")
    ci.write("a.c", "int main(void) {}\n")
    for _ in range(2):
        report = ci.job(MAKEFLAGS="-B")
        assert {each["mismatches"][0]["field"] for each in report["wrong"]} == {"output"}, ci.log
        assert "one key" in ci.log and "pchwatch: repaired" not in ci.log
        for name in ("first", "stock"):
            subprocess.run([ci.root / name / "app"], check=True)
            (ci.root / name / "a.gcda").unlink()
    state = {**ci.variables, "PCHWATCH_STATE_DIR": str(ci.top / "state2")}
    for flags in ([], ["--all"], ["--only", "stock/a.o"]):
        status, report = pchwatch_json("audit", ci.root, "--repair", *flags, env=state)
        assert (status, {each["outcome"] for each in report["repairs"]}) == (3, {"unverified"})


def test_a_key_of_tokens_alone_proves_a_hit_only_if_no_line_matters(runner, store):
    ci = runner()
    ci.variables |= store("redis")
    ci.write("stock/common.h", "enum { TWO = 2 };\n")
    ci.write("two.c", "#include <line.h>\n")
    ci.write("stock/line.h", "int two(void) { return __builtin_LINE(); }\n")
    assert (ways(ci.job()), ci.output()) == ((3, 0, 0), "10 1")
    ci.write("stock/common.h", "/* a comment */\nenum { TWO = 2 };\n")
    assert ways(ci.job()) == (0, 3, 0)
    ci.write("stock/line.h", "/* a comment */\nint two(void) { return __builtin_LINE(); }\n")
    assert plain_output(ci) == "10 1"
    assert (blamed(ci.job()), ci.output()) == ([("untracked-input", "line.h")], "10 2")
    assert "one key" in ci.log and "pchwatch: repaired" not in ci.log


def test_an_edited_comment_costs_no_compile(runner):
    ci = runner()
    ci.job()
    ci.write("stock/common.h", "/* another */\nenum { TWO = 2 };\n")
    assert (ways(ci.job()), ci.server.counters()) == ((0, 3, 0), (3, 0))


def test_options_that_it_puts_in_another_order(runner):
    ci = runner(flags="--include-directory=odd -Ilater")
    ci.write("odd/limit.h", "#define LIMIT 30\n")
    ci.write("later/limit.h", "#define LIMIT 40\n")
    assert plain_output(ci) == "40 2"
    for _ in ("a hit", "a miss"):
        assert (ci.job()["status"], ci.output()) == (0, "30 2"), ci.log
        assert "pchwatch: repaired" not in ci.log
        ci.lose_the_local_cache()


def test_a_read_only_cache_is_not_called_cured(runner):
    ci = runner()
    ci.job()
    ci.write(*SHADOW)
    held = {each: each.read_bytes() for each in ci.cache.rglob("*") if each.is_file()}
    assert (ci.job(SCCACHE_LOCAL_RW_MODE="READ_ONLY")["status"], ci.output()) == (0, "20 2")
    assert "read-only" in ci.log and "pchwatch: repaired" not in ci.log, ci.log
    assert held == {each: each.read_bytes() for each in ci.cache.rglob("*") if each.is_file()}


@pytest.mark.parametrize("version", ["sccache", long("sccache-0.16")])
@pytest.mark.parametrize("name", ["SCCACHE_DIRECT", "SCCACHE_EXTRAFILES"])
def test_the_doctors_advice_closes_the_hole(runner, name, version):
    ci, is_of_a_header = runner(sccache=version), name == "SCCACHE_DIRECT"
    ci.write("site.flags", "-fsigned-char")
    ci.write("two.c", "char sign = -1;\nint two(void) { return sign < 0 ? 2 : 5; }\n")
    ci.write("gcc", f'#!/bin/sh\nexec {ci.cc} $(cat {ci.root}/site.flags) "$@"\n')
    ci.cc = ci.root / "gcc"
    ci.cc.chmod(0o755)

    def fixes():
        assert ci.job()["status"] == 0
        env = {**ci.variables, "PCHWATCH_STATE_DIR": str(ci.top / f"state{ci.jobs}")}
        report = pchwatch_json("doctor", ci.root, env=env)[1]
        findings = report["findings"] + report["notes"]
        return [each["fix"] for each in findings if name in (each["fix"] or "")]

    (fix,) = fixes()
    shown = subprocess.check_output(["sh", "-c", f'{fix}\nprintf %s "${name}"'], text=True)
    ci.variables[name] = shown
    assert plain_output(ci) == "10 2"
    ci.write(*(SHADOW if is_of_a_header else ("site.flags", "-funsigned-char")))
    assert plain_output(ci) == ("20 2" if is_of_a_header else "10 5")
    assert not fixes()
