"""Every route with every role, and the life of a token."""

import json
import secrets
import socket

import pytest
from fastapi import Request

from pchwatch.protocol import wire
from pchwatch.protocol.views import Invalidation
from pchwatch_hub.api import auth
from pchwatch_hub.store import tokens
from tests.hub.samples import build, fresh, report_of, send, stale, state
from tests.support.hub import self_signed
from tests.support.processes import free_port
from tests.support.tools import long

CALLERS = "none unknown revoked agent other-agent viewer operator other-operator admin".split()  # noqa: SIM905
OPEN = (200,) * 9
READ = (401, 401, 401, 403, 403, 200, 200, 200, 200)
OPERATE = (401, 401, 401, 403, 403, 403, 200, 403, 200)
SUBMIT = (401, 401, 401, 403, 403, 403, 303, 403, 303)
ADMIN = (401, 401, 401, 403, 403, 403, 403, 403, 200)
OWN_AGENT = (401, 401, 401, 200, 403, 403, 403, 403, 200)
ROUTES = {
    "GET /healthz": OPEN,
    "GET /readyz": OPEN,
    "GET /metrics": OPEN,
    "GET /openapi.json": (401, 401, 401, 200, 200, 200, 200, 200, 200),
    "GET /": READ,
    "GET /incidents/{incident}": READ,
    "GET /incidents": READ,
    "GET /workers/{worker}": READ,
    "GET /repairs/{plan}": READ,
    "GET /audit": ADMIN,
    "GET /pipelines": READ,
    "GET /builds/{build}": READ,
    "GET /stores": READ,
    "GET /api/v1/builds": READ,
    "GET /api/v1/builds/{build}": READ,
    "POST /api/v1/workers/{worker}/builds": OWN_AGENT,
    "POST /incidents/{incident}/repair": SUBMIT,
    "POST /incidents/{incident}/acknowledge": SUBMIT,
    "POST /workers/{worker}/repair": SUBMIT,
    "GET /login": OPEN,
    "POST /login": (401, 401, 401, 403, 403, 303, 303, 303, 303),
    "POST /logout": (303,) * 9,
    "POST /api/v1/workers/{worker}/reports": OWN_AGENT,
    "POST /api/v1/workers/{worker}/snapshots": OWN_AGENT,
    "POST /api/v1/workers/{worker}/orders": OWN_AGENT,
    "GET /api/v1/fleet": READ,
    "GET /api/v1/incidents/{incident}": READ,
    "GET /api/v1/commands/{command}": READ,
    "GET /api/v1/workers/{worker}": READ,
    "GET /api/v1/incidents": READ,
    "GET /api/v1/plans/{plan}": READ,
    "POST /api/v1/incidents/{incident}/acknowledgement": OPERATE,
    "POST /api/v1/invalidations": OPERATE,
    "GET /api/v1/audit": ADMIN,
}


def test_every_route_with_every_role(hub):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    callers = {
        "none": None,
        "unknown": "pchw_unknown",
        "revoked": hub.token("revoked", "admin"),
        "agent": agent.token,
        "other-agent": hub.token("w2", "agent"),
        "viewer": hub.token("viewer", "viewer"),
        "operator": hub.token("operator", "operator", "w3", "w1"),
        "other-operator": hub.token("other", "operator", "w2"),
        "admin": hub.admin,
    }
    tokens.revoke(hub.redis, "revoked")
    plan = hub.request("POST", "/api/v1/invalidations", hub.admin, Invalidation("w1")).json
    names = {"worker": "w1", "incident": hub.first_id, "command": plan["commands"][0]["id"]}
    names |= {"plan": plan["id"], "build": send(agent, build())[0]}
    bodies = {
        "acknowledgement": b"{}",
        "reports": agent.batch(),
        "snapshots": wire.Snapshot(1, state(fresh(), tree="/other")),
        "builds": report_of(build()),
        "orders": wire.Poll(1),
        "invalidations": Invalidation("w1"),
    }

    def status(route, token):
        method, path = route.split()
        body = bodies.get(path.rpartition("/")[2]) if method == "POST" else None
        if route == "POST /login":
            token, body = None, f"token={token or ''}".encode()
        return hub.request(method, path.format(**names), token, body).status

    assert list(callers) == CALLERS
    assert {r: tuple(status(r, token) for token in callers.values()) for r in ROUTES} == ROUTES

    described = hub.request("GET", "/openapi.json", hub.admin).json["paths"]
    assert {f"{m.upper()} {path}" for path in described for m in described[path]} == set(ROUTES)
    assert [hub.request("GET", path).status for path in ("/docs", "/redoc")] == [404, 404]


def test_the_description_resolves_and_follows_the_evidence(hub):
    answer = hub.request("GET", "/openapi.json", hub.admin)
    schemas = answer.json["components"]["schemas"]
    references = {
        p.partition('"')[0] for p in answer.body.decode().split("/components/schemas/")[1:]
    }
    assert references <= schemas.keys()
    assert list(schemas["Evidence"]["properties"]) == list(fresh()._fields)


def test_an_agent_cannot_speak_for_another_through_the_body(hub):
    victim, agent = hub.agent("victim", accepts_invalidate=True), hub.agent("w1")
    victim.report(state(fresh()))
    plan = hub.request("POST", "/api/v1/invalidations", hub.admin, Invalidation("victim")).json
    command = plan["commands"][0]["id"]
    agent.post(wire.Snapshot(1, state(stale(), worker="victim")), "snapshots")
    batch = agent.batch(state(stale()), wire.CommandResult(command))
    report = batch.reports[0]._replace(vitals=batch.reports[0].vitals._replace(worker="victim"))
    agent.post(batch._replace(reports=(report, batch.reports[1])))
    hub.settle()
    assert (hub.status_of("victim")["health"], hub.status_of("w1")["health"]) == ("ok", "stale")
    assert hub.get(f"commands/{command}")["state"] == "queued"


def test_a_cookie_does_not_open_the_api_and_ends_with_its_token(hub):
    form = f"token={hub.token('boss', 'admin')}&next=//elsewhere.invalid/".encode()
    answer = hub.request("POST", "/login", body=form)
    assert answer.headers["Location"] == "/"
    assert (
        "HttpOnly" in answer.headers["Set-Cookie"] and "pchw_" not in answer.headers["Set-Cookie"]
    )
    cookie = {"Cookie": answer.headers["Set-Cookie"].partition(";")[0]}
    assert hub.request("GET", "/", headers=cookie).status == 200
    asked = hub.request("POST", "/api/v1/invalidations", body=Invalidation("w1"), headers=cookie)
    assert asked.status == 401
    tokens.revoke(hub.redis, "boss")
    assert hub.request("GET", "/", headers=cookie).status == 401


def test_a_token_is_printed_alone_stored_hashed_listed_and_revoked(hub):
    added = hub.console(
        "token", "add", "ops", "--role", "operator", "--worker", "a", "--worker", "b"
    )
    (secret,) = added.stdout.splitlines()
    assert hub.request("GET", "/api/v1/fleet", secret).status == 200
    on_disk = b"".join(path.read_bytes() for path in hub.directory.rglob("*.aof"))
    assert tokens.digest(secret).encode() in on_disk and secret.encode() not in on_disk
    listed = json.loads(hub.console("token", "list", "--json").stdout)["tokens"]
    assert [(t["name"], t["role"], t["workers"]) for t in listed] == [
        ("ops", "operator", ["a", "b"])
    ]
    again = hub.console("token", "add", "ops", "--role", "viewer")
    assert (again.returncode, again.stdout) == (2, "") and "already" in again.stderr

    assert hub.console("token", "revoke", "ops").returncode == 0
    assert hub.request("GET", "/api/v1/fleet", secret).status == 401
    assert hub.console("token", "list").stdout == ""
    assert [e["action"] for e in hub.get("audit")["entries"]][1:] == [
        "token-revoked",
        "token-added",
    ]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("token add a/b --role agent", "without a slash"),
        ("token add ops --role operator", "needs --worker"),
        ("token add v --role viewer --worker a", "does not narrow"),
        ("token revoke nobody", "no token named"),
        ("token list --redis http://user:hunter2@127.0.0.1", "must be redis://"),
        ("token list --redis redis://:hunter2@127.0.0.1:{port}", "cannot use Redis at 127.0.0.1"),
        ("token list --redis redis://127.0.0.1:{port}?password=hunter2", "cannot use Redis at"),
        ("serve --listen 127.0.0.1:{port}", "cannot listen"),
        ("serve --tls-cert /dev/null", "PEM certificate"),
        ("worker --buildbot-url ftp://127.0.0.1", "--buildbot-url"),
        ("forget nobody", "no worker"),
    ],
)
def test_bad_usage_gets_one_line_and_shows_no_password(hub, words, complaint):
    done = hub.console(*words.format(port=hub.port).split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert complaint in done.stderr and "hunter2" not in done.stderr


def test_without_the_extra_it_says_what_to_install(hub, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['uvicorn'] = None\n")
    done = hub.console("serve", PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pchwatch[hub]" in done.stderr


def test_secrets_as_a_chart_passes_them(make_hub, tmp_path):
    first, second, password = secrets.token_hex(16), secrets.token_hex(16), "p@ss:w/rd#?%41"
    (tmp_path / "admin").write_bytes(f"\ufeff{first}\r\n".encode())
    hub = make_hub(redis_password=password, admin_token_file=tmp_path / "admin", metrics_auth="yes")
    hub.start().start_api("replica", port=free_port())
    agent = hub.agent("w1")
    agent.report(state(fresh()))
    statuses = [hub.request("GET", "/metrics", each).status for each in (None, agent.token, first)]
    assert statuses == [401, 403, 200]

    (tmp_path / "password").write_text(password + "\n")
    del hub.env["PCHWATCH_REDIS_PASSWORD"]
    hub.env |= {"PCHWATCH_REDIS_PASSWORD_FILE": str(tmp_path / "password")}
    assert hub.console("token", "list").stdout.count("first-admin") == 1
    hub.wipe()
    assert hub.request("GET", "/api/v1/audit", first).status == 200

    hub.env["PCHWATCH_ADMIN_TOKEN"] = second
    hub.start_api("rotated", port=free_port())
    assert [hub.request("GET", "/metrics", each).status for each in (first, second)] == [401, 200]


def test_metrics_need_a_token_from_all_but_a_direct_client_on_loopback(make_hub):
    secret = secrets.token_hex(16)
    hub = make_hub(metrics_token=secret).start(worker=False)
    viewer = hub.console("token", "add", "v", "--role", "viewer").stdout.strip()
    for host in ("127.0.0.1:1", "localhost", "[::1]:1", socket.gethostname()):
        assert hub.request("GET", "/metrics", headers={"Host": host}).status == 200
    proxied = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https", "Via": "1.1 proxy"}
    proxied |= {"Forwarded": "for=192.0.2.7", "X-Real-IP": "192.0.2.7", "Host": "hub.example.org"}
    for header in proxied.items():
        tokens = (None, "unknown", secret, viewer)
        found = [hub.request("GET", "/metrics", e, headers=dict([header])).status for e in tokens]
        assert found == [401, 401, 200, 200], header
    assert hub.request("GET", "/api/v1/fleet", secret).status == 401
    hub.env["PCHWATCH_METRICS_AUTH"] = "false"
    hub.start_api("open", port=(port := free_port()))
    assert hub.request("GET", "/metrics", headers=proxied, port=port).status == 200


@pytest.mark.parametrize(("peer", "is_local"), [("127.0.0.1", True), ("192.0.2.7", False)])
def test_a_client_elsewhere_is_not_local_whatever_host_it_asks_for(peer, is_local):
    scope = {"type": "http", "path": "/", "headers": [(b"host", b"localhost")], "client": (peer, 1)}
    assert auth._is_local(Request(scope)) == is_local


@pytest.mark.parametrize("host", ["\u00e9..b", long("a..b"), long("a" * 70), "\udcff", "::g"])
def test_a_malformed_host_to_listen_on_is_one_line(hub, host):
    done = hub.console("serve", "--listen", f"{host}:1")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "listen" in done.stderr


def test_the_tokens_file_brings_back_tokens_but_not_revoked_ones(make_hub, tmp_path):
    hub = make_hub(tokens_file=tmp_path / "tokens.json").start(worker=False)
    kept, ended = (hub.console("token", "add", n, "--role", "viewer").stdout.strip() for n in "ab")
    hub.console("token", "revoke", "b")
    assert (tmp_path / "tokens.json").read_text() == hub.console("token", "export").stdout
    assert kept not in (tmp_path / "tokens.json").read_text()
    hub.wipe()
    assert [hub.request("GET", "/", each).status for each in (kept, ended)] == [200, 401]


def test_redis_over_tls_is_used_only_with_a_trusted_certificate(make_hub, tmp_path):
    cert, key = self_signed(tmp_path)
    port = free_port()
    serving = ("--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key)
    url = f"rediss://127.0.0.1:{port}/0"
    hub = make_hub(
        redis_options=(*serving, "--tls-auth-clients", "no"), redis=f"{url}?ssl_ca_certs={cert}"
    )
    hub.start().agent("w1").report(state(stale()))
    assert len(hub.incidents("w1")) == 1
    assert "certificate verify failed" in hub.console("token", "list", "--redis", url).stderr
