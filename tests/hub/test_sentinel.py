"""A master, a replica and three Sentinels, through a real failover."""

import contextlib
import signal

import pytest
import redis

from tests.hub.samples import fresh, stale, state
from tests.support.hub import self_signed
from tests.support.processes import free_port, wait_for
from tests.support.tools import long, tool

PASSWORD, SENTINEL_PASSWORD = "p@ss/word", "other"


def quietly(ask):
    with contextlib.suppress(redis.RedisError):
        return ask()


def start_sentinel(spawn, directory, master_port, tls):
    port, config = free_port(), directory / f"sentinel-{free_port()}.conf"
    listening = [f"tls-port {port}", "port 0", *tls] if tls else [f"port {port}"]
    lines = [
        *("bind 127.0.0.1", *listening, f"dir {directory}", f"requirepass {SENTINEL_PASSWORD}"),
        f"sentinel monitor farm 127.0.0.1 {master_port} 2",
        f"sentinel auth-pass farm {PASSWORD}",
        "sentinel down-after-milliseconds farm 2000",
        "sentinel failover-timeout farm 4000",
    ]
    config.write_text("\n".join(lines) + "\n")
    return port, spawn(tool("redis-server"), config, "--sentinel")


@pytest.mark.parametrize(
    ("fate", "is_tls"),
    [(signal.SIGKILL, False), long(signal.SIGSTOP, False), long(signal.SIGKILL, True)],
)
def test_the_hub_follows_a_failover_and_loses_nothing(make_hub, spawn, tmp_path, fate, is_tls):
    cert, key = self_signed(tmp_path)
    files = {"cert-file": cert, "key-file": key, "ca-cert-file": cert}
    tls = [f"tls-{n} {v}" for n, v in {**files, "replication": "yes", "auth-clients": "no"}.items()]
    tls = tls if is_tls else []
    hub, replica = (make_hub(redis_password=PASSWORD) for _ in range(2))
    ports = [free_port() if is_tls else each.redis_port for each in (hub, replica)]
    for each, port in zip((hub, replica), ports, strict=True):
        options = [*tls, *[f"tls-port {port}"] * is_tls, "repl-diskless-sync-delay 0"]
        each.redis_options += [word for line in options for word in f"--{line}".split()]
        each.redis_options += ["--masterauth", PASSWORD]
        each.start_redis()
    replica.redis.replicaof("127.0.0.1", ports[0])
    wait_for(lambda: replica.redis.info()["master_link_status"] == "up", "the replica")
    sentinels = dict(start_sentinel(spawn, tmp_path, ports[0], tls) for _ in range(3))
    for each in sentinels.values():
        wait_for(lambda s=each: s.output.count("+sentinel ") == 2 and "+slave" in s.output)

    hosts = ",".join(f"127.0.0.1:{port}" for port in (free_port(), *sentinels))  # one is down
    url = f"rediss+sentinel://{hosts}/farm?ssl_ca_certs={cert}"
    hub.env["PCHWATCH_REDIS"] = url if is_tls else f"redis+sentinel://{hosts}/farm/0"
    hub.env["PCHWATCH_SENTINEL_PASSWORD"] = SENTINEL_PASSWORD
    hub.start_worker(wait=False)
    hub.start_api()
    agent, admin = hub.agent("w1", accepts_invalidate=True), hub.admin
    agent.report(state(stale()))
    (before,) = hub.incidents("w1")
    offset = hub.redis.info()["master_repl_offset"]
    wait_for(lambda: replica.redis.info()["slave_repl_offset"] >= offset, "the replica to follow")

    hub.processes["redis"].signal(fate)
    batch = agent.batch(state(stale(), fresh(path="/other.pch")))
    assert agent.post(batch).status == 503
    wait_for(lambda: agent.post(batch).status == 200, "the new master")
    hub.redis = replica.redis
    wait_for(lambda: quietly(lambda: hub.metric("pchwatch_pchs", verdict="fresh")), "judging", 120)
    assert hub.incidents("w1") == [before]
    assert hub.request("POST", "/api/v1/invalidations", admin, b'{"worker":"w1"}').status == 200
    assert len(agent.orders()) == 1
    assert "admin" in hub.console("token", "list").stdout
    assert not any(PASSWORD in hub.processes[name].output for name in ("api", "worker"))


@pytest.mark.parametrize(
    "url", ["redis+sentinel://a:1", "redis+sentinel://a:1,/m", "redis+sentinel://a:x/m"]
)
def test_a_bad_url_is_one_line(hub, url):
    done = hub.console("token", "list", "--redis", url)
    assert done.returncode == 2 and "MASTER/DB" in done.stderr and done.stderr.count("\n") == 1
