import os
import tempfile
from pathlib import Path

import pytest

from tests.support.agent import Watch
from tests.support.processes import free_port
from tests.support.sccache import Sccache
from tests.support.tools import tool


@pytest.fixture
def open_tmp_path():
    """Unlike tmp_path, other users can enter it."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory).resolve()


@pytest.fixture
def watch(spawn):
    return lambda *args, **options: Watch(spawn, *args, **options)


@pytest.fixture
def sccache(tmp_path):
    """A private sccache, whose server is stopped after the test."""
    cache = Sccache(tool("sccache"), tmp_path / "sccache", free_port())
    yield cache
    cache.ask("--stop-server")
