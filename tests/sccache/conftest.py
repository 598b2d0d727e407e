import pytest

from tests.support.processes import free_port, wait_for
from tests.support.sccache import SccacheProject, SccacheRunner
from tests.support.tools import tool


def _stopping_their_servers(make):
    made = []

    def remember(*args, **options):
        made.append(make(*args, **options))
        return made[-1]

    yield remember
    for each in made:
        each.server.stop()


@pytest.fixture
def runner(tmp_path):
    def make(*args, name="runner", **options):
        return SccacheRunner(tmp_path / name, *args, **options)

    yield from _stopping_their_servers(make)


@pytest.fixture
def project(tmp_path):
    yield from _stopping_their_servers(lambda *args: SccacheProject(tmp_path, *args))


@pytest.fixture
def store(tmp_path, spawn, redis_store):
    """Starts a remote store of that kind, and returns the variables that choose it."""

    def start(kind, *options):
        if kind == "redis":
            return {"SCCACHE_REDIS_ENDPOINT": redis_store(*options)}
        (tmp_path / kind / "bucket").mkdir(parents=True, exist_ok=True)
        address = f"127.0.0.1:{free_port()}"
        keys = ("--auth-key", "runner,hunter2hunter2") if kind == "s3" else ()
        command = ("serve", kind, tmp_path / kind, "--addr", address, "--config", "", *keys)
        server = spawn(tool("rclone"), *command, *options)
        wait_for(lambda: address in server.output)
        if kind == "webdav":
            return {"SCCACHE_WEBDAV_ENDPOINT": f"http://{address}"}
        return {
            "SCCACHE_BUCKET": "bucket",
            "SCCACHE_ENDPOINT": f"http://{address}",
            "SCCACHE_REGION": "local",
            "AWS_ACCESS_KEY_ID": "runner",
            "AWS_SECRET_ACCESS_KEY": "hunter2hunter2",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    return start
