"""Each recipe of the manual, replayed as two jobs that share only what it keeps."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deploy.test_action import BUILD, ROOT, run_step
from tests.support.processes import PCHWATCH, free_port
from tests.support.tools import tool

PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"^## ([^\n]+)\n.*?```\w+\n(.*?)```", PAGE, re.S | re.M))
PROJECT = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(app CXX)\n"
    "include_directories(over stock)\nadd_executable(app main.cpp)\n",
    "main.cpp": "#include <limit.h>\nint main() { return LIMIT; }\n",
    "stock/limit.h": "#define LIMIT 10\n",
}


class Runner:
    """It has nothing but CMake, Ninja and a compiler, and its own /root and /usr/local/bin."""

    def __init__(self, root, kept):
        self.root, self.kept, self.log = root, kept, ""
        self.checkout, self.bin = root / "src", root / "usr/local/bin"
        self.bin.mkdir(parents=True)
        self.env = {"HOME": str(root / "root"), "PATH": f"{self.bin}:{os.environ['PATH']}"}
        self.env |= {"SCCACHE_SERVER_PORT": str(free_port())}
        self._saved = []
        for name in ("ccache", "sccache"):
            self.write(self.bin / name, "#!/bin/sh\necho it was never installed >&2; exit 127\n")
        # The real script has a test of its own, and takes longer than all the rest.
        stand_in = f'#!/bin/sh\nb=${{1:-$HOME/.local/bin}}; mkdir -p "$b"; ln -s {PCHWATCH} "$b"\n'
        for place in (self.checkout / "tools", root / "opt"):
            self.write(place / "pchwatch/scripts/install", stand_in)

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        os.utime(path, (0, 0))

    def install(self, name):
        (self.bin / name).unlink()
        (self.bin / name).symlink_to(tool(name))

    def keep(self, directory):
        self._saved.append(directory)
        if self.kept.exists():
            shutil.copytree(self.kept, directory)

    def sh(self, line):
        if line.startswith("apt-get"):
            return self.install("ccache") if " ccache " in line else None
        line = re.sub(r"(?<!\S)/(usr/local|opt)/", rf"{self.root}/\1/", line)
        options = {"cwd": self.checkout, "env": self.env, "capture_output": True, "text": True}
        return self.note(subprocess.run(["sh", "-ec", line], **options))

    def note(self, done):
        self.log += done.stdout + done.stderr
        assert done.returncode == 0, self.log

    def end(self):
        subprocess.run([self.bin / "sccache", "--stop-server"], env=self.env, capture_output=True)
        shutil.rmtree(self.kept, ignore_errors=True)
        shutil.copytree(*self._saved, self.kept)
        shutil.rmtree(self.root)


def github(runner, recipe):
    (job,) = yaml.safe_load(recipe.replace("${{ github.workspace }}", str(runner.checkout)))[
        "jobs"
    ].values()
    runner.env |= job.get("env", {})
    for step in job["steps"]:
        match step.get("uses", "").partition("@")[0]:
            case "":
                runner.sh(step["run"])
            case "hendrikmuhs/ccache-action":
                runner.install("ccache")
                runner.keep(runner.checkout / ".ccache")
                runner.sh(f"ccache --set-config=cache_dir={runner.checkout}/.ccache; ccache -z")
            case "mozilla-actions/sccache-action":
                runner.install("sccache")
            case "actions/cache":
                runner.keep(runner.checkout / step["with"]["path"])
            case "./tools/pchwatch":
                programs = Path(PCHWATCH).parent
                runner.note(run_step(BUILD, runner.checkout, programs, runner.env, **step["with"]))


def gitlab(runner, recipe):
    job = yaml.safe_load(recipe.replace("$CI_PROJECT_DIR", str(runner.checkout)))["build"]
    runner.env |= job["variables"]
    runner.keep(runner.checkout / job["cache"]["paths"][0])
    for line in job["script"]:
        runner.sh(line)


def jenkins(runner, recipe):
    runner.install("ccache")
    runner.keep(runner.root / "root/.cache/ccache")
    for line in re.findall(r"sh '(.*)'", recipe):
        runner.sh(line)


def docker(runner, recipe):
    for line in re.findall(r"^RUN (.*)", recipe.replace("\\\n", ""), re.M):
        mounts = dict(re.findall(r"--mount=type=(\w+),target=/(\S+)", line))
        if "cache" in mounts:
            runner.keep(runner.root / mounts["cache"])
        runner.sh(re.sub(r"--mount=\S+", "", line))
        if "tmpfs" in mounts:
            shutil.rmtree(runner.root / mounts["tmpfs"])
    assert list(runner.root.rglob("ledger*")) == []


@pytest.mark.parametrize(
    ("title", "replay"),
    [
        ("GitHub Actions with ccache", github),
        ("GitHub Actions with sccache", github),
        ("GitLab", gitlab),
        ("Jenkins", jenkins),
        ("`docker build`", docker),
    ],
)
def test_a_recipe_keeps_its_receipts_and_heals_a_wrong_hit(tmp_path, title, replay):
    tool("cmake"), tool("ninja")

    def job(more):
        runner = Runner(tmp_path / "runner", tmp_path / "kept")
        for name, text in (PROJECT | more).items():
            runner.write(runner.checkout / name, text)
        (runner.checkout / "over").mkdir(exist_ok=True)
        runner.env["CCACHE_SLOPPINESS"] = "include_file_ctime"  # they have only just been written
        try:
            replay(runner, RECIPES[title])
            return subprocess.run([runner.checkout / "build/app"]).returncode, runner.log
        finally:
            runner.end()

    assert job({})[0] == 10
    limit, log = job({"over/limit.h": "#define LIMIT 20\n"})
    assert limit == 20 and ("now hides" in log or "sccache" in title), log
    assert "1 by receipts" in job({"over/limit.h": "#define LIMIT 20\n"})[1]
