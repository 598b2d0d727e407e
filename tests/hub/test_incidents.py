"""Reports in, verdicts and incidents out, through the real API, Celery and Redis."""

import time

import pytest

from pchwatch.model.evidence import DeepResult, Difference
from pchwatch.model.state import CacheStats, TreeState, WorkerState
from pchwatch.protocol import wire
from tests.hub.samples import DIFFERS, HEADER, PCH, SAME, TREE, fresh, stale, state


def test_a_stale_pch_opens_an_incident_and_a_fresh_one_closes_it(hub):
    agent = hub.agent("w1")
    agent.report(state(stale()))
    labels = {"worker": "w1", "builder": "clang-x86", "bot_owner": "team-a"}
    assert hub.metric("pchwatch_pchs", **labels, verdict="stale") == 1
    assert hub.metric("pchwatch_pchs", **labels, verdict="fresh") == 0
    assert hub.metric("pchwatch_incidents_open", **labels, impact="breaks") == 1
    detail = hub.first_incident()
    assert detail["incident"]["cause"] == "poisoned-cache"
    assert [(m["input"], m["recorded"], m["actual"]) for m in detail["mismatches"]] == [
        (HEADER, 735_201, 734_998)
    ]
    assert detail["fix"] == f"pchwatch invalidate {TREE} --pch {PCH}"

    agent.report(state(fresh()))
    assert hub.metric("pchwatch_incidents_open", worker="w1") == 0
    assert hub.status_of("w1")["health"] == "ok"
    assert [e["text"][:6] for e in hub.first_incident()["timeline"]] == ["Opened", "Closed"]


def test_a_tree_deleted_within_one_batch_still_opens_its_incident(hub):
    hub.agent("w1").report(state(), state(stale()), state())
    assert hub.metric("pchwatch_pchs", worker="w1") == 0
    assert [each["pch"] for each in hub.incidents("w1")] == [PCH]
    assert hub.status_of("w1")["health"] == "stale"


def test_clean_builds_that_keep_getting_the_poison_are_one_incident(hub):
    agent = hub.agent("w1")
    for build in range(3):
        agent.report(state(), state(fresh(in_flux=True)), state(stale(written_at=build)))
    assert [each["id"] for each in hub.incidents("w1")] == [hub.first_id]
    assert len(hub.first_incident()["timeline"]) == 1


def test_a_relapse_is_a_new_incident_and_counts_as_a_recurrence(hub):
    hub.agent("w1").report(state(stale()), state(fresh()), state(stale()))
    assert [(each["id"], each["occurrence"]) for each in hub.incidents("w1")] == [
        (hub.incident_ids()[1], 2)
    ]
    assert hub.metric("pchwatch_incident_recurrences", worker="w1") == 2


def test_sizes_alone_do_not_close_what_content_proved_and_the_hub_asks_for_proof(hub):
    agent = hub.agent("w1")
    agent.report(state(fresh("a", deep=DIFFERS)), state(fresh("b")))
    assert len(hub.incidents("w1")) == 1
    assert [(each["kind"], each["pchs"]) for each in agent.orders()] == [("deep-check", [PCH])]
    agent.report(state(fresh("b", deep=SAME)))
    assert hub.incidents("w1") == []


def test_a_harmless_pch_served_again_stays_harmless(hub):
    differences = (Difference(HEADER, "hash", "aa", "bb"),)
    again = fresh(compiler="gcc", recorded="content", differences=differences)
    agent = hub.agent("w1")
    agent.report(state(again))
    assert hub.incidents("w1")[0]["impact"] == "undetermined"
    agent.report(state(again._replace(deep=DeepResult("differs", macros_differ=False))))
    agent.report(state(), state(again))
    assert hub.incidents("w1")[0]["impact"] == "harmless"


def test_duplicates_and_late_batches_change_nothing(hub):
    agent = hub.agent("w1")
    first, second = agent.batch(state(stale())), agent.batch(state(fresh()))
    receipts = [agent.post(batch).json for batch in (first, first, second, first, second)]
    hub.settle()
    assert [each["accepted"] for each in receipts] == [1, 0, 1, 0, 0]
    assert hub.status_of("w1")["health"] == "ok"
    assert hub.metric("pchwatch_incident_recurrences", worker="w1") == 1
    assert hub.metric("pchwatch_hub_reports_total", outcome="duplicate") == 3


def test_a_late_batch_from_before_a_restart_does_not_undo_the_new_state(hub):
    agent = hub.agent("w1")
    agent.report(state(fresh()))
    late = agent.batch(state(stale()))
    agent.stream.restart()
    agent.report(state(fresh("newer")))
    assert agent.post(late).json["rival"] is True
    hub.settle()
    assert hub.status_of("w1")["health"] == "ok"


def test_after_a_gap_the_agent_does_not_count_as_heard_until_it_resyncs(hub):
    agent = hub.agent("w1")
    assert agent.report(state(fresh()))["resync"] is False
    heard = hub.status_of("w1")["last_report"]
    agent.batch(state(stale()))  # never sent
    assert agent.report()["resync"] is True
    assert agent.report(state(stale(), lost_events=1))["resync"] is True
    assert hub.status_of("w1")["last_report"] == heard
    agent.stream.restart()
    assert agent.report(state(stale()))["resync"] is False
    assert hub.status_of("w1")["last_report"] > heard
    assert len(hub.incidents("w1")) == 1


@pytest.mark.parametrize("skew", [-10 * 365 * 86400, 10 * 365 * 86400])
def test_only_a_reports_age_is_taken_from_the_agents_clock(hub, skew):
    agent = hub.agent("w1")
    batch = agent.batch(state(stale(written_at=time.time() + skew)))
    report = batch.reports[0]._replace(at=batch.sent_at + skew - 600)
    before = time.time()
    agent.post(batch._replace(sent_at=batch.sent_at + skew, reports=(report,)))
    after = time.time()
    hub.settle()
    assert before <= hub.status_of("w1")["last_report"] <= after
    assert before - 601 <= hub.incidents("w1")[0]["opened_at"] <= after - 599


def test_a_restart_replaces_the_agents_trees(hub):
    agent = hub.agent("w1")
    agent.report(state(fresh(), builder="old", tree="/old"))
    agent.stream.restart()
    agent.report(state(fresh()))
    assert [each["builder"] for each in hub.status_of("w1")["builders"]] == ["clang-x86"]


def test_odd_text_stays_text_in_labels_and_json(hub):
    builder, owner, header = 'a"b\\c\nd\udcff', "Zoë <z@example.org>", "/caf\udce9/x.inc"
    caches = (CacheStats("ccache", "/c\udcff", hits=7),) * 2
    agent = hub.agent("wörker 1?#%")
    agent.report(state(stale(header=header), builder=builder, owner=owner, caches=caches))
    labels = {"worker": "wörker 1?#%", "builder": 'a"b\\c\\nd\\udcff', "bot_owner": owner}
    assert hub.metric("pchwatch_pchs", **labels, verdict="stale") == 1
    assert hub.metric("pchwatch_cache_hits_total") == 7
    assert hub.first_incident()["mismatches"][0]["input"] == header


def test_a_token_can_pin_the_owner_so_that_an_agent_cannot_page_another(hub):
    hub.agent("w1", owner="team-a").report(state(stale(), owner="team-b"))
    assert hub.metric("pchwatch_incidents_open", bot_owner="team-a") == 1
    assert hub.metric("pchwatch_incidents_open", bot_owner="team-b") is None


def test_reports_cannot_pile_up_more_trees_than_the_limit(hub):
    agent = hub.agent("w1")
    for sequence in (1, 2):
        trees = tuple(
            TreeState(f"/{sequence}/{n}", f"{sequence}-{n}", (fresh(),)) for n in range(150)
        )
        report = wire.Report("s", sequence, 0, trees=trees)
        assert agent.post(wire.Batch(1, 0, "s", sequence, (report,))).status == 200
    hub.settle()
    status = hub.status_of("w1")
    assert (len(status["builders"]), status["health"]) == (wire.MAX_TREES, "unknown")


def test_a_worker_with_no_pch_is_not_called_ok(hub):
    hub.agent("w1").report(WorkerState("w1", "team-a"))
    assert hub.status_of("w1")["health"] == "empty"


def test_a_mended_tree_does_not_close_an_incident_while_its_cache_is_in_doubt(hub):
    agent = hub.agent("w1")
    agent.report(state(stale()), state(fresh(recorded="content", cache_doubt="another cache")))
    assert len(hub.incidents("w1")) == 1 and agent.orders() == []
    agent.report(state(fresh("built again")))
    assert hub.incidents("w1") == []
