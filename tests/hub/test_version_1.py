"""What version 1 stored must open for ever. Never regenerate the files in v1/."""

import argparse
import json
import shutil
import time
from pathlib import Path

from pchwatch.hub_client.spool import Spool
from pchwatch.protocol import codec, wire
from pchwatch_hub.cli import settings as hub_settings
from pchwatch_hub.store import commands, keys, tokens
from pchwatch_hub.store.buildbot import Cursor
from pchwatch_hub.tasks.judging import judge_inboxes
from tests.hub.samples import DIFFERS, HEADER, PCH, fresh, stale, state

V1 = Path(__file__).with_name("v1")


def test_redis_data(make_hub):
    hub = make_hub().start(worker=False)
    for line in (V1 / "redis.jsonl").read_text().splitlines():
        hub.redis.execute_command(*json.loads(line))
    then = hub.redis.zscore(keys.HEARD, "w1")
    settings = hub_settings.resolve(argparse.Namespace())

    def get(route):
        return hub.request("GET", f"/api/v1/{route}", "example-admin").json

    assert hub.metric("pchwatch_pchs", worker="w1", verdict="stale") == 1
    detail = get("incidents/1")
    assert (detail["mismatches"][0]["input"], detail["builds"][0]["number"]) == (HEADER, 4)
    assert get("audit")["entries"][0]["action"] == "invalidate-asked"
    assert [order.kind for order in commands.deliver(hub.redis, "w1", (), then).orders] == [
        "invalidate"
    ]
    assert codec.loads(Cursor, hub.redis.hget(keys.BUILDBOT, "cursor")).pending == {"8": 0}

    judge_inboxes(hub.redis, settings, ["w1"], then)
    assert hub.metric("pchwatch_watcher_lost_events_total") == 2
    newcomer = hub.agent("w2")
    newcomer.post(newcomer.batch(state(fresh("P", "A"))))
    judge_inboxes(hub.redis, settings, ["w2"], then + 1)
    assert hub.metric("pchwatch_pchs", worker="w2", verdict="suspect") == 1

    cure = wire.Report("new", 1, time.time(), trees=state(fresh()).trees)
    batch = wire.Batch(1, time.time(), "new", 1, (cure,))
    assert hub.request("POST", "/api/v1/workers/w1/reports", "example-w1", batch).status == 200
    judge_inboxes(hub.redis, settings, ["w1"], then + 2)
    assert get("incidents/1")["incident"]["closed_at"] and not get("incidents/1")["expired"]


def test_a_spool_and_the_wire_format(hub, tmp_path):
    (tmp_path / "spool/v1").mkdir(parents=True)
    shutil.copy(V1 / "000000000001-vital.json", tmp_path / "spool/v1")
    (spooled,) = Spool(str(tmp_path), 10**6).oldest(10, 10**6)
    assert spooled.report.trees == state(stale(header="/caf\udce9.inc", deep=DIFFERS)).trees
    batch = b'{"schema":1,"sent_at":0,"stream":"","sequence":0,"reports":[%s]}' % spooled.body
    assert hub.agent("w1").post(batch).json["accepted"] == 1
    hub.settle()
    assert [each["pch"] for each in hub.incidents("w1")] == [PCH]


def test_a_tokens_file(hub):
    tokens.restore(hub.redis, tokens.read_backup(str(V1 / "tokens.json")))
    assert hub.request("GET", "/api/v1/audit", "example-admin").status == 200
