import pytest

from tests.support.agent import Watch
from tests.support.objects import Small


@pytest.fixture
def small(tmp_path):
    return lambda *args, name="tree", **options: Small(tmp_path / name, *args, **options)


@pytest.fixture
def watch(spawn):
    return lambda *args, **options: Watch(spawn, *args, **options)
