import pytest

from tests.hub.browser import phone
from tests.support.hub import Hub


@pytest.fixture(scope="package")
def shared_hub(tmp_path_factory):
    with Hub(tmp_path_factory.mktemp("hub")) as running:
        yield running.start()


@pytest.fixture
def hub(shared_hub):
    """An empty hub. Its processes keep no state, so tests that kill none can share them."""
    shared_hub.settle()
    shared_hub.wipe()
    logs = [shared_hub.processes[name] for name in ("api", "worker")]
    starts = [len(each.output) for each in logs]
    yield shared_hub
    for process, start in zip(logs, starts, strict=True):
        assert "Traceback" not in process.output[start:], process.output[start:]


@pytest.fixture
def make_hub(tmp_path):
    """A hub of the test's own, not started yet."""
    made = []

    def make(**settings):
        made.append(Hub(tmp_path / f"hub{len(made)}", **settings))
        return made[-1]

    yield make
    for each in made:
        each.stop()


@pytest.fixture(scope="package")
def chromium():
    with phone() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    chromium.delete_all_cookies()
    chromium.get("about:blank")  # a repair's page would go on reloading itself
