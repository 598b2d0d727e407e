"""Real agents on real poisoned trees, with a real hub."""

import json
import os
import shutil
import subprocess

import pytest

from pchwatch_hub.store import keys
from tests.support import lab
from tests.support.misses import ALL, Project
from tests.support.objects import Small
from tests.support.processes import PCHWATCH, pchwatch, wait_for
from tests.support.tools import long, tool


def watch(spawn, hub, token, worker, directory, state_dir, *flags):
    options = ("--hub", hub.url, "--worker", worker, "--owner", "team", "--state-dir", state_dir)
    return spawn(PCHWATCH, "watch", directory, *options, *flags, env={"PCHWATCH_TOKEN": token})


def pchs(hub, worker, verdict):
    return hub.metric("pchwatch_pchs", worker=worker, verdict=verdict)


@pytest.mark.long
def test_a_revert_shows_at_the_hub_and_a_remote_invalidate_cures_it(
    hub, spawn, make_tree, tmp_path
):
    tree = make_tree()
    tree.root.mkdir()
    token = hub.token("w1", "agent")
    watch(spawn, hub, token, "w1", tree.root, tmp_path / "s", "--allow-remote-invalidate")
    lab.revert(tree)
    wait_for(lambda: pchs(hub, "w1", "stale") == 1, "the hub to show it stale")
    (incident,) = hub.incidents("w1")
    assert (incident["pch"], incident["cause"]) == (str(tree.pch), "poisoned-cache")

    env = {"PCHWATCH_TOKEN": hub.token("alice", "operator", "w1")}
    done = pchwatch("invalidate", "--hub", hub.url, "--worker", "w1", "--wait", "--json", env=env)
    (command,) = json.loads(done.stdout)["commands"]
    assert (done.returncode, [each["outcome"] for each in command["repairs"]]) == (0, ["repaired"])
    assert hub.get(f"incidents/{incident['id']}")["incident"]["closed_at"]
    assert (pchs(hub, "w1", "fresh"), hub.metric("pchwatch_incidents_open")) == (1, 0)
    assert hub.metric("pchwatch_repairs_total", outcome="repaired") == 1
    assert tree.commit(lab.header()) and tree.output() == "10"


def test_a_worker_with_no_history_is_caught_through_a_shared_cache(hub, spawn, make_tree, tmp_path):
    tree = make_tree(settings=(f"CCACHE_REMOTE_STORAGE=file:{tmp_path / 'remote'}",))
    lab.healthy(tree)
    assert tree.commit(lab.header(limit="TOP")) and tree.output() == "20"
    built_by_first = tree.pch.read_bytes()
    quiet = ("--deep-budget", "0")
    token = hub.token("first", "agent")
    first = watch(spawn, hub, token, "first", tree.out, tmp_path / "first", *quiet)
    wait_for(lambda: pchs(hub, "first", "unknown") == 1, "the first worker's sighting")
    first.stop()

    shutil.rmtree(tree.root / "ccache")
    assert tree.commit(lab.header()) and tree.output() == "20"  # it should print 10
    assert tree.pch.read_bytes() == built_by_first
    assert pchwatch("check", "--quick", tree.out).returncode == 3  # its records cannot tell
    watch(spawn, hub, hub.token("second", "agent"), "second", tree.out, tmp_path / "second", *quiet)
    wait_for(lambda: pchs(hub, "second", "stale") == 1, "the second worker to be caught")
    assert [each["impact"] for each in hub.incidents("second")] == ["breaks"]
    assert (pchs(hub, "first", "unknown"), hub.incidents("first")) == (1, [])


def test_an_agent_repairs_alone_and_a_killed_one_tells_the_hub_later(
    make_hub, spawn, make_tree, tmp_path
):
    hub, tree = make_hub(), make_tree()
    hub.start_redis()
    lab.revert(tree)
    arguments = (spawn, hub, hub.token("w1", "agent"), "w1", tree.out, tmp_path / "s", "--repair")
    agent = watch(*arguments)
    spool = tmp_path / "s/spool/v1"
    wait_for(lambda: any(b'"repaired":1' in p.read_bytes() for p in spool.iterdir()), "the repair")
    agent.kill()
    watch(*arguments)
    hub.start_worker(wait=False)
    hub.start_api()
    wait_for(lambda: not list(spool.iterdir()) and pchs(hub, "w1", "fresh") == 1, "the spool")
    hub.settle()
    assert len(hub.redis.keys(keys.INCIDENT + "*")) == 1
    assert hub.first_incident()["incident"]["closed_at"]


def test_an_agent_refills_a_hub_that_lost_everything(make_hub, spawn, make_tree, tmp_path):
    hub, tree = make_hub(tokens_file=tmp_path / "tokens.json").start(), make_tree()
    lab.revert(tree)
    token = hub.console("token", "add", "w1", "--role", "agent").stdout.strip()
    watch(spawn, hub, token, "w1", tree.out, tmp_path / "s")
    wait_for(lambda: pchs(hub, "w1", "stale") == 1, "the first report")
    hub.processes["redis"].kill()
    shutil.rmtree(hub.directory / "appendonlydir")
    hub.start_redis()
    wait_for(lambda: pchs(hub, "w1", "stale") == 1, "the refill", timeout=120)
    assert hub.metric("pchwatch_incidents_open") == 1


def test_run_reports_without_an_agent(hub, make_tree):
    tree = make_tree()
    lab.revert(tree)
    env = {"PCHWATCH_TOKEN": hub.token("w1", "agent"), "PCHWATCH_HUB": hub.url}
    command = ("-C", tree.out, "--", "cmake", "--build", tree.out)
    assert pchwatch("run", *command, env={**env, "PCHWATCH_WORKER": "w1"}).returncode == 0
    hub.settle()
    assert (hub.status_of("w1")["health"], hub.status_of("w1")["last_report"]) == ("ok", None)


@pytest.mark.long
@pytest.mark.parametrize("how", ["--incident", "--worker"])
def test_a_wrong_object_is_an_incident_that_a_remote_repair_cures(hub, spawn, tmp_path, how):
    tree, token = Small(tmp_path / "tree").shadowed(), hub.token("w1", "agent")
    watch(spawn, hub, token, "w1", tree.root, tmp_path / "s", "--allow-remote-invalidate")
    (incident,) = wait_for(lambda: hub.incidents("w1"), "an incident")
    assert (incident["kind"], incident["cause"]) == ("object", "shadowed-header")
    assert hub.first_incident()["mismatches"][0]["input"] == str(tree.root / "override/limit.h")
    assert hub.metric("pchwatch_wrong_artefacts", kind="object") == 1
    assert (hub.metric("pchwatch_pchs"), hub.metric("pchwatch_bad_pch_workers")) == (0, None)

    env = {"PCHWATCH_TOKEN": hub.token("alice", "operator", "w1")}
    which = incident["id"] if how == "--incident" else "w1"
    done = pchwatch("invalidate", "--hub", hub.url, how, which, "--wait", env=env)
    assert (done.returncode, done.stdout.split()[0]) == (0, "repaired"), done.stdout
    assert (hub.incidents("w1"), hub.metric("pchwatch_wrong_artefacts")) == ([], 0)
    assert hub.status_of("w1")["health"] == "ok"
    assert tree.clean().build() and tree.output() == "20"


def test_run_tells_the_hub_of_a_wrong_object_and_of_its_cure(hub, tmp_path):
    tree, env = Small(tmp_path / "tree").shadowed(), {"PCHWATCH_TOKEN": hub.token("w1", "agent")}
    assert not tree.run("--hub", hub.url, "--worker", "w1", "--no-repair", env=env)
    wait_for(lambda: hub.incidents("w1"), "an incident")
    assert tree.clean().run("--hub", hub.url, "--worker", "w1", env=env)
    wait_for(lambda: hub.first_incident()["incident"]["closed_at"], "the incident to close")
    assert hub.status_of("w1")["builders"][0]["objects"] == 2


def test_run_tells_the_hub_of_lost_hits_across_a_builders_trees(hub, tmp_path):
    tree = Project(tmp_path)
    tree.environment["PCHWATCH_TOKEN"] = hub.token("w1", "agent")
    for job in ("job-1", "job-2"):
        tree.move(job)
        report = tree.build("--hub", hub.url, "--worker", "w1", "--builder", "b")
    wait_for(lambda: hub.metric("pchwatch_misses_total", cause="path-changed") == ALL, "the cause")
    assert hub.metric("pchwatch_compiles_total", result="miss") == 2 * ALL
    seconds = hub.status_of("w1")["builders"][0]["use"]["seconds"]["path-changed"]
    assert seconds == report["causes"][0]["seconds"]
    assert hub.metric("pchwatch_miss_seconds_total", cause="path-changed") == seconds


def test_without_an_agent_run_and_the_doctor_fill_the_workers_page(hub, tmp_path):
    tree, link = Project(tmp_path), ("--hub", hub.url, "--worker", "w1", "--builder", "b")
    tree.environment |= {"PCHWATCH_TOKEN": hub.token("w1", "agent"), "PCHWATCH_HUB": hub.url}
    tree.build(*link)
    tree.edit("include/common.h")
    tree.build(*link)
    tree.doctor("--worker", "w1")
    hub.settle()
    assert hub.get("workers/w1")["diagnoses"] == [], "only the flag sends them"
    said = tree.doctor(*link)[1]
    hub.settle()
    found = hub.get("workers/w1")
    (cause,), (diagnosis,) = found["builds"][0]["causes"], found["diagnoses"]
    assert [each["misses"] for each in found["builds"]] == [ALL - 1, ALL]
    assert (cause["cause"], cause["header"]) == ("header-changed", "src/include/common.h")
    ids = [each["id"] for each in said["findings"] + said["notes"]]
    assert [each["id"] for each in diagnosis["findings"]] == ids != []


@pytest.mark.parametrize("how", ["--incident", long("--worker")])
def test_one_fault_is_one_incident_and_one_repair_cures_all_of_it(hub, spawn, tmp_path, how):
    (root := tmp_path / "tree").mkdir()
    rule = "command = ccache gcc -Iover -Istock -MD -MF $out.d -c $in -o $out\n  depfile = $out.d"
    steps = "".join(f"build f{n}.o: cc f{n}.c\n" for n in range(25))
    (root / "build.ninja").write_text(f"rule cc\n  {rule}\n  deps = gcc\n{steps}")
    for number in range(25):  # more than a tree may have incidents
        header = "other.h" if number == 24 else "word.h"
        (root / f"f{number}.c").write_text(f"#include <{header}>\nchar w{number}[] = WORD;\n")

    def build_with(directory, word):
        (root / directory).mkdir(exist_ok=True)
        for header in ("word.h", "other.h"):
            (root / directory / header).write_text(f'#define WORD "{word}"\n')
            os.utime(root / directory / header, (0, 0))
        for each in root.glob("*.o"):
            each.unlink()
        settings = {"CCACHE_SLOPPINESS": "include_file_ctime"}
        subprocess.run([tool("ninja"), "-C", root], check=True, env=os.environ | settings)

    def still_wrong():
        return sum(b"old word" in each.read_bytes() for each in root.glob("*.o"))

    (root / "over").mkdir()
    build_with("stock", "old word")
    build_with("over", "new word")
    assert still_wrong() == 25
    token, env = hub.token("w1", "agent"), {"PCHWATCH_TOKEN": hub.admin}
    watch(spawn, hub, token, "w1", root, tmp_path / "s", "--allow-remote-invalidate")
    wait_for(lambda: sorted(each["files"] for each in hub.incidents("w1")) == [1, 24], "both")
    number = max(hub.incidents("w1"), key=lambda each: each["files"])["id"]
    assert len(hub.get(f"incidents/{number}")["fault"]["paths"]) == 24
    which, left = (number, 1) if how == "--incident" else ("w1", 0)
    done = pchwatch("invalidate", "--hub", hub.url, how, which, "--wait", env=env)
    assert (done.returncode, still_wrong(), len(hub.incidents("w1"))) == (0, left, left)
    assert len(hub.incident_ids()) == 2
