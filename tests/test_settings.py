import argparse

import pytest

from pchwatch.builds.worker import builder_of
from pchwatch.cli import settings
from pchwatch.util.errors import PchwatchError
from tests.support.processes import pchwatch

TOML = """\
owner = "file"
worker = "Zoë"
builder = "file"
repair = true
dirs = ["/a:b", "/c"]
[server]
x = 1
"""


def resolve(file, **flags):
    return settings.resolve(argparse.Namespace(config=str(file), **flags))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch, encoding, newline):
    (tmp_path / "config.toml").write_text(TOML, encoding, newline=newline)
    monkeypatch.setenv("PCHWATCH_OWNER", "variable")
    monkeypatch.setenv("PCHWATCH_BUILDER", "variable")
    found = resolve(tmp_path / "config.toml", owner="flag")
    assert (found.owner, found.builder, found.worker) == ("flag", "variable", "Zoë")
    assert (found.repair, found.dirs, found.deep_budget) == (True, ["/a:b", "/c"], 10)
    assert not resolve(tmp_path / "config.toml", repair=False).repair


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repiar = true", "unknown setting 'repiar'"),
        ("repair = 'maybe'", "repair: must be true or false"),
        ("deep_budget = nan", "deep_budget: must be a number from 0 to 100"),
        ("metrics = 'host'", "metrics: must be HOST:PORT"),
        ("owner = ['a', 'b']", "owner: must be a single value"),
        ("owner = ", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(PchwatchError, match=message):
        resolve(tmp_path / "config.toml")


def test_a_builder_is_named_after_its_tree():
    assert builder_of("/srv/project/build") == "project"
    assert builder_of("/srv/project/release-asan") == "release-asan"


def test_a_huge_file_is_refused_without_being_read():
    done = pchwatch("check", ".", "--config", "/dev/zero", timeout=60)
    assert (done.returncode, "over the limit" in done.stderr) == (2, True)
