import pytest

from tests.support.misses import Project


@pytest.fixture
def project(tmp_path):
    return lambda *args, **options: Project(tmp_path, *args, **options)
