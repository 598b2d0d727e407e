"""The blame filter, the REST client and `triage URL`, against a real master and worker."""

import shlex

import pytest

from pchwatch.buildbot import is_message_needed
from pchwatch.triage.fetching import TooLarge
from pchwatch.triage.master import Master
from tests.support import lab
from tests.support.buildbot import AUTHOR, BUILDERS, WORKER, buildbot  # noqa: F401
from tests.support.processes import pchwatch, pchwatch_json, wait_for
from tests.triage.samples import STALE

# ruff: noqa: F811

PRINT_STALE = f"printf %s {shlex.quote(STALE)}"
FILTERS = ("wrapped", "function")


def assert_held_back(buildbot, build):
    number = build["buildid"]
    held = f"held back the message for build {number}:"
    wait_for(lambda: buildbot.master_log.count(held) == len(FILTERS), "both filters")
    wait_for(lambda: number in buildbot.messages("unfiltered"), "the unfiltered message")
    assert not any(number in buildbot.messages(name) for name in FILTERS)


def assert_reported(buildbot, build):
    wait_for(lambda: all(build["buildid"] in buildbot.messages(name) for name in FILTERS))


@pytest.mark.long
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_poisoned_cache_is_not_blamed_on_the_change(buildbot, make_tree, generator):
    tree = make_tree(generator=generator)
    lab.revert(tree)
    build = buildbot.build("true", shlex.join(["cmake", "--build", str(tree.out)]))

    assert_held_back(buildbot, build)
    status, report = pchwatch_json("triage", buildbot.page(build))
    assert (status, report["fault"], report["other_errors"]) == (1, "worker", 0)
    assert (report["builder"], report["worker"]) == (BUILDERS[0], WORKER)
    (finding,) = report["findings"]
    assert (finding["pch"], finding["input"]) == (str(tree.pch), str(tree.inc))


def test_a_syntax_error_is_reported(buildbot, make_tree):
    tree = make_tree().create()
    tree.write("main.cpp", "int main() { oops }\n")
    build = buildbot.build(shlex.join(["cmake", "--build", str(tree.out)]))

    assert_reported(buildbot, build)
    status, report = pchwatch_json("triage", buildbot.page(build))
    assert (status, report["pch_failure"], report["other_errors"]) == (0, False, 1)


@pytest.mark.parametrize(
    "commands",
    [
        (f"{PRINT_STALE}; echo 'a.cpp:1:1: error: oops' >&2; exit 1",),
        (f"{PRINT_STALE}; exit 1", "exit 1"),
        (f"{PRINT_STALE}; kill -KILL $$",),
        ("echo 'error: C++14 was enabled in PCH file but is currently disabled'; exit 1",),
        (PRINT_STALE, "exit 1"),
    ],
    ids=["another error", "a silent step", "killed", "flags", "stale in a step that passed"],
)
def test_anything_but_stale_pchs_alone_is_reported(buildbot, commands):
    assert_reported(buildbot, buildbot.build(*commands))


def test_the_whole_of_a_long_log_is_read(buildbot, tmp_path):
    (tmp_path / "stale").write_text(STALE)
    noise = "seq -f 'compiling %g' 12000"
    assert_held_back(buildbot, buildbot.build(f"{noise}; cat {tmp_path}/stale; exit 1"))
    late_error = f"cat {tmp_path}/stale; {noise}; echo 'ld: error: oops'; exit 1"
    assert_reported(buildbot, buildbot.build(late_error))


def test_the_client_reads_every_line_once_even_when_a_page_is_too_large(buildbot, monkeypatch):
    monkeypatch.setattr("pchwatch.triage.master._MAX_JSON_BYTES", 20_000)
    build = buildbot.build("seq -f 'line %g' 6000")
    (log,) = buildbot.get(f"builds/{build['buildid']}/steps/step0/logs/stdio")
    lines = b"".join(Master(buildbot.url).log_chunks(log)).decode().splitlines()
    assert [x for x in lines if x.startswith("line ")] == [f"line {n + 1}" for n in range(6000)]


@pytest.mark.parametrize(
    "build",
    [
        None,
        {},
        {"results": 2},
        {"results": 2, "steps": []},
        {"results": 2, "steps": [{"results": 2, "name": "compile"}]},
        {
            "results": 2,
            "steps": [{"results": 2, "logs": [{"type": "s", "name": "stdio", "num_lines": 3}]}],
        },
    ],
)
def test_a_filter_that_cannot_read_the_build_lets_the_message_through(build):
    assert is_message_needed(build) is True


@pytest.mark.parametrize(
    ("build_result", "step_result", "needed"),
    [(2, 2, False), (4, 2, True), (0, 2, True), (2, 4, True), (2, 6, True)],
)
def test_only_a_plain_failure_is_ever_held_back(build_result, step_result, needed):
    content = "".join(f"e{line}\n" for line in STALE.splitlines())
    log = {"type": "s", "name": "stdio", "num_lines": 4, "content": {"content": content}}
    steps = [{"name": "compile", "results": step_result, "logs": [log]}]
    assert is_message_needed({"buildid": 1, "results": build_result, "steps": steps}) is needed


def test_every_form_of_a_builds_url_gives_the_same_report(buildbot, tmp_path):
    (tmp_path / "stale").write_text(STALE)
    build = buildbot.build(f"cat {tmp_path}/stale; exit 1", builder=BUILDERS[1])
    page = buildbot.page(build)
    (log,) = buildbot.get(f"builds/{build['buildid']}/steps/step0/logs/stdio")
    _, expected = pchwatch_json("triage", page)
    assert (expected["fault"], expected["builder"]) == ("worker", BUILDERS[1])
    for url in (
        page.replace("#/", "#"),
        f"{page}/steps/1/logs/stdio",
        f"{buildbot.url}#/builders/{BUILDERS[1]}/builds/{build['number']}",
        f"{buildbot.url}api/v2/builds/{build['buildid']}",
        f"{buildbot.url}api/v2/logs/{log['logid']}/raw",
        f"{buildbot.url}api/v2/builds/{build['buildid']}/steps/step0/logs/stdio/raw_inline",
    ):
        assert pchwatch_json("triage", url) == (1, expected), url


def test_urls_that_name_no_finished_build_are_refused(buildbot, tmp_path):
    running = buildbot.submit(f"until test -e {tmp_path}/go; do sleep 0.1; done")
    try:
        for url, cause in {
            buildbot.page(running): "still running",
            f"{buildbot.url}#/builders/1/builds/99999": "404",
            f"{buildbot.url}#/builders": "names no build",
            buildbot.url: "web page",
        }.items():
            done = pchwatch("triage", url)
            assert (done.returncode, done.stdout) == (2, "")
            assert cause in done.stderr
    finally:
        (tmp_path / "go").touch()
        wait_for(lambda: buildbot.get(f"builds/{running['buildid']}")[0]["complete"])


def test_the_client_pages_filters_and_bounds_its_reads(buildbot):
    builds = [buildbot.build("seq 1000; exit 1") for _ in range(3)]
    master = Master(buildbot.url, page_size=2, max_log_bytes=1000)
    since = builds[0]["buildid"]

    assert list(master.each("builds", order="buildid", buildid__ge=since)) == builds
    assert [c["author"] for c in master.each(f"builds/{since}/changes")] == [AUTHOR]
    assert master.build_url(builds[0]) == buildbot.page(builds[0])
    with pytest.raises(TooLarge):
        master.triage(builds[0])
    # The master still serves logs after we gave up on one.
    assert Master(buildbot.url, page_size=1).triage(builds[0]).other_errors == 1
