import sqlite3
import time
from pathlib import Path

import pytest

from pchwatch.builds.loose import LooseFiles
from pchwatch.checks.history import with_history
from pchwatch.checks.observation import Observation
from pchwatch.ledger import database
from pchwatch.ledger import ledger as ledger_module
from pchwatch.ledger.ledger import Ledger
from pchwatch.ledger.statedir import open_ledger
from pchwatch.model.evidence import Difference, Evidence
from pchwatch.model.verdict import judge
from pchwatch.workflows.session import Session

DAY = 86400
GREW = (Difference("/t/a.inc", "size", 1, 2),)


def observation(path="/t/a.pch", pch="1", inputs="2", **facts):
    tree = LooseFiles("/t", [path])
    evidence = Evidence(path, "/t", "clang", recorded="size", pch_hash=pch, inputs_hash=inputs)
    stamps = {path: None, "/t/a.inc": None}
    found = Observation(evidence, tree, tree.steps[path], stamps, None, ["/t/a.inc"], [inputs * 32])
    return found.with_evidence(**facts)


@pytest.fixture
def clock(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(ledger_module.time, "time", lambda: now[0])
    return now


def test_an_observation_that_was_pending_or_proven_bad_casts_no_suspicion():
    ledger = Ledger(None)
    Session(ledger, "b").record_pchs(
        [observation(inputs="3", rebuild="newer"), observation(inputs="4", differences=GREW)]
    )
    assert judge(with_history(observation(), ledger).evidence).verdict == "fresh"
    Session(ledger, "b").record_pchs([observation(inputs="5")])
    assert judge(with_history(observation(), ledger).evidence).verdict == "suspect"


def test_incidents_count_recurrences_and_expire_unless_seen_again(clock):
    ledger = Ledger(None)
    odd = "/t/\udcff.pch"
    for facts in ({"differences": GREW}, {}, {"differences": GREW}):
        Session(ledger, "b").record_pchs([observation(odd, **facts)])
    assert [(each.pch, each.occurrence) for each in ledger.incidents()] == [(odd, 1), (odd, 2)]
    clock[0] += 2 * DAY
    Session(ledger, "b").record_pchs([observation(odd, differences=GREW)])
    clock[0] += 2 * DAY
    assert ledger.tidy(30) == []
    clock[0] += 2 * DAY
    assert [each.event for each in ledger.tidy(30)] == ["incident-expired"]
    assert ledger.incidents() == []


def test_retention_bounds_every_table_by_size_and_by_age(clock, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_ROWS", dict.fromkeys(ledger_module.MAX_ROWS, 10))
    ledger = Ledger(None)
    for number in range(40):
        clock[0] += 1
        Session(ledger, "b").record_pchs(
            [observation(pch=str(number), differences=GREW[: number % 2 == 0])]
        )

    def sizes():
        ledger.tidy(30)
        tables = ("pairs", "history", "incidents", "pchs")
        return [ledger.database.rows(f"SELECT count(*) FROM {each}")[0][0] for each in tables]

    assert sizes() == [10, 10, 10, 1]
    clock[0] += 31 * DAY
    assert sizes() == [0, 0, 0, 0]


@pytest.mark.parametrize("later_versions", [(), ("ALTER TABLE history ADD COLUMN extra",)])
@pytest.mark.parametrize("writable", [True, False])
def test_a_version_1_ledger_opens_whole(tmp_path, monkeypatch, writable, later_versions):
    """The dump is what version 1 wrote. It never changes."""
    monkeypatch.setattr(database, "MIGRATIONS", database.MIGRATIONS + later_versions)
    path = tmp_path / "ledger.sqlite3"
    connection = sqlite3.connect(path)
    connection.executescript((Path(__file__).parent / "data/ledger-v1.sql").read_text())
    connection.close()
    stored = path.read_bytes()
    ledger = Ledger(str(path), writable)
    (incident,) = ledger.incidents()
    assert (incident.pch, incident.cause, incident.proven_by) == (
        "/t/a.pch",
        "poisoned-cache",
        "content",
    )
    assert [each["verdict"] for each in ledger.reports()] == ["stale"]
    assert [each.event for each in ledger.history(9)] == ["stale", "incident-opened", "repair"]
    assert ledger.tree_state("/t", "b", ()).repairs == {"failed": 1}
    (mismatch,) = judge(with_history(observation(), ledger).evidence).mismatches
    assert mismatch.recorded == "#define LIMIT TOP"
    assert writable or path.read_bytes() == stored
    ledger.database.close()


@pytest.mark.parametrize("before", ["absent", "ours", "shared with other files", "open to all"])
def test_the_state_directory_is_private_unless_others_use_it_too(tmp_path, before):
    state = tmp_path / "state"
    if before in ("ours", "shared with other files"):
        open_ledger(str(state)).database.close()
        (state / "ledger.sqlite3").chmod(0o644)
        state.chmod(0o755)
    if before == "shared with other files":
        (state / "notes").touch()
    if before == "open to all":
        state.mkdir()
        state.chmod(0o1777)
    open_ledger(str(state), writable=before != "ours").database.close()
    modes = [each.stat().st_mode & 0o7777 for each in (state, state / "ledger.sqlite3")]
    kept = {"shared with other files": 0o755, "open to all": 0o1777}
    assert modes == [kept.get(before, 0o700), 0o600]
