"""The GitHub Action: actionlint's opinion of it, and its steps run as a runner would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from scripts.sample_tree import SampleTree
from tests.support.processes import PCHWATCH
from tests.support.tools import tool

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "action.yml").read_text()
ACTION = yaml.safe_load(TEXT)
INSTALL, BUILD = ACTION["runs"]["steps"]


def test_actionlint_accepts_it_with_the_manuals_workflow(tmp_path):
    """Actionlint reads only an action's metadata, so its steps become a workflow of their own."""
    example, other = re.findall(
        r"```yaml\n(on.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S
    )
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}})
    for folder in (".git", ".github/workflows", "tools/pchwatch"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "tools/pchwatch/action.yml").write_text(TEXT)

    def complaints(workflow):
        (tmp_path / ".github/workflows/ci.yml").write_text(workflow)
        linting = [tool("actionlint"), "-shellcheck", tool("shellcheck")]
        done = subprocess.run(linting, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode and done.stdout + done.stderr

    assert complaints(example) == complaints(other) == complaints(steps) == 0
    assert "missing input" in complaints(example.replace("run: cmake --build build", "deep: true"))


def run_step(step, directory, path, variables=os.environ, **inputs):
    values = {name: each.get("default") for name, each in ACTION["inputs"].items()} | inputs

    def filled(text):
        return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda match: str(values[match[1]]), text)

    runner = {"RUNNER_TEMP": directory, "GITHUB_ACTION_PATH": ROOT}
    runner |= {name: directory / name for name in ("GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
    env = {**variables, **runner, "PATH": f"{path}:{variables['PATH']}"}
    return subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
        cwd=directory / filled(step.get("working-directory", ".")),
        env=env | {name: filled(value) for name, value in step["env"].items()},
        capture_output=True,
        text=True,
    )


def test_its_build_step_heals_a_poisoned_cache_and_keeps_a_failure(tmp_path):
    tool("ninja")
    tree, programs = SampleTree(tmp_path / "a tree", ccache=tool("ccache")), Path(PCHWATCH).parent
    tree.clean_build()
    tree.set_limit("TOP")
    assert tree.clean_build() == "10 1"
    inputs = {"working-directory": tree.out, "strict": "true"}
    done = run_step(
        BUILD, tmp_path, programs, run="ninja >/dev/null\necho \"$(./app)\" '$x'", **inputs
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "20 1 $x"), done.stderr
    assert "repaired" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    assert run_step(BUILD, tmp_path, programs, run="(exit 7) | cat; true").returncode == 7
    refused = run_step(BUILD, tmp_path, programs, run="true", deep="yes")
    assert refused.returncode == 2 and "deep must be true or false" in refused.stderr


@pytest.mark.long
def test_its_install_step_finds_a_python_and_puts_only_pchwatch_on_the_path(tmp_path):
    for name in ("python", "python3", *(f"python3.{minor}" for minor in range(11, 21))):
        (tmp_path / name).write_text("#!/bin/sh\nexit 1\n")  # as one that is too old answers
        (tmp_path / name).chmod(0o755)
    refused = run_step(INSTALL, tmp_path, tmp_path, python="python3")
    assert refused.returncode == 2 and "which python3 is not" in refused.stderr
    (cached := tmp_path / "cache/Python/3.12.0/x64/bin").mkdir(parents=True)
    (cached / "python3").symlink_to(os.path.realpath(sys.executable))
    variables = os.environ | {"RUNNER_TOOL_CACHE": tmp_path / "cache"}
    done = run_step(INSTALL, tmp_path, tmp_path, variables)
    assert done.returncode == 0, done.stderr
    added = Path((tmp_path / "GITHUB_PATH").read_text().strip())
    assert [each.name for each in added.iterdir()] == ["pchwatch"]
    assert run_step(BUILD, tmp_path, added, run="pchwatch --version").stdout.startswith("pchwatch ")
