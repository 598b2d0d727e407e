"""Find the real programs that tests run. scripts/install-tools installs them."""

import json
import os
import shutil
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CONDA_TOOLS = CACHE / "pchwatch-tools"

# Newer than Debian's, so they stay off PATH and go by these names.
_CONDA = {
    "clang++-23": "new/bin/clang++",
    "ccache-4.14": "new/bin/ccache",
    "ccache-4.3": "ccache4.3/bin/ccache",
    "ccache-4.9": "ccache4.9/bin/ccache",
    "sccache": "new/bin/sccache",
    "sccache-0.16": "sccache0.16/bin/sccache",
    "rclone": "rclone/bin/rclone",
    "ninja-1.13": "ninja/bin/ninja",
    "cmake-4": "cmake/bin/cmake",
    "g++-16": "gcc16/bin/g++",
    "actionlint": "actionlint/bin/actionlint",
    "shellcheck": "actionlint/bin/shellcheck",
    "helm": "kube/bin/helm",
    "kube-apiserver": "kube/bin/kube-apiserver",
    "etcd": "kube/bin/etcd",
}
_OFF_PATH = {"qmake-qt5": "/usr/lib/qt5/bin/qmake"}


def tool(name):
    """The program's path. Without it the test is skipped, or fails under CI=true."""
    found = shutil.which(CONDA_TOOLS / _CONDA[name] if name in _CONDA else name)
    found = found or shutil.which(name) or shutil.which(_OFF_PATH.get(name, name))
    return str(found) if found else _missing(name)


def grafana_schema():
    path = CONDA_TOOLS / "grafana-schema/schema.json"
    return json.loads(path.read_text()) if path.exists() else _missing("Grafana's schema")


def _missing(name):
    reason = f"{name} is not installed; scripts/install-tools installs it"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def long(*values):
    """One more row of a table of set-ups, which only `make test-long` runs."""
    return pytest.param(*values, marks=pytest.mark.long)
