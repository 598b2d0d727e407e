"""`python -m tests.stress.chaos [COUNT [FIRST_SEED]]`: overlapping work on one tree, and kill -9.

A seed chooses a compiler, a build system and whether the ledger is shared. Each round poisons the
cache anew, starts builds, `run` and `invalidate` at random moments beside an agent and a hub, and
kills some of them. The truth is what a compile with no cache and no PCH gives. Seeds go on until
there have been COUNT kills and COUNT overlapping starts.

A seed fixes the choices, but not the scheduler's. A plain build never overlaps with another build,
since two of those can break each other with no help from us.
"""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from pchwatch.system.environment import HELPER_VARIABLE
from pchwatch.system.traces import is_under_repair
from tests.support import lab
from tests.support.hub import Hub
from tests.support.processes import PCHWATCH, Process, wait_for

ROUNDS = 12
VALUES = f"enum {{ {', '.join(f'V{n} = {n}' for n in range(1000, 1100))} }};"
CASTS = (
    ("run", "run", "run"),
    ("run", "run", "invalidate", "invalidate"),
    ("run", "invalidate", "run", "invalidate", "run"),
    ("build", "invalidate", "invalidate", "build", "invalidate", "build"),
    ("build", "invalidate", "build", "build", "invalidate", "build"),
    ("build", "build", "build", "build"),
)
HUB_PARTS = ("api", "worker", "redis")


class World:
    def __init__(self, seed, directory):
        self.rng = rng = random.Random(seed)
        self.seed, self.directory = seed, directory
        self.counts, self.violations = Counter(), []
        cxx = ("g++", "clang++")[seed % 2]
        generator = ("Ninja", "Unix Makefiles")[seed // 2 % 2]
        slow = directory / "slow"  # so that a real compile takes long enough to be met
        slow.write_text('#!/bin/sh\nsleep 0.15\nexec "$@"\n')
        slow.chmod(0o755)
        settings = (f"CCACHE_PREFIX={slow}",)
        self.tree = lab.Tree(directory / "tree", cxx, "ccache", generator, settings).create()
        lab.require(self.tree.build(), "a good build")
        self.pch = self.tree.pch
        (directory / "tmp").mkdir()
        self.env = {"PCHWATCH_CONFIG": os.devnull, "TMPDIR": str(directory / "tmp")}
        self.env["PCHWATCH_STATE_DIR"] = str(directory / "state")
        self.agent_state = directory / rng.choice(["state", "agent-state"])
        self.hub = Hub(directory / "hub")
        self.started, self.actors, self.incident_ids = [], [], set()
        self.agent = self.token = self.right = self.cast = None
        self.value = 1000

    def __enter__(self):
        self.token = self.hub.start().token("w1", "agent")
        return self

    def __exit__(self, *_):
        for process in (*self.started, *self.hub.processes.values()):
            process.kill()
        self.hub.redis.close()

    def spawn(self, kind, *command):
        process = Process(command, self.directory / f"{len(self.started)}-{kind}.log", self.env)
        process.kind, process.was_killed = kind, False
        self.started.append(process)
        return process

    def start_agent(self):
        flags = ["--hub", self.hub.url, "--worker", "w1", "--state-dir", self.agent_state]
        flags += ["--rescan", 1, "--deep-budget", 100, *["--repair"] * (self.rng.random() < 0.5)]
        watch = ["env", f"PCHWATCH_TOKEN={self.token}", PCHWATCH, "watch", self.tree.out]
        self.agent = self.spawn("agent", *watch, *flags)

    def start(self, kind):
        out = self.tree.out
        # Under -fno-pch-timestamp only a deep check sees an edit of the same size.
        deep = ["--deep"] * ("clang" in self.tree.cxx)
        seen = self.directory / f"{len(self.started)}.seen"
        step = f"cmake --build {out} && {out}/app >{seen}"
        commands = {
            "build": ["cmake", "--build", out],
            "run": [PCHWATCH, "run", "-C", self.tree.root, *deep, "--", "sh", "-c", step],
            "invalidate": [PCHWATCH, "invalidate", out, "--wait", *deep],
        }
        process = self.spawn(kind, *commands[kind])
        process.seen = seen
        self.actors.append(process)
        return process

    def at_work(self):
        return [each for each in self.actors if each.popen.poll() is None]

    def violate(self, what, process=None):
        self.violations.append(f"seed {self.seed}: {what}\n{process.output if process else ''}")

    def require(self, condition, what):
        try:
            wait_for(condition, what, timeout=90)
        except AssertionError:
            self.violate(f"waited in vain for {what}", self.agent)

    def poison(self):
        """Leaves the tree clean, and the cache with another PCH for the present header."""
        self.value += 2
        values = [self.value, self.value + 1] * ("clang" in self.tree.cxx)
        for value in values:
            self.set_header(value)
            self.tree.build()
        self.set_header(self.value)
        self.tree.edit_source()
        generated = self.directory / "truth"
        generated.mkdir(exist_ok=True)
        shutil.copy(self.tree.src / "Calls.td", generated / "Calls.inc")
        self.right = self.uncached(f"-I{generated}", "-include", self.tree.src / "pch.h")
        assert self.right == str(self.value)

    def set_header(self, value):
        """By a name, since clang reads a macro's digits from the header and not from the PCH."""
        self.tree.write("Calls.td", f"{VALUES}\n{lab.header(limit=f'V{value}')}")
        self.tree.build("clean")

    def uncached(self, *flags):
        program = self.directory / "truth/app"
        compiling = [self.tree.cxx, *flags, self.tree.src / "main.cpp", "-o", program]
        if subprocess.run(compiling, capture_output=True).returncode:
            return None
        return subprocess.check_output([program], text=True)

    def pch_is_wrong(self):
        use = ["-include", self.pch.with_suffix(""), f"-I{self.tree.out}/include"]
        return self.pch.exists() and self.uncached(*use) not in (None, self.right)

    def pause(self):
        """Often until a repair has begun, since those moments matter most."""
        deadline = time.monotonic() + self.rng.choice([0, 1, 2])
        is_the_agents = "--repair" in self.agent.command and self.cast == CASTS[-1]
        while time.monotonic() < deadline and (self.at_work() or is_the_agents):
            if is_under_repair(str(self.pch)):
                break
            time.sleep(0.001)
        delay = self.rng.random() * self.rng.choice([0.02, 0.1, 0.4])
        time.sleep(delay if self.at_work() or is_under_repair(str(self.pch)) else 0)

    def kill_one(self):
        choice, whole = self.rng.random(), self.rng.random() < 0.5
        if choice < 0.15:
            part = self.rng.choice(HUB_PARTS)
            if self.hub.processes[part].popen.poll() is None:
                self.hub.processes[part].kill()
                self.counts.update(["kills", f"kills of the hub's {part}"])
            return
        at_work = self.at_work()
        victim = self.rng.choice(at_work) if at_work and choice > 0.4 else self.agent
        if choice > 0.4:  # a build is over soon, so it would seldom be chosen
            victim = next((each for each in at_work if each.kind == "build"), victim)
        if victim.popen.poll() is None:
            self.counts["kills during a repair"] += is_under_repair(str(self.pch))
            self.kill(victim, whole)
            self.counts.update(["kills", f"kills of {victim.kind}"] * victim.was_killed)
        if victim is self.agent:
            self.start_agent()

    def kill(self, victim, with_family):
        """A build that is killed may leave half a file, with or without us. That is removed."""
        family = [psutil.Process(victim.popen.pid)]
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.suspend()
                family += process.children()
        builders, half_written = [], []
        for process in family[victim.kind != "build" :]:
            with contextlib.suppress(psutil.Error):
                if HELPER_VARIABLE not in process.environ():
                    builders.append(process)
                    half_written += [f.path for f in process.open_files() if f.mode != "r"]
        for process in reversed(family):
            with contextlib.suppress(psutil.Error):
                is_spared = not with_family and process is not family[0] and process not in builders
                process.send_signal(signal.SIGCONT if is_spared else signal.SIGKILL)
        victim.was_killed = victim.popen.wait() == -signal.SIGKILL
        for path in half_written:
            if path.endswith((".o", ".gch", ".pch", ".d", "/app", ".inc")):
                Path(path).unlink(missing_ok=True)

    def play_round(self):
        self.actors = []
        self.poison()
        self.cast = cast = self.rng.choice(CASTS)
        events = [*cast[1:], *["kill"] * self.rng.randint(1, 4)]
        self.rng.shuffle(events)
        self.start(cast[0])
        for event in events:
            self.pause()
            if event == "kill":
                self.kill_one()
                continue
            if event == "build":
                wait_for(lambda: all(each.kind != "build" for each in self.at_work()))
            is_repairing = is_under_repair(str(self.pch))
            self.counts["overlapping starts"] += bool(self.at_work() or is_repairing)
            self.counts["starts during a repair"] += is_repairing
            self.start(event)
        for actor in self.actors:
            self.judge(actor)
        self.check_hub()
        self.judge(self.start("run"))
        self.check_cure()
        self.require(lambda: not self.leftovers(), "no file to be left")

    def judge(self, actor):
        status = actor.popen.wait(300)
        if "Traceback" in actor.output:
            self.violate("a traceback", actor)
        if actor.was_killed:
            return
        self.counts[f"{actor.kind} ended with {status}"] += 1
        if status and actor.kind != "invalidate":
            self.violate(f"a good {actor.kind} failed with {status}", actor)
        elif actor.kind == "run" and actor.seen.read_text() != self.right:
            self.violate(f"run passed {actor.seen.read_text()}, not {self.right}", actor)

    def check_hub(self):
        for part in reversed(HUB_PARTS):
            if self.hub.processes[part].popen.poll() is not None:
                getattr(self.hub, f"start_{part}")()
        wait_for(lambda: self.hub.request("GET", "/readyz").status == 200, "the hub")

        def is_known():
            is_open = bool(self.hub.incidents("w1"))
            return is_open or not self.pch_is_wrong() or self.is_pending()

        self.counts["wrong PCHs left for the hub"] += self.pch_is_wrong()
        self.require(is_known, "the hub to have an incident for a wrong PCH")
        known = set(self.hub.incident_ids())
        if self.incident_ids - known:
            self.violate(f"the hub has lost the incidents {self.incident_ids - known}")
        self.counts["incidents at the hub"] += len(known - self.incident_ids)
        self.incident_ids = known

    def is_pending(self):
        check = self.spawn("check", PCHWATCH, "check", self.tree.out)
        return check.popen.wait() == 0 and "pending" in check.output

    def check_cure(self):
        """Where a repair was proven, a clean build without us is right, and nobody is paged."""
        if any(" now serves the right PCH" in each.output for each in self.actors):
            self.tree.build("clean")
            if not self.tree.build() or self.tree.output() != self.right:
                self.violate(f"a clean build after a cure gave {self.tree.output()!r}")
            self.counts["clean builds after a cure"] += 1

    def leftovers(self):
        found = [*self.tree.root.rglob("*pchwatch*"), *(self.directory / "tmp").glob("pchwatch*")]
        return [each for each in found if each.name != "pchwatch-receipts"]


def play(seed, rounds=ROUNDS):
    """What was counted, and the violations. After one, the directory is kept."""
    directory = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-")).resolve()
    with World(seed, directory) as world:
        world.start_agent()
        for _ in range(rounds):
            world.play_round()
            world.counts["rounds"] += 1
            if world.violations:
                return world.counts, [*world.violations, f"the logs are in {directory}"]
        if not any("poisoned-cache" in each.output for each in world.started):
            return world.counts, [f"no PCH was found stale; the logs are in {directory}"]
        if any("Traceback" in each.output for each in world.started):
            return world.counts, [f"a traceback; the logs are in {directory}"]
    shutil.rmtree(directory)
    return world.counts, []


def main():
    wanted, seed = (int(each) for each in [*sys.argv[1:], *["500", "0"][len(sys.argv) - 1 :]])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    counts, failed = Counter(), False
    while min(counts["kills"], counts["overlapping starts"]) < wanted:
        more, violations = play(seed)
        counts += more
        print(f"seed {seed}: {counts['kills']} kills, {counts['overlapping starts']} overlapping")
        print(*violations, sep="\n", end="\n" * bool(violations), flush=True)
        seed, failed = seed + 1, failed or bool(violations)
    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
