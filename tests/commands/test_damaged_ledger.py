"""No damage to the ledger hides what the files prove."""

import gc
import os
import shutil
import sqlite3
import tracemalloc

import pytest

from pchwatch.ledger import database
from pchwatch.ledger.ledger import Ledger
from pchwatch.workflows.session import Session
from tests.support import lab
from tests.support.agent import status
from tests.support.checks import check
from tests.support.processes import pchwatch
from tests.support.tools import long
from tests.test_ledger import GREW, observation


def executing(script):
    def damage(path):
        connection = sqlite3.connect(path)
        connection.executescript(script)
        connection.close()

    return damage


def overwriting(start):
    def damage(path):
        data = path.read_bytes()
        path.write_bytes(data[:start] + b"\xa5" * (len(data) - start))

    return damage


DAMAGES = {
    "header": overwriting(0),
    "pages": overwriting(4096),
    "cut short": lambda path: os.truncate(path, 10_000),
    "table": executing("DROP TABLE pairs"),
    "no JSON": executing("UPDATE origins SET origin = '[1'; UPDATE pchs SET report = x'00'"),
    "other JSON": executing("""UPDATE origins SET origin = '["v", 7, [1, 2]]'"""),
    "hashes": executing("UPDATE files SET hash = 'zz'; UPDATE incidents SET opened_at = 'x'"),
    "newer": executing("PRAGMA user_version = 99"),
    "directory": lambda path: (path.unlink(), path.mkdir()),
    "pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


ALIKE = ("pages", "table", "hashes", "other JSON", "pipe")  # each meets the code that another does


@pytest.mark.parametrize("damage", [long(each) if each in ALIKE else each for each in DAMAGES])
def test_a_stale_pch_is_still_found_and_healed(make_tree, tmp_path, damage):
    tree = make_tree("g++")
    lab.healthy(tree)
    tree.write("Calls.td", lab.header(limit="TOP"))
    assert pchwatch("run", "--no-repair", "--", "ninja", cwd=tree.configure().out).returncode == 1
    DAMAGES[damage](tmp_path / "state/ledger.sqlite3")
    assert check(tree.out)["verdict"] == "stale"
    assert pchwatch("doctor", tree.out).returncode == 1
    done = pchwatch("run", "--", "ninja", cwd=tree.out)
    assert (done.returncode, tree.output(), "ledger" in done.stderr) == (0, "20", True), done.stderr


def test_an_agent_goes_on_in_memory_until_the_file_is_moved_aside(make_tree, watch, tmp_path):
    tree = make_tree("g++")
    lab.silent_gcc(tree)
    agent = watch(tree.out, "--rescan", 0.3, "--deep-budget", 0)
    agent.wait_for_metric("incidents_open", 1)
    overwriting(0)(ledger := tmp_path / "state/ledger.sqlite3")
    agent.wait_for_metric("watcher_blind_spots", 1)
    agent.wait_for_metric("incidents_open", 1)
    shutil.move(ledger, tmp_path / "aside")
    agent.wait_for_metric("watcher_blind_spots", 0)
    assert [each["pch"] for each in status()["incidents"]] == [str(tree.pch)]


def test_a_ledger_that_another_process_holds_does_not_stop_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.05)
    ledger = Ledger(path := str(tmp_path / "ledger"))
    holder = sqlite3.connect(path, isolation_level=None)
    holder.execute("BEGIN EXCLUSIVE")
    Session(ledger, "b").record_pchs([observation(differences=GREW)])
    assert (len(ledger.incidents()), ledger.database.save()) == (1, False)
    holder.close()
    assert ledger.database.save() and len(Ledger(path).incidents()) == 1


def test_a_full_disk_costs_bounded_memory_and_no_incident(tmp_path):
    ledger = Ledger(path := str(tmp_path / "ledger"))
    disk = ledger.database._disk
    disk.execute("PRAGMA query_only = ON")
    Session(ledger, "b").record_pchs([observation("/t/first.pch", differences=GREW)])
    tracemalloc.start()
    sizes = []
    for _ in range(2):
        for number in range(1000):
            Session(ledger, "b").record_pchs([observation(pch=f"{number:032x}")])
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert ledger.database.trouble and sizes[1] - sizes[0] < 100_000
    disk.execute("PRAGMA query_only = OFF")
    assert ledger.database.save()
    assert [each.pch for each in Ledger(path).incidents()] == ["/t/first.pch"]
