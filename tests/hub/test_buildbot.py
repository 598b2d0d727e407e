"""The hub polls a real Buildbot master. A stand-in plays the faults that a real one won't."""

import contextlib
import http.server
import json
import shlex
import threading
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from pchwatch.triage.master import Master
from pchwatch_hub.store import keys
from pchwatch_hub.tasks import buildbot as polling
from tests.hub.samples import TREE, fresh, stale, state
from tests.support import lab
from tests.support.buildbot import ADMIN, AUTHOR, BUILDERS, WORKER, buildbot  # noqa: F401
from tests.support.processes import pchwatch, wait_for
from tests.support.tools import tool

LAST_POLL = "pchwatch_hub_buildbot_last_poll_timestamp_seconds"


def test_a_build_that_fails_on_a_poisoned_cache_opens_an_incident_with_no_agent(
    buildbot,  # noqa: F811
    make_hub,
    make_tree,
    tmp_path,
):
    hub = make_hub(buildbot_url=buildbot.url, buildbot_interval=1, buildbot_rate=100).start()

    def run(command, **options):
        build = buildbot.build(command, **options)
        for _ in range(2):  # the first poll may have begun before the build ended
            now = time.time()
            wait_for(lambda: hub.metric(LAST_POLL) > now, "a poll")  # noqa: B023
        hub.settle()
        return build

    (tmp_path / "typo.cpp").write_text("int main() { return 0 }\n")
    typo = run(shlex.join([tool("clang++"), "-fsyntax-only", str(tmp_path / "typo.cpp")]))
    assert hub.get("fleet")["workers"] == []
    wait_for(lambda: buildbot.messages("wrapped") == [typo["buildid"]], "the blame for the typo")

    tree = make_tree()
    lab.revert(tree)
    compiling = shlex.join(["cmake", "--build", str(tree.out)])
    failed = run(compiling, comments="Fix a typo\n\nAt length.")
    run(compiling)
    (incident,) = hub.incidents(WORKER)
    detail = hub.get(f"incidents/{incident['id']}")
    assert [each["url"] for each in detail["builds"]][:1] == [buildbot.page(failed)]
    assert len(detail["builds"]) == 2
    assert detail["builds"][0]["changes"][0].endswith(f" Fix a typo ({AUTHOR})")
    assert detail["builds"][0]["directory"] == str(buildbot.worker_dir / BUILDERS[0])
    assert detail["builds"][0]["failures"][0]["input"] == str(tree.inc)
    labels = {"worker": WORKER, "builder": BUILDERS[0], "bot_owner": ADMIN, "impact": "breaks"}
    assert hub.metric("pchwatch_incidents_open", **labels) == 1
    assert hub.metric("pchwatch_last_report_timestamp_seconds") is None
    page = hub.request("GET", f"/incidents/{incident['id']}", hub.admin).body.decode()
    assert "Calls.inc" in page and "Fix a typo" in page and buildbot.page(failed) in page
    assert failed["buildid"] in buildbot.messages("unfiltered")
    assert buildbot.messages("wrapped") == [typo["buildid"]]

    run("true", builder=BUILDERS[1])
    assert len(hub.incidents(WORKER)) == 1
    assert pchwatch("invalidate", tree.out).returncode == 0
    assert run(compiling)["results"] == 0
    assert hub.incidents(WORKER) == []

    ids = [typo["buildid"], failed["buildid"]]  # as the cursor asks after several running builds
    found = Master(buildbot.url).page("builds", buildid__eq=ids, order="buildid", limit=100)
    assert [each["buildid"] for each in found] == ids

    # A hub that comes late reads the same history, and pages nobody for what is over.
    hub.wipe()
    wait_for(lambda: hub.metric(LAST_POLL), "a poll from the start")
    hub.settle()
    assert hub.get("fleet")["workers"] == []


STALE_LOG = (
    "ofatal error: file '/b/x/Calls.inc' has been modified since the precompiled header "
    "'lib/CodeGen/cmake_pch.hxx.pch' was built: size changed (was 100, now 96)\n"
)


class StandIn(http.server.BaseHTTPRequestHandler):
    """One builder, "Clang (x86)", whose directory is /b/clang-x86, on one worker, w1."""

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        route, query = url.path.removeprefix("/api/v2/").split("/"), parse_qs(url.query)
        server.requests.append((time.monotonic(), "/".join(route)))
        if status := server.faults.get("/".join(route)):
            self.send_response(status)
            self.send_header("Location", server.elsewhere)
            self.end_headers()
            return
        name = route[::2][-1].replace("contents", "logchunks")
        body = json.dumps({name: self.records(name, route, query)}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def records(self, name, route, query):
        if name == "builds":
            ids = route[1:] if route[0] == "builds" and route[1:] else query.get("buildid__eq")
            found = [
                build
                for build in self.server.builds
                if (ids is None or str(build["buildid"]) in ids)
                and build["buildid"] > int(query.get("buildid__gt", [0])[0])
                and ("results__eq" not in query or str(build["results"]) in query["results__eq"])
            ]
            order = -1 if query.get("order") == ["-buildid"] else 1
            return found[::order][: int(query.get("limit", [1])[0])]
        return {
            "builders": [{"builderid": 1, "name": "Clang (x86)"}],
            "workers": [{"workerid": 1, "name": "w1", "workerinfo": {"admin": "a@x,\n b@x\n"}}],
            "steps": [{"stepid": 1, "buildid": 1, "name": "compile", "results": 2}],
            "logs": [{"logid": 1, "stepid": 1, "name": "stdio", "type": "s", "num_lines": 1}],
            "logchunks": [{"content": STALE_LOG}],
            "changes": [{"revision": None, "author": 7}],
        }[name]

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def stand_in():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.builds, server.faults, server.requests = [], {}, []
        server.url = server.elsewhere = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def master(hub):
    def add(results, age=0):
        at = time.time() - age
        ids = {"buildid": len(server.builds) + 1, "number": len(server.builds) + 1}
        server.builds.append(
            {**ids, "builderid": 1, "workerid": 1, "started_at": at, "complete_at": at}
            | {"complete": results is not None, "results": results}
            | {"properties": {"builddir": ["/b/clang-x86", "Worker"]}}
        )
        return server.builds[-1]

    def poll(**options):
        polling.poll(hub.redis, Master(server.url, **options))
        hub.settle()

    with stand_in() as server:
        server.add, server.poll = add, poll
        yield server


def test_no_master_is_polled_unless_one_is_configured(hub):
    wait_for(lambda: hub.metric("pchwatch_hub_last_task_timestamp_seconds"), "the periodic task")
    assert hub.metric(LAST_POLL) is None
    assert not hub.redis.exists(keys.LEASE + "pchwatch.poll_buildbot")


def test_a_failure_joins_the_agents_incident_which_a_green_build_does_not_close(hub, master):
    agent = hub.agent("w1")
    agent.report(state(stale()))
    master.add(2)
    master.poll()
    master.add(0)
    master.poll()
    assert [each["id"] for each in hub.incidents("w1")] == [hub.first_id]
    assert [each["number"] for each in hub.first_incident()["builds"]] == [1]
    agent.report(state(fresh()))
    assert hub.incidents("w1") == []


def test_an_agent_takes_over_the_incident_that_a_log_opened(hub, master):
    master.add(2)
    master.poll()
    assert hub.status_of("w1")["bot_owner"] == "a@x, b@x"
    hub.agent("w1").report(state(stale()))
    assert [(i["id"], i["tree"], i["cause"]) for i in hub.incidents("w1")] == [
        (hub.first_id, TREE, "poisoned-cache")
    ]
    assert hub.incidents("w1")[0]["builder"] == "Clang (x86)", "so that it pages only once"


def test_a_failure_that_the_agent_has_repaired_meanwhile_opens_nothing(hub, master):
    master.add(2)
    hub.agent("w1").report(state(stale()), state(fresh()))
    master.poll()
    assert hub.incidents("w1") == []
    assert len(hub.first_incident()["builds"]) == 1


def test_the_cursor_pages_on_and_comes_back_for_a_build_that_was_running(hub, master):
    master.poll()
    slow = master.add(None)
    for _ in range(2 * polling.PAGE + 10):
        master.add(6)  # cancelled
    master.add(2, age=3 * 86400)
    master.poll()
    assert hub.incidents("w1") == []
    slow.update(complete=True, results=2)
    master.poll()
    assert [each["number"] for each in hub.first_incident()["builds"]] == [1]
    master.requests.clear()
    master.poll()
    assert [route for _, route in master.requests] == ["builds"]


def test_errors_lose_no_build_and_one_unreadable_build_blocks_no_other(hub, master):
    master.add(2)
    master.add(2)
    master.faults = {"builds": 500}
    master.poll()
    master.faults = {"builds/1/steps": 500}
    master.poll()
    assert [each["number"] for each in hub.first_incident()["builds"]] == [2]
    master.faults = {}
    master.poll()
    assert sorted(each["number"] for each in hub.first_incident()["builds"]) == [1, 2]


def test_a_build_that_can_never_be_read_is_given_up(hub, master):
    master.add(2)
    master.faults = {"builds/1/steps": 500}
    for _ in range(8):
        master.poll()
    assert [route for _, route in master.requests].count("builds/1/steps") == 5


def test_a_redirect_to_another_server_is_not_followed(hub, master):
    with stand_in() as other:
        master.faults, master.elsewhere = {"builds": 302}, other.url + "api/v2/builds"
        master.poll()
        assert (len(master.requests), other.requests) == (1, [])


def test_requests_keep_to_the_rate_and_polls_do_not_overlap(make_hub):
    with stand_in() as server:
        hub = make_hub(buildbot_url=server.url, buildbot_interval=1, buildbot_rate=2)
        build = {"buildid": 1, "number": 1, "builderid": 1, "workerid": 1, "complete": True}
        server.builds.append({**build, "results": 2, "complete_at": time.time()})
        began = time.monotonic()
        hub.start().start_worker("replica")
        wait_for(lambda: hub.incidents("w1"), "the incident")
    routes = [route for _, route in server.requests]
    last = routes.index("builds/1")
    assert routes[:last].count("builds") == 2
    assert server.requests[last][0] - began >= last / 2
