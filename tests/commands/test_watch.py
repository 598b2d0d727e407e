import os
import shutil
import signal
import socket
import sqlite3
import subprocess
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest

from tests.support import lab
from tests.support.agent import status
from tests.support.gate import Gate
from tests.support.plain import MakeTree
from tests.support.processes import PCHWATCH, metric, pchwatch, wait_for
from tests.support.tools import long, tool

A, LONGER, TOP = lab.header(), lab.header(table=12345), lab.header(limit="TOP")
ONLY_EVENTS = ("--rescan", 3600)
NO_DEEP = ("--deep-budget", 0)


def watched_builds(agent, tree, *texts):
    """Clean builds, each one seen by the agent. Returns its last report."""
    for text in texts:
        tree.commit(text)
        report = agent.wait_for_sighting(tree.pch)
    return report


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_tree_that_comes_later_goes_stale_and_is_cured(make_tree, watch, generator):
    tree = make_tree(generator=generator, name="not/there/yet")
    agent = watch(tree.out, "--worker", "w1", "--owner", 'Team "A" <a@example.org>', *ONLY_EVENTS)
    tree.create()
    assert watched_builds(agent, tree, A, LONGER, A)["verdict"] == "stale"
    labels = {"worker": "w1", "builder": "yet", "bot_owner": 'Team "A" <a@example.org>'}
    agent.wait_for_metric("incidents_open", 1, impact="breaks", **labels)
    verdicts = ("fresh", "pending", "stale", "suspect", "unknown")
    assert [agent.metric("pchs", verdict=each, **labels) for each in verdicts] == [0, 0, 1, 0, 0]
    assert agent.metric("generated_header_changes_total") == 2
    assert agent.metric("detection_seconds_count") == 1
    (line,) = agent.logged("stale")
    assert str(tree.inc) in line
    done = pchwatch("status")
    assert (done.returncode, "incident 1, open since" in done.stdout) == (1, True)
    assert pchwatch("invalidate", tree.out).returncode == 0
    agent.wait_for_metric("incidents_open", 0)
    agent.wait_for_metric("repairs_total", 1, outcome="repaired")
    assert pchwatch("status").returncode == 0
    assert agent.process.stop() == 0


@pytest.mark.parametrize(
    ("cxx", "generator"),
    [("clang++-14", "Unix Makefiles"), long("clang++-19", "Ninja"), long("clang++-22", "Ninja")],
)
def test_a_silent_fault_is_proven_whether_or_not_the_builds_were_seen(
    make_tree, watch, tmp_path, cxx, generator
):
    tree = make_tree(cxx, generator).create()
    witness = watch(tree.root, *ONLY_EVENTS)
    watched_builds(witness, tree, A, TOP, A)
    assert tree.output() == "20"
    witness.wait_for_metric("incidents_open", 1, impact="breaks")
    latecomer = watch(tree.root, "--state-dir", tmp_path / "other", *ONLY_EVENTS)
    latecomer.wait_for_verdict("stale")
    latecomer.wait_for_metric("deep_checks_total", 1)


def test_without_deep_checks_history_makes_a_suspect_across_a_restart(make_tree, watch):
    tree = make_tree().create()
    agent = watch(tree.out, *NO_DEEP)
    watched_builds(agent, tree, A, TOP)
    agent.process.kill()
    tree.commit(A)
    assert status()["pchs"][0]["reason"] == "it has changed since it was last checked"
    said = pchwatch("check", "--quick", tree.out).stdout
    assert said.startswith("suspect"), "check uses the ledger"
    agent = watch(tree.out, *NO_DEEP)
    report = agent.wait_for_sighting(tree.pch)
    assert (report["verdict"], report["mismatches"][0]["input"]) == ("suspect", str(tree.inc))
    assert agent.metric("deep_checks_total") == 0


def test_each_pair_is_deep_checked_once(make_tree, watch):
    tree = make_tree()
    lab.healthy(tree)
    agent = watch(tree.out)
    agent.wait_for_metric("deep_checks_total", 1, outcome="same")
    agent.process.stop()
    agent = watch(tree.out)
    assert watched_builds(agent, tree, A)["evidence"] == "content"
    assert agent.metric("deep_checks_total") == 0


def test_deep_checks_wait_for_their_budget(make_tree, watch, tmp_path):
    for name in ("a", "b"):
        lab.healthy(make_tree(name=name))
    agent = watch(tmp_path, "--deep-budget", "0.0001", "--rescan", "0.1")
    agent.wait_for_metric("deep_checks_total", 1)
    for _ in range(10):
        before = agent.metric("last_report_timestamp_seconds")
        wait_for(lambda before=before: agent.metric("last_report_timestamp_seconds") > before)
    assert agent.metric("deep_checks_total") == 1
    found = sorted((each["verdict"], each["evidence"]) for each in status()["pchs"])
    assert found == [("fresh", "content"), ("pending", "size")]


def test_with_no_deep_checks_only_a_receipt_makes_a_pch_of_sizes_fresh(make_tree, watch, tmp_path):
    tree = make_tree()
    lab.healthy(tree)
    agent = watch(tree.out, *NO_DEEP)
    agent.wait_for_verdict("unknown")
    assert "deep checks are turned off" in status()["pchs"][0]["reason"]
    prover = watch(tree.out, "--state-dir", tmp_path / "other")
    prover.wait_for_metric("deep_checks_total", 1, outcome="same")
    prover.process.stop()
    assert tree.build("clean") and tree.build()  # the same bytes, for which it had found none
    agent.wait_for_verdict("fresh")
    assert agent.metric("deep_checks_total") == 0 and "receipt" in status()["pchs"][0]["reason"]


def test_an_incident_outlives_its_tree_and_the_agent(make_tree, watch):
    tree = make_tree()
    lab.revert(tree)
    agent = watch(tree.out, *ONLY_EVENTS)
    agent.wait_for_verdict("stale")
    tree.out.rename(tree.root / "renamed")
    agent.wait_for_verdict("stale", 0)
    (tree.root / "renamed").rename(tree.out)
    agent.wait_for_verdict("stale")
    shutil.rmtree(tree.out)
    agent.wait_for_metric("pchs", 0)
    assert agent.metric("incidents_open") == 1
    agent.process.kill()
    agent = watch(tree.out, *ONLY_EVENTS)
    assert agent.metric("incidents_open") == 1
    assert watched_builds(agent, tree, A)["verdict"] == "stale"
    assert [each["id"] for each in status()["incidents"]] == [1]


def test_matching_sizes_do_not_close_an_incident_that_content_proved(make_tree, watch):
    tree = make_tree()
    lab.silent_clang(tree)
    agent = watch(tree.out)
    agent.wait_for_verdict("stale")
    agent.process.stop()
    agent = watch(tree.out, *NO_DEEP)
    report = watched_builds(agent, tree, A.replace("OFFSET 0", "OFFSET 00"))
    assert (report["verdict"], report["evidence"]) == ("unknown", "size")
    assert agent.metric("incidents_open") == 1
    agent.process.stop()
    watch(tree.out).wait_for_metric("incidents_open", 0)


def test_a_backdated_input_is_noticed_from_its_event(make_tree, watch):
    tree = make_tree(ccache=None, flags="")
    lab.healthy(tree)
    agent = watch(tree.out, *ONLY_EVENTS)
    agent.wait_for_verdict("fresh")
    os.utime(tree.inc, (1_600_000_000, 1_600_000_000))
    wait_for(lambda: agent.metric("incident_start_timestamp_seconds", cause="mtime"))


def test_a_compiler_upgrade_is_noticed_at_a_rescan(make_tree, watch, tmp_path):
    link = tmp_path / "clang++"
    link.symlink_to(tool("clang++-19"))
    tree = make_tree(ccache=None)
    tree.cxx = str(link)
    lab.healthy(tree)
    agent = watch(tree.out, "--rescan", "0.2")
    agent.wait_for_verdict("fresh")
    (tmp_path / "new").symlink_to(tool("clang++-22"))
    (tmp_path / "new").replace(link)
    wait_for(lambda: agent.metric("incident_start_timestamp_seconds", cause="toolchain-change"))


def test_a_hand_written_tree_is_followed_through_clean_builds(watch, tmp_path):
    agent = watch(tmp_path / "project", *ONLY_EVENTS)
    tree = MakeTree(tmp_path / "project")
    assert watched_builds(agent, tree, A)["verdict"] == "fresh"
    tree.commit(LONGER)
    agent.wait_for_metric("incidents_open", 1, impact="harmless")


def test_a_half_written_gch_is_pending_then_unknown_if_abandoned(make_tree, watch):
    tree = make_tree("g++")
    lab.healthy(tree)
    agent = watch(tree.out, "--rescan", "0.2")
    data = tree.pch.read_bytes()
    with tree.pch.open("wb", buffering=0) as writer:
        writer.write(data[:100_000])
        agent.wait_for_verdict("pending")
    agent.wait_for_verdict("unknown")
    assert tree.build()
    agent.wait_for_verdict("fresh")
    assert not agent.logged("stale")


def test_a_real_inotify_overflow_is_counted_and_loses_nothing(make_tree, watch):
    tree = make_tree()
    lab.healthy(tree)
    assert tree.commit(LONGER)
    agent = watch(tree.out, *ONLY_EVENTS, *NO_DEEP)
    agent.wait_for_verdict("unknown")
    agent.process.signal(signal.SIGSTOP)
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 100):
        (tree.out / f"noise{number % 2}").write_bytes(b"")
    assert not tree.commit(A)
    agent.process.signal(signal.SIGCONT)
    agent.wait_for_verdict("stale")
    wait_for(lambda: agent.metric("watcher_lost_events_total") >= 1)
    assert "dropped file events" in agent.process.output
    assert watched_builds(agent, tree, LONGER)["verdict"] == "unknown", "the watches work again"


def test_a_failed_repair_backs_off_and_a_stopped_one_is_undone(make_tree, watch, tmp_path):
    gate = Gate(tmp_path / "gate")
    tree = make_tree(settings=(f"CCACHE_PREFIX={gate.script}",))
    lab.revert(tree)
    old = tree.pch.read_bytes()
    gate.set("fail")
    agent = watch(tree.out, "--repair", "--rescan", "0.1")
    wait_for(lambda: "again for 60 s" in agent.process.output)
    agent.wait_for_verdict("stale")
    agent.wait_for_metric("repairs_total", 1, outcome="failed")
    assert agent.process.stop() == 0
    gate.set("hang")
    agent = watch(tree.out, "--repair")
    compiler = gate.wait_for_caller()
    assert agent.process.stop() == 0
    assert tree.pch.read_bytes() == old and not gate.is_alive(compiler)
    assert [each["id"] for each in status()["incidents"]] == [1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("cxx", "generator"),
    [
        ("clang++", "Ninja"),
        long("g++", "Ninja"),
        long("clang++", "Unix Makefiles"),
        long("g++", "Unix Makefiles"),
    ],
)
def test_ordinary_rounds_of_edit_and_build_are_never_stale(make_tree, watch, cxx, generator):
    """25 rounds in each of four set-ups."""
    tree = make_tree(cxx, generator, settings=("CCACHE_DEPEND=1",)).create()
    agent = watch(tree.root)
    for number in range(25):
        text = (A, TOP, LONGER, A, lab.header(table=number))[number % 5]
        tree.write("Calls.td", text)
        if number % 4 == 3:
            tree.configure()
        assert tree.build() and tree.output() == ("20" if text == TOP else "10")
    wait_for(lambda: agent.wait_for_sighting(tree.pch)["verdict"] == "fresh")
    assert len(agent.logged("fresh")) > 5
    assert not agent.logged("stale")
    assert agent.metric("incident_recurrences") == 0


def test_a_buildbot_worker_is_known_by_its_files_which_are_never_run(make_tree, watch, tmp_path):
    base = tmp_path / "worker"
    for name in ("worker/clang-x86/build", "worker/lld-arm/stage1"):
        tree = make_tree(name=name)
        lab.healthy(tree)
    (base / "info").mkdir()
    (base / "info/admin").write_bytes(b"\xef\xbb\xbfA Team <a@example.org>,\r\nb@example.org\r\n")
    (base / "buildbot.tac").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w')\nworkername = 'acme-1'\npasswd = 'hunter2\\q'\n"
    )
    agent = watch(base)
    owner = "A Team <a@example.org>, b@example.org"
    for builder in ("clang-x86", "lld-arm"):
        assert agent.metric("pchs", worker="acme-1", builder=builder, bot_owner=owner) == 1
    assert not (tmp_path / "ran").exists()
    assert "hunter2" not in agent.process.output


def test_a_lone_agent_is_scraped_whatever_other_clients_do(watch, tmp_path):
    agent = watch(tmp_path)
    address = ("127.0.0.1", urlsplit(agent.url).port)
    with socket.create_connection(address), socket.create_connection(address) as other:
        other.sendall(b"POST /metrics HTTP/1.1\r\nHost: a\r\n\r\n")
        assert other.recv(100).startswith(b"HTTP/1.0 405 ")
        with urlopen(agent.url) as answer:  # while the first client stays silent
            text = answer.read()
    done = subprocess.run([tool("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    process = psutil.Process(agent.process.popen.pid)
    expected = {
        "virtual_memory_bytes": pytest.approx(process.memory_info().vms, rel=0.5),
        "resident_memory_bytes": pytest.approx(process.memory_info().rss, rel=0.5),
        "start_time_seconds": pytest.approx(process.create_time(), abs=60),
        "cpu_seconds_total": pytest.approx(sum(process.cpu_times()[:2]), abs=0.5),
        "open_fds": pytest.approx(process.num_fds(), abs=5),
        "max_fds": process.rlimit(psutil.RLIMIT_NOFILE)[0],
    }
    assert {name: metric(agent.url, f"process_{name}") for name in expected} == expected
    assert "Traceback" not in agent.process.output


def test_bad_set_ups_get_one_line_and_status_2(watch, tmp_path):
    def refusal(*args):
        done = pchwatch(*args, timeout=60)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
        return done.stderr

    assert "needs a DIR" in refusal("watch")
    assert "no ledger" in refusal("status")
    assert "do not go with it" in refusal("invalidate", tmp_path, "--incident", 1)
    assert "slash" in refusal("watch", tmp_path, "--worker", "a/b", "--hub", "http://127.0.0.1:1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in refusal("watch", tmp_path, "--metrics", f"127.0.0.1:{port}")
    assert "must have a host name" in refusal("watch", tmp_path, "--metrics", "é..b:1")
    agent = watch(tmp_path)
    assert "another agent" in refusal("watch", tmp_path)
    assert status()["agent_running"]
    agent.process.stop()
    ledger = tmp_path / "state/ledger.sqlite3"
    assert "not a directory" in refusal("watch", ledger)
    connection = sqlite3.connect(ledger)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "newer pchwatch" in refusal("watch", tmp_path)
    ledger.write_bytes(b"not a database" * 100)
    for command in (["check", tmp_path], ["status"], ["invalidate", tmp_path]):
        assert "is corrupt" in refusal(*command)
    assert ledger.read_bytes() == b"not a database" * 100


def in_namespace(script):
    """A launcher that sets up a private user and mount namespace, then runs the command there."""
    launcher = [tool("unshare"), "--user", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run([*launcher, ":"], capture_output=True).returncode:
        pytest.skip("this kernel allows no user namespaces")
    return [*launcher, f'{script}; exec "$@"', "sh"]


def test_on_a_full_disk_it_goes_on_and_writes_the_ledger_later(make_tree, watch, tmp_path):
    tree, state = make_tree(), tmp_path / "state"
    lab.healthy(tree)
    assert tree.commit(LONGER)
    state.mkdir()
    launcher = in_namespace(f"mount -t tmpfs -o size=1m tmpfs {state}")
    agent = watch(tree.out, "--rescan", "0.3", *NO_DEEP, launcher=launcher)
    inside = Path(f"/proc/{agent.process.popen.pid}/root{state}")
    with pytest.raises(OSError, match="No space"):
        (inside / "filler").write_bytes(bytes(2 << 20))
    assert not tree.commit(A)
    agent.wait_for_metric("incidents_open", 1)
    assert agent.metric("watcher_blind_spots") == 1
    assert "disk is full" in agent.process.output
    (inside / "filler").unlink()
    agent.wait_for_metric("watcher_blind_spots", 0)
    shutil.copy(inside / "ledger.sqlite3", state)
    assert [each["pch"] for each in status()["incidents"]] == [str(tree.pch)]


def test_with_too_few_watches_it_is_blind_as_the_doctor_says_until_the_fix(
    make_tree, watch, tmp_path
):
    tree = make_tree(settings=("CCACHE_DEPEND=1",))
    lab.healthy(tree)
    limit = "echo 2 >/proc/sys/user/max_inotify_watches"

    def doctor(script):
        command = [*in_namespace(script), PCHWATCH, "doctor", tree.out]
        return subprocess.run(command, capture_output=True, text=True).stdout

    (fix,) = (line.strip() for line in doctor(limit).splitlines() if "sysctl" in line)
    assert fix.startswith("sysctl -w user.max_inotify_watches=")
    agent = watch(tree.out, "--rescan", "0.3", launcher=in_namespace(limit))
    assert agent.metric("watcher_blind_spots") > 0
    assert "cannot watch" in agent.process.output
    assert watched_builds(agent, tree, TOP)["verdict"] == "fresh", "rescans still work"
    agent.process.stop()
    fixed = f"{limit}; PATH=$PATH:/sbin {fix}"
    assert "inotify-watches" not in doctor(fixed)
    assert watch(tree.out, launcher=in_namespace(fixed)).metric("watcher_blind_spots") == 0


def test_it_ends_whichever_of_its_threads_gets_the_signal(watch, tmp_path):
    agent = watch(tmp_path / "trees", "--rescan", 3600).process.popen
    threads = sorted(map(int, os.listdir(f"/proc/{agent.pid}/task")))
    state = Path(f"/proc/{agent.pid}/stat")
    wait_for(lambda: state.read_text().rpartition(") ")[2].startswith("S"), "the agent to sleep")
    os.kill(threads[1], signal.SIGTERM)
    assert agent.wait(60) == 0
