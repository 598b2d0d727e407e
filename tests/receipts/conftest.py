import pytest

from tests.support.runner import Runner


@pytest.fixture
def runner(tmp_path):
    return lambda *args, name="runner", **options: Runner(tmp_path / name, *args, **options)
