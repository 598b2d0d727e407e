"""Made-up secrets are planted everywhere, and none comes out of any command, page or store."""

import json
import re
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.release.session import ADMIN, MAIN, PCH_H, Installation, dump_redis
from tests.support import lab
from tests.support.processes import free_port, wait_for
from tests.support.tools import long, tool

# Some look harmless, and only a name gives them away.
SECRETS = {
    "flag": "fl4g_made_up",
    "number in a flag with a secret's name": "70914",
    "number that a secret variable holds": "60823",
    "flag of one source": "s0urce_made_up",
    "macro": "m4cro_made_up",
    "stamp": "st4mp_made_up",
    "hexadecimal stamp": "5eed0ff1ce",
    "namespace": "n4mespace_made_up",
    "variable in the command": "v4riable_made_up",
    "variable of the step": "env1ronment_made_up",
    "ignored option": "1gnored_made_up",
    "check": "ch3ck_made_up",
    "password": "p4ssword_made_up",
    "attribute": "4ttribute_made_up",
    "query": "qu3ry_made_up",
}
FLAG, NAMED, HELD, OF_A_SOURCE, MACRO, STAMP, HEXADECIMAL, NAMESPACE, *OTHERS = SECRETS.values()
IN_COMMAND, OF_THE_STEP, IGNORED, CHECK, PASSWORD, ATTRIBUTE, QUERY = OTHERS
# Digits after a digit or a point are part of a time or a hash.
FINDING = re.compile(
    "|".join(rf"(?<![\d.a-f]){e}\d(?![\da-f])" if e.isdigit() else e for e in SECRETS.values())
)


class Planted(Installation):
    """Keeps all that its commands print."""

    def __init__(self, directory):
        super().__init__(Path(sys.executable).parent, directory)
        self.seen = {}

    def show(self, *words, **env):
        done = self.run("pchwatch", *words, **env)
        self.seen[f"{len(self.seen)} {words}"] = done.stdout + done.stderr
        return done.stdout + done.stderr

    def show_both(self, *words, **env):
        return self.show(*words, "--json", **env) + self.show(*words, **env)


@pytest.mark.parametrize(
    ("cxx", "ccache"), [("clang++", "ccache"), long("g++", "ccache-4.14")], ids=str
)
def test_no_secret_leaves(tmp_path, cxx, ccache):
    for name in ("cmake", "ninja", "redis-server"):
        tool(name)
    with Planted(tmp_path) as hub:
        drive(hub, lab.Tree(tmp_path / "tree", tool(cxx), tool(ccache)))
        hub.seen["redis"] = json.dumps(dump_redis(hub.redis))
    for path in (*tmp_path.glob("*.log"), tmp_path / "summary.md", *hub.state.rglob("*.json")):
        hub.seen[path.name] = path.read_text()
    assert {
        where: found for where, text in hub.seen.items() if (found := FINDING.findall(text))
    } == {}
    ledger = (hub.state / "ledger.sqlite3").read_bytes()
    assert [e for e in (PASSWORD, ATTRIBUTE, QUERY, OF_THE_STEP) if e.encode() in ledger] == []
    everything = "\n".join(hub.seen.values())
    for text in ("-DBUILD_NUMBER=2 was 1", "-DAPI_TOKEN changed", "-DPIN changed", "-DID changed"):
        assert text in everything
    for text in (
        "namespace changed",
        "a stamp in",
        "#define WORD",
        "flag-mismatch",
        "remote store",
    ):
        assert text in everything


def drive(hub, tree):
    hub.start_redis()
    hub.start_api()
    hub.start_worker()
    remote, summary = ("--hub", hub.url), hub.directory / "summary.md"
    reporting = (*remote, "--worker", "w2")
    stores = (
        f"http://bot:{PASSWORD}@127.0.0.1:{free_port()}/c?sig={QUERY}|bearer-token={ATTRIBUTE}"
        f" file:{tree.root}/store|credentials={ATTRIBUTE}"
    )
    tree.settings = (f"NOTE={IN_COMMAND}",)
    tree.create()
    tree.write("main.cpp", f'#include "version.h"\nconst char *by = BUILD_USER;\n{MAIN}')
    tree.write("pch.h", f'{PCH_H}#include "word.h"\n')
    state = dict.fromkeys(("flag", "pin", "held", "number", "stamp", "namespace", "word"), 1)

    def build(*flags, **changes):
        state.update(changes)
        defined = (
            f"-DAPI_TOKEN={FLAG}{state['flag']} -DPIN={NAMED}{state['pin']}"
            f" -DID={HELD}{state['held']} -DBUILD_NUMBER={state['number']}"
        )
        tree.options = (f"-DCMAKE_CXX_FLAGS={defined}",)
        stamps = f'#define BUILD_USER "{STAMP}{state["stamp"]}"\n'
        tree.write("version.h", f'{stamps}#define API_KEY "{HEXADECIMAL}{state["stamp"]}"\n')
        tree.write("word.h", f"#define WORD {MACRO}{state['word']}\n#define COPY ID\n")
        variables = {
            "CCACHE_NAMESPACE": f"{NAMESPACE}{state['namespace']}",
            "CCACHE_REMOTE_STORAGE": stores,
            "CCACHE_IGNOREOPTIONS": f"-DUNUSED={IGNORED}",
            "CCACHE_COMPILERCHECK": f"string:{CHECK}",
            "DEPLOY_SECRET": f"{HELD}{state['held']}",
            "NOTE": OF_THE_STEP,
            "PCHWATCH_TOKEN": ADMIN,
        }
        step = ("--", "ninja", "-C", tree.configure().out)
        done = hub.run(
            "pchwatch", "run", "--summary", summary, *reporting, *flags, *step, **variables
        )
        hub.seen[f"run {changes}"] = done.stderr  # its output is the build's own
        return done.stdout

    build()
    for name in state:
        build("--no-repair", **{name: 2})
    build("--deep", "--no-repair", word=1 if "clang" in tree.cxx else 3)  # which is served stale
    for command in ("check", "doctor", "audit"):
        hub.show_both(command, tree.out)
    hub.show_both("check", "--deep", tree.out)
    hub.show_both("inspect", tree.pch)
    hub.show_both("invalidate", "--all", "--dry-run", tree.out)
    hub.show_both("misses", "--list")
    hub.show_both("misses", "--week")
    hub.show_both("misses", "--build", 7, "--against", 1)

    token = hub.run("pchwatch-hub", "token", "add", "w1", "--role", "agent").stdout.strip()
    metrics = f"127.0.0.1:{free_port()}"
    agent = hub.start_agent(tree.out, token, "--metrics", metrics)
    wait_for(lambda: hub.get("workers/w1")["diagnoses"] and hub.open_incidents(), "the agent")
    repair = hub.json("invalidate", *remote, "--worker", "w1", "--wait", PCHWATCH_TOKEN=ADMIN)
    with urllib.request.urlopen(f"http://{metrics}/metrics") as response:
        hub.seen["the agent's metrics"] = response.read().decode()
    agent.stop()
    hub.show_both("invalidate", "--all", tree.out)

    with (tree.src / "CMakeLists.txt").open("a") as project:
        project.write('set_property(SOURCE main.cpp PROPERTY COMPILE_OPTIONS "-UAPI_TOKEN;')
        project.write(f'-DAPI_TOKEN={OF_A_SOURCE};-Werror=invalid-pch")\n')
    (log := hub.directory / "build.txt").write_text(build())
    for style in ((), ("--json",), ("--markdown",)):
        assert "API_TOKEN" in hub.show("triage", log, *style)
    hub.show_both("doctor", tree.out, *reporting, PCHWATCH_TOKEN=ADMIN)
    hub.show_both("doctor", "--fix", tree.out)
    hub.show_both("status", "--history", 1000)
    hub.show_both("status", *remote, PCHWATCH_TOKEN=ADMIN)
    wait_for(lambda: hub.get("workers/w2")["diagnoses"], "the doctor's findings")
    pages = ["", "workers/w1", "workers/w2", "incidents", *hub.incident_routes(), "audit"]
    routes = ["fleet", *pages[1:], f"plans/{repair['id']}"]
    for path in (*pages, f"repairs/{repair['id']}", "metrics", *(f"api/v1/{e}" for e in routes)):
        hub.seen[path] = hub.fetch(f"/{path}")
