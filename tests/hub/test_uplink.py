"""The agent's side of the link, in this process, against a real hub."""

import contextlib
import http.server
import logging
import queue
import socket
import subprocess
import sys
import threading

import pytest

from pchwatch.hub_client.changes import Stream
from pchwatch.hub_client.client import Client
from pchwatch.hub_client.once import send_once
from pchwatch.hub_client.uplink import Uplink
from pchwatch.model.evidence import Difference
from pchwatch.model.state import RepairResult, TreeState
from pchwatch.protocol import codec, wire
from pchwatch.protocol.views import Command, Fleet, Invalidation
from pchwatch.util.errors import PchwatchError
from pchwatch_hub.store import commands, keys
from tests.hub.samples import PCH, TREE, fresh, stale, state
from tests.support.hub import link_settings, self_signed
from tests.support.processes import PCHWATCH_HUB, free_port, wait_for


class Controls:
    def __init__(self):
        self.repairs = queue.Queue()

    def request_proof(self, pch):
        return pch == PCH

    def request_repair(self, tree, pchs, everything, deadline, done):
        if tree == TREE:
            self.repairs.put(done)
        return tree == TREE


@pytest.fixture
def link(tmp_path):
    started = []

    def start(url, token, **more):
        uplink = Uplink(
            link_settings(url, token, tmp_path / "agent", **more), controls := Controls()
        )
        uplink.controls = controls
        uplink.start()
        started.append(uplink)
        return uplink

    yield start
    for uplink in started:
        uplink.stop()


def spooled(tmp_path):
    return sorted((tmp_path / "agent/spool/v1").glob("0*.json"))


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


def health(hub, worker="w1"):
    return (hub.status_of(worker) or {}).get("health")


@contextlib.contextmanager
def answering(status, body=b"", **headers):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_what_changed_is_sent():
    stream, others = Stream(False), [fresh(path=f"/{n}") for n in range(10)]
    stream.changes(state(fresh(), *others))
    assert stream.changes(state(fresh(), *others)) == []
    (packed,) = stream.changes(state(stale(), *others[1:]))
    report = codec.loads(wire.Report, packed.body)
    assert (report.vitals, report.trees[0].pchs, report.gone) == (None, (stale(),), ((TREE, "/0"),))


def test_the_spool_outlives_the_agent_and_a_torn_file_spoils_no_other(hub, link, tmp_path):
    token = hub.token("w1", "agent")
    away = link(nowhere(), token)
    for each in (state(fresh()), state(fresh("2")), state(stale(header="/\udcff")), state()):
        away.publish(each)
    away.stop()
    spooled(tmp_path)[1].write_bytes(b'{"stream":')
    link(hub.url, token).publish(state())
    wait_for(lambda: hub.incidents("w1") and not spooled(tmp_path), "the spool to drain")
    assert hub.first_incident()["mismatches"][0]["input"] == "/\udcff"


def test_a_full_spool_drops_routine_reports_first(hub, link, tmp_path, caplog):
    token = hub.token("w1", "agent")
    (tmp_path / "agent").mkdir()
    uplink = link(hub.url, "pchw_not_yet", spool_megabytes=0.05)
    uplink.publish(state(stale(path="/first")))
    for build in range(300):
        uplink.publish(state(fresh(str(build))))
    wait_for(lambda: any(p.name.startswith("000000000301") for p in spooled(tmp_path)), "the last")
    wait_for(lambda: len(spooled(tmp_path)) * 4096 <= 50_000, "the spool to keep its bound")
    assert caplog.text.count("the spool is full") == 1

    (tmp_path / "agent/token").write_text(token)
    wait_for(lambda: (hub.status_of("w1") or {}).get("last_report"), "the resync")
    hub.settle()
    assert [each["pch"] for each in hub.incidents("w1")] == ["/first"]
    assert hub.metric("pchwatch_pchs", verdict="fresh") == hub.metric("pchwatch_pchs") == 1


def test_reports_go_out_although_the_spool_cannot_be_written(hub, link, tmp_path, caplog):
    uplink = link(hub.url, hub.token("w1", "agent"))
    (tmp_path / "agent/spool/v1/000000000001-vital.json").symlink_to("/dev/full")
    uplink.publish(state(stale()))
    wait_for(lambda: hub.incidents("w1"), "the incident")
    assert "No space left on device" in caplog.text


def test_a_last_report_that_vanishes_from_the_spool_is_made_up_for(hub, link, tmp_path):
    uplink = link(hub.url, hub.token("w1", "agent"))
    uplink.publish(state(fresh()))
    wait_for(lambda: health(hub) == "ok" and not spooled(tmp_path), "the first report")
    (tmp_path / "agent/spool/v1/000000000002-vital.json").symlink_to("/dev/null")
    uplink.publish(state(stale()))
    wait_for(lambda: health(hub) == "stale", "the resync")


def test_one_bad_report_does_not_block_those_behind_it(hub, link, tmp_path, caplog):
    token = hub.token("w1", "agent")
    away = link(nowhere(), token)
    for each in (state(fresh()), state(fresh("2")), state(stale()), state()):
        away.publish(each)
    away.stop()
    bad = spooled(tmp_path)[1]
    bad.write_bytes(bad.read_bytes().replace(b"clang-x86", b"x" * 600))
    link(hub.url, token).publish(state())
    wait_for(lambda: hub.incidents("w1") and not spooled(tmp_path), "the spool to drain")
    assert "over the limit of 512" in caplog.text
    assert b"x" * 600 in (tmp_path / "agent/spool/v1/refused.json").read_bytes()


@pytest.mark.parametrize(
    ("status", "body"), [(200, b"<html>Sign in to the Wi-Fi"), (200, b"{}"), (400, b"Bad Request")]
)
def test_what_is_not_the_hub_neither_acknowledges_nor_refuses(link, tmp_path, status, body):
    with answering(status, body) as server:
        link(server.url, "token").publish(state(stale()))
        wait_for(lambda: sum(p.endswith("reports") for p in server.requests) > 1, "a retry")
    assert len(spooled(tmp_path)) == 1


def test_the_token_never_follows_a_redirect(tmp_path):
    with answering(200) as other:
        for status in (301, 302, 303, 307, 308):
            with answering(status, Location=other.url) as server:
                client = Client(link_settings(server.url, "token", tmp_path))
                with pytest.raises(PchwatchError, match="redirects to"):
                    client.call("/api/v1/fleet", Fleet)
    assert other.requests == []


def test_a_state_past_every_limit_still_gets_its_stale_pchs_through(hub, link):
    many = [fresh(str(n), path=f"/{n:0900}") for n in range(wire.MAX_PCHS + 5)]
    wordy = tuple(Difference("\udcff" * 5000 + str(n), "size", n, 0) for n in range(50))
    link(hub.url, hub.token("w1", "agent")).publish(state(*many, stale(differences=wordy)))
    wait_for(lambda: hub.metric("pchwatch_pchs") == wire.MAX_PCHS, "every part")
    assert [each["pch"] for each in hub.incidents("w1")] == [PCH]
    assert hub.metric("pchwatch_watcher_blind_spots") == 1


def test_an_agent_that_stops_publishing_comes_to_look_silent(make_hub, link):
    hub = make_hub(silent_after=4).start()
    uplink = link(hub.url, hub.token("w1", "agent"), rescan=0.5)
    uplink.publish(state(fresh()))
    first = wait_for(lambda: (hub.status_of("w1") or {}).get("last_report"), "the report")

    def heartbeat():
        uplink.publish(state(fresh()))
        return hub.status_of("w1")["last_report"] > first

    wait_for(heartbeat, "a heartbeat")
    assert hub.metric("pchwatch_hub_reports_total", outcome="accepted") == 1
    wait_for(lambda: health(hub) == "silent", "the silence")
    wait_for(lambda: heartbeat() and health(hub) == "ok", "the return")


@pytest.mark.parametrize(
    ("allowed", "tree", "refusal"),
    [(False, TREE, "--allow-remote-invalidate"), (True, "/etc", "does not watch")],
)
def test_the_agent_itself_refuses_whatever_the_hub_stores(hub, link, allowed, tree, refusal):
    uplink = link(hub.url, hub.token("w1", "agent"), allow_remote_invalidate=allowed)
    uplink.publish(state(stale()))
    now = hub.get("fleet")["now"]
    commands.create(hub.redis, Command("c1", "invalidate", "w1", "b", tree, "x", now, now + 600))
    assert refusal in wait_for(lambda: hub.get("commands/c1")["message"], "the refusal")
    assert uplink.controls.repairs.empty()


def test_a_command_survives_a_restart_and_a_finished_one_is_not_run_again(hub, link, tmp_path):
    token = hub.token("w1", "agent")

    def restart():
        uplink = link(hub.url, token, allow_remote_invalidate=True)
        uplink.publish(state(stale()))
        return uplink

    first = restart()
    wait_for(lambda: hub.incidents("w1"), "the incident")
    plan = hub.request("POST", "/api/v1/invalidations", hub.admin, Invalidation("w1")).json
    first.controls.repairs.get(timeout=60)
    first.stop()

    second = restart()
    done = second.controls.repairs.get(timeout=60)
    hub.redis.set(keys.RATE + "reports:w1", 1000)  # the result has to wait in the spool
    done([RepairResult(PCH, "failed", "why")])
    second.stop()

    polls = int(hub.redis.get(keys.RATE + "orders:w1"))
    third = restart()
    wait_for(lambda: int(hub.redis.get(keys.RATE + "orders:w1")) > polls + 1, "two polls")
    hub.redis.delete(keys.RATE + "reports:w1")
    route = f"commands/{plan['commands'][0]['id']}"
    assert wait_for(lambda: hub.get(route)["repairs"], "the result")[0]["outcome"] == "failed"
    assert third.controls.repairs.empty()


def test_a_wrong_worker_name_is_explained_and_loses_nothing(hub, link, tmp_path, caplog):
    link(hub.url, hub.token("other", "agent")).publish(state(stale()))
    wait_for(lambda: "speaks for the worker 'other', not 'w1'" in caplog.text, "the explanation")
    assert len(spooled(tmp_path)) == 1


def test_send_once_leaves_the_agents_trees_and_sequence_alone(hub, tmp_path):
    agent = hub.agent("w1")
    agent.report(state(fresh()))
    settings = link_settings(hub.url, agent.token, tmp_path)
    own = TreeState("/run", "run", (stale(path="/run/p"),))
    send_once(settings, state()._replace(trees=(own, TreeState(TREE, "clang-x86"))))
    assert agent.report(state(fresh(), lost_events=1))["resync"] is False
    agent.stream.restart()
    agent.report(state(fresh()))
    assert hub.metric("pchwatch_pchs", builder="clang-x86", verdict="fresh") == 1
    assert hub.metric("pchwatch_pchs", builder="run", verdict="stale") == 1
    send_once(settings, state(fresh(path="/run/p"), tree="/run", builder="run"))
    hub.settle()
    assert health(hub) == "ok"


def test_send_once_gives_up_on_a_hub_that_never_answers(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        settings = link_settings(f"http://127.0.0.1:{mute.getsockname()[1]}", "token", tmp_path)
        with pytest.raises(PchwatchError, match=r"did not answer|timed out"):
            send_once(settings, state(fresh()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_as_people_save_it(hub, tmp_path, encoding):
    settings = link_settings(hub.url + "/", "", tmp_path)
    (tmp_path / "token").write_bytes(f" {hub.admin}\r\n\r\n".encode(encoding))
    assert Client(settings).call("/api/v1/fleet", Fleet).workers == ()


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"hub": "127.0.0.1:9418"}, "must be a URL"),
        ({"hub": "file:///etc/passwd"}, "must be a URL"),
        ({"hub": "http://127.0.0.1:x"}, "must be a URL"),
        ({"hub": "http://a:b@127.0.0.1"}, "user or password"),
        ({"token_file": None}, "needs a token"),
        ({"token_file": "/dev/null"}, "on one line"),
        ({"token_file": "/dev/zero"}, "on one line"),
        ({"token_file": "/no/such"}, "No such file"),
        ({"hub": "https://127.0.0.1", "ca_file": "/dev/null"}, "no PEM certificate"),
        ({"worker": "a/b"}, "without a slash"),
        ({"state_dir": "/dev/null"}, "cannot use the spool"),
    ],
)
def test_bad_settings_are_named_at_once(tmp_path, given, complaint):
    with pytest.raises(PchwatchError, match=complaint):
        Uplink(link_settings(nowhere(), "token", tmp_path, **given), Controls())


def test_tls_with_a_private_certificate(hub, link, spawn, tmp_path, caplog):
    (cert, key), port = self_signed(tmp_path), free_port()
    options = ("--listen", f":{port}", "--tls-cert", cert, "--tls-key", key)
    server = spawn(PCHWATCH_HUB, "serve", *options, env=hub.env)
    wait_for(lambda: "serving on https" in server.output, "the server")
    url, token = f"https://127.0.0.1:{port}", hub.token("w1", "agent")
    with pytest.raises(PchwatchError, match="certificate verify failed"):
        Client(link_settings(url, token, tmp_path)).call("/api/v1/fleet", Fleet)
    cert.write_bytes(b"\xef\xbb\xbf" + cert.read_bytes().replace(b"\n", b"\r\n"))
    with caplog.at_level(logging.WARNING):
        link(url, token, ca_file=cert).publish(state(stale()))
        wait_for(lambda: hub.incidents("w1"), "the incident")
    assert "in clear" not in caplog.text


def test_the_agents_side_imports_nothing_of_the_hub():
    code = "import sys, pchwatch.hub_client.uplink, pchwatch.cli.remote; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pchwatch_hub", "redis", "celery", "fastapi", "pydantic", "jinja2"} & set(loaded)
