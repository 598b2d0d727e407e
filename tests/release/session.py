"""Use one installation of pchwatch as a fleet does, and note what it shows and what it stores.

Only the commands and the HTTP API are used, so this runs against any release.
"""

import contextlib
import json
import os
import re
import sqlite3
import subprocess
import urllib.request
from pathlib import Path

import redis
from prometheus_client.parser import text_string_to_metric_families

from tests.support import lab
from tests.support.hub import incident_ids
from tests.support.processes import Process, free_port, wait_for

ADMIN = "an-example-admin-token"
PCH_H = 'extern "C" int printf(const char *, ...);\n#define GET_ENUM\n#include "Calls.inc"\n'
MAIN = 'int main() { printf("%d", LIMIT + OFFSET); }\n'
SECRET = "made_up_secret"  # in a flag, a macro and a store's attribute of the recorded builds
MISSES = (
    ("misses", "--list"),
    ("misses", "--build", "2"),
    ("misses", "--build", "3"),
    ("misses", "--build", "3", "--against", "1"),
)


class Installation:
    """`programs` is the directory that holds its `pchwatch` and `pchwatch-hub`."""

    def __init__(self, programs, directory):
        self.programs, self.directory = Path(programs), Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.state = self.directory / "state"
        self.redis_port, self.port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.redis = redis.Redis("127.0.0.1", self.redis_port, protocol=2, decode_responses=True)
        self.env = {
            "PCHWATCH_CONFIG": os.devnull,
            "PCHWATCH_STATE_DIR": str(self.state),
            "PCHWATCH_REDIS": f"redis://127.0.0.1:{self.redis_port}/0",
            "PCHWATCH_ADMIN_TOKEN": ADMIN,
        }
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()
        self.redis.close()

    def run(self, program, *words, **env):
        command = [self.programs / program, *map(str, words)]
        env = {**os.environ, **self.env, **env}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *words, **env):
        return json.loads(self.run("pchwatch", *words, "--json", **env).stdout)

    def spawn(self, program, *words, **env):
        log = self.directory / f"{Path(program).name}-{words[0]}.log"
        process = Process([program, *words], log, self.env | env)
        self._cleanup.callback(process.stop)
        return process

    def start_redis(self):
        where = ("--bind", "127.0.0.1", "--port", self.redis_port, "--dir", self.directory)
        self.spawn("redis-server", *where, "--save", "")

        def answers():
            with contextlib.suppress(redis.RedisError):
                return self.redis.ping()

        wait_for(answers, "Redis")

    def start_api(self):
        self.spawn(self.programs / "pchwatch-hub", "serve", "--listen", f"127.0.0.1:{self.port}")
        wait_for(lambda: self.fetch("/readyz"), "the API")

    def start_worker(self):
        return self.spawn(self.programs / "pchwatch-hub", "worker")

    def start_agent(self, directory, token, *flags):
        return self.spawn(
            *(self.programs / "pchwatch", "watch", directory, "--hub", self.url, "--rescan", 1),
            *("--worker", "w1", "--owner", "team-a", "--allow-remote-invalidate", *flags),
            PCHWATCH_TOKEN=token,
        )

    def fetch(self, route, body=None):
        request = urllib.request.Request(
            self.url + route, body, {"Authorization": f"Bearer {ADMIN}"}
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return response.read().decode()

    def get(self, route):
        return json.loads(self.fetch(f"/api/v1/{route}"))

    def incident_routes(self):
        return [f"incidents/{number}" for number in incident_ids(self.redis)]

    def open_incidents(self):
        return [each for worker in self.get("fleet")["workers"] for each in worker["incidents"]]


def poisoned_tree(root, cxx):
    """Stale with either compiler, and small: it includes no system header."""
    tree = lab.Tree(root, cxx).create()
    tree.write("pch.h", PCH_H)
    tree.write("main.cpp", MAIN)
    tree.build()
    tree.commit(lab.header(limit="TOP", table=12345))
    if "clang" in cxx:
        tree.commit(lab.header())
    return tree


def recorded_builds(installation, root):
    """Builds under `run` that lose hits, and leave a stale PCH and a wrong object."""
    tree = lab.Tree(root, "clang++")
    tree.settings = (f"CCACHE_REMOTE_STORAGE=file:{root}/store|credentials={SECRET}-0",)
    tree.create()
    tree.write("pch.h", PCH_H + '#include "word.h"\n')
    tree.write("main.cpp", MAIN)
    tree.write("other.cpp", "#include <n.h>\nint n = N;\n")
    (tree.src / "stock").mkdir()
    tree.write("stock/n.h", "#define N 1\n")
    with (tree.src / "CMakeLists.txt").open("a") as project:
        project.write("add_library(other other.cpp)\ninclude_directories(. stock)\n")

    def build(token, number, word):
        tree.write("word.h", f"#define WORD {SECRET}_{word}\n")
        tree.options = (f"-DCMAKE_CXX_FLAGS=-DAPI_TOKEN={SECRET}-{token} -DBUILD_NUMBER={number}",)
        step = ("ninja", "-C", tree.configure().out)
        installation.run("pchwatch", "run", "--deep", "--no-repair", "--", *step)

    build(1, 1, "a")
    build(2, 1, "a")
    build(2, 2, "a")
    build(2, 2, "b")
    tree.write("n.h", "#define N 2\n")
    build(2, 2, "a")
    return tree


def flags(installation):
    """Every flag of every command, from --help."""
    found = {}
    commands = [["pchwatch"], ["pchwatch-hub"]]
    for command in commands:
        text = installation.run(*command, "--help").stdout
        listed = re.findall(r"^  (-[\w-]+)(?: \S+)?(?:, (-[\w-]+))?", text, re.M)
        found[" ".join(command)] = sorted({flag for pair in listed for flag in pair if flag})
        commands += [[*command, name] for name in re.findall(r"^    ([a-z]+)\b", text, re.M)]
    return found


def key_paths(value, path=""):
    """`{"a": [{"b": 1}]}` has `.a` and `.a[].b`."""
    if isinstance(value, list):
        return {found for each in value for found in key_paths(each, f"{path}[]")}
    if isinstance(value, dict):
        inner = (key_paths(each, f"{path}.{key}") for key, each in value.items())
        return {f"{path}.{key}" for key in value}.union(*inner)
    return set()


def keys_of(output):
    """Of one object, or of several answers of one route."""
    return set().union(*map(key_paths, output if isinstance(output, list) else [output]))


def samples(text):
    families = text_string_to_metric_families(text)
    return [each for family in families for each in family.samples if "pchwatch" in each.name]


def series(text):
    return sorted({f"{each.name}{{{','.join(sorted(each.labels))}}}" for each in samples(text)})


def dump_redis(client):
    """Commands that make the data again. Celery's queue and what soon expires are left out."""
    commands = []
    for key in sorted(client.keys()):
        if key.split(":")[2] in ("celery", "rate", "lease"):
            continue
        match client.type(key):
            case "string":
                commands.append(["SET", key, client.get(key)])
            case "hash":
                commands += [["HSET", key, *item] for item in client.hgetall(key).items()]
            case "set":
                commands.append(["SADD", key, *sorted(client.smembers(key))])
            case "list":
                commands.append(["RPUSH", key, *client.lrange(key, 0, -1)])
            case "zset":
                members = client.zrange(key, 0, -1, withscores=True)
                commands += [["ZADD", key, score, name] for name, score in members]
            case "stream":
                entries = client.xrange(key)
                commands += [["XADD", key, at, "entry", each["entry"]] for at, each in entries]
    return commands


def dump_ledger(path):
    with contextlib.closing(sqlite3.connect(path)) as ledger:
        marks = [
            f"PRAGMA {name} = {ledger.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("application_id", "user_version")
        ]
        return "\n".join([*marks, *ledger.iterdump(), ""])


def exercise(installation):
    """Returns what is public of the installation, and what it stored and then showed of that."""
    trees = installation.directory / "trees"
    clang, gcc = (poisoned_tree(trees / name, name) for name in ("clang++", "g++"))
    (installation.directory / "build.log").write_text(clang.log)
    printed = {
        "check": installation.json("check", "--deep", trees),
        "inspect clang": installation.json("inspect", clang.pch),
        "inspect gcc": installation.json("inspect", gcc.pch),
        "doctor": installation.json("doctor", clang.out),
        "invalidate": installation.json("invalidate", "--dry-run", clang.out),
        "triage": installation.json("triage", installation.directory / "build.log"),
    }
    recorded = recorded_builds(installation, installation.directory / "recorded")
    printed |= {
        "audit DIR": installation.json("audit", recorded.out),
        "doctor --fix": installation.json("doctor", "--fix", "--dry-run", recorded.out),
        "misses --week": installation.json("misses", "--week"),
    }
    misses = {" ".join(words): installation.json(*words) for words in MISSES}
    installation.start_redis()
    installation.start_api()
    worker = installation.start_worker()
    token = installation.run("pchwatch-hub", "token", "add", "w1", "--role", "agent").stdout.strip()
    metrics_address = f"127.0.0.1:{free_port()}"
    agent = installation.start_agent(trees, token, "--metrics", metrics_address)
    wait_for(lambda: [each["impact"] for each in installation.open_incidents()] == ["breaks"] * 2)
    wait_for(lambda: "pchwatch_cache_hits_total{" in installation.fetch("/metrics"))
    with urllib.request.urlopen(f"http://{metrics_address}/metrics") as response:
        agent_metrics = response.read().decode()
    remote = ("--hub", installation.url)
    repair = ("invalidate", *remote, "--builder", "clang++", "--wait")
    printed["invalidate --hub"] = installation.json(*repair, PCHWATCH_TOKEN=ADMIN)
    wait_for(lambda: len(installation.open_incidents()) == 1)
    printed["status --hub"] = installation.json("status", *remote, PCHWATCH_TOKEN=ADMIN)
    listing = installation.run("pchwatch-hub", "token", "list", "--json")
    printed["token list"] = json.loads(listing.stdout)
    agent.stop()
    as_w2 = (*remote, "--worker", "w2")
    step = ("ninja", "-C", recorded.out)
    installation.run("pchwatch", "run", "--no-repair", *as_w2, "--", *step, PCHWATCH_TOKEN=ADMIN)
    installation.run("pchwatch", "doctor", recorded.out, *as_w2, PCHWATCH_TOKEN=ADMIN)
    wait_for(lambda: installation.get("workers/w2")["diagnoses"], "the doctor's findings")
    note = b'{"note": "looking into it"}'
    installation.fetch(f"/api/v1/{installation.incident_routes()[-1]}/acknowledgement", note)
    wait_for(lambda: installation.get("fleet")["queue_depth"] == 0, "the reports to be judged")
    worker.stop()

    command = printed["invalidate --hub"]["commands"][0]["id"]
    routes = ("fleet", "incidents", *installation.incident_routes(), "workers/w2", "audit")
    routes += (f"commands/{command}", f"plans/{printed['invalidate --hub']['id']}")
    answers = {route: installation.get(route) for route in routes}
    hub_metrics = installation.fetch("/metrics")
    stored = {"redis": dump_redis(installation.redis)}

    # With its token refused, an agent keeps all that it has to say in the spool.
    agent = installation.start_agent(trees, "refused")
    wait_for(lambda: "reports wait in the spool" in agent.output)
    agent.stop()
    printed["status"] = installation.json("status", "--history", 1000)
    stored["ledger"] = dump_ledger(installation.state / "ledger.sqlite3")
    spool = sorted((installation.state / "spool/v1").iterdir())
    stored["spool"] = {path.name: path.read_text() for path in spool}

    printed["audit --repair"] = installation.json("audit", "--repair", recorded.out)

    outputs = printed | misses | {"incident list": answers["incidents"]}
    for route in sorted(answers.keys() - {"incidents"}):
        outputs.setdefault(route.partition("/")[0], []).append(answers[route])
    public = {
        "flags": flags(installation),
        "json": {name: sorted(keys_of(output)) for name, output in outputs.items()},
        "metrics": {"agent": series(agent_metrics), "hub": series(hub_metrics)},
        "openapi": json.loads(installation.fetch("/openapi.json")),
    }
    shown = {
        "status": printed["status"],
        "misses": misses,
        "answers": answers,
        "metrics": hub_metrics,
    }
    return public, stored, shown
