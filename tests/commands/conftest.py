import os
import tempfile
from pathlib import Path

import pytest

from tests.support.agent import Watch


@pytest.fixture
def open_tmp_path():
    """Unlike tmp_path, other users can enter it."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory).resolve()


@pytest.fixture
def watch(spawn):
    return lambda *args, **options: Watch(spawn, *args, **options)
