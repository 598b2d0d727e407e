"""The fleet's ledger: one worker's sighting makes another's PCH suspect, and never stale."""

import pytest

from pchwatch.model.evidence import DeepResult, Difference
from pchwatch_hub.store import keys
from tests.hub.samples import DIFFERS, HEADER, PCH, SAME, TREE, fresh, stale, state


def verdict(hub, worker):
    (builder,) = hub.status_of(worker)["builders"]
    (only,) = (name for name, count in builder["verdicts"].items() if count)
    return only


def test_the_same_pch_with_other_inputs_is_suspect_until_its_own_agent_has_checked(hub):
    first, second = hub.agent("first"), hub.agent("second")
    first.report(state(fresh("P", "B")), state())
    second.report(state(fresh("P", "A")))
    assert verdict(hub, "second") == "suspect"
    assert hub.metric("pchwatch_incidents_open") == 0
    second.report(state(fresh("P", "A", written_at=1)))
    assert [(o["kind"], o["tree"], o["pchs"]) for o in second.orders()] == [
        ("deep-check", TREE, [PCH])
    ]
    assert first.orders() == []
    second.report(state(fresh("P", "A", deep=DIFFERS)))
    assert verdict(hub, "second") == "stale"
    assert hub.metric("pchwatch_incidents_open", worker="second") == 1


def test_the_first_sighting_falls_under_suspicion_once_the_second_is_proven(hub):
    first, second = hub.agent("first"), hub.agent("second")
    first.report(state(fresh("P", "A")))
    second.report(state(fresh("P", "B")))
    assert (verdict(hub, "first"), verdict(hub, "second")) == ("fresh", "suspect")
    second.report(state(fresh("P", "B", deep=SAME)))
    assert (verdict(hub, "first"), verdict(hub, "second")) == ("suspect", "fresh")
    first.report(state(fresh("P", "A", deep=SAME)))  # a same-size comment was all that differed
    assert (verdict(hub, "first"), verdict(hub, "second")) == ("fresh", "fresh")


@pytest.mark.parametrize(
    "sighting",
    [
        stale("P", "A"),
        fresh("P", "A", deep=DIFFERS),
        fresh("P", "A", rebuild="an input is newer"),
        fresh("P", "A", in_flux=True),
        fresh("P", "A", error="cannot list its inputs"),
        fresh("P", "B"),
    ],
    ids=["stale", "deep-differs", "pending", "in-flux", "unknown", "same-inputs"],
)
def test_some_sightings_are_no_ground_for_suspicion(hub, sighting):
    hub.agent("first").report(state(sighting))
    second = hub.agent("second")
    second.report(state(fresh("P", "B")))
    assert verdict(hub, "second") == "fresh"
    assert second.orders() == []


def test_suspicion_lifts_when_its_ground_is_proven_bad(hub):
    first = hub.agent("first")
    first.report(state(fresh("P", "A")))
    hub.agent("second").report(state(fresh("P", "B")))
    assert verdict(hub, "second") == "suspect"
    first.report(state(fresh("P", "A", deep=DIFFERS)))
    assert verdict(hub, "second") == "fresh"


def test_an_inconclusive_deep_check_leaves_it_suspect_and_is_not_asked_again(hub):
    hub.agent("first").report(state(fresh("P", "B")))
    second = hub.agent("second")
    second.report(state(fresh("P", "A", deep=DeepResult("inconclusive", "it uses __TIME__"))))
    assert (verdict(hub, "second"), second.orders()) == ("suspect", [])


def test_every_holder_of_a_bad_pch_is_listed_but_only_its_own_word_pages(hub):
    accuser, unaware, cleaned = hub.agent("accuser"), hub.agent("unaware"), hub.agent("cleaned")
    unaware.report(state(fresh("P", "A"), owner="team-b"))
    accuser.report(state(fresh("P", "A", deep=DIFFERS)))
    cleaned.report(state(fresh("P", "A", deep=DIFFERS)), state())
    hub.agent("rightful").report(state(fresh("P", "B")))
    holders = hub.first_incident()["holders"]
    assert [(each["worker"], each["verdict"], each["incident"]) for each in holders] == [
        ("cleaned", "stale", hub.incident_ids()[1]),
        ("unaware", "suspect", None),
    ]
    assert hub.metric("pchwatch_incidents_open", bot_owner="team-b") == 0
    assert hub.metric("pchwatch_bad_pch_workers", worker="unaware") is None
    assert hub.metric("pchwatch_bad_pch_workers", worker="accuser", builder="clang-x86") == 2
    assert [each["kind"] for each in unaware.orders()] == ["deep-check"]

    cleaned.report(state(fresh("Q", "A", deep=SAME)))
    assert hub.metric("pchwatch_bad_pch_workers") == 1
    assert [each["worker"] for each in hub.first_incident()["holders"]] == ["unaware"]


def test_a_wrong_mtime_on_one_worker_says_nothing_of_another(hub):
    touched = (Difference(HEADER, "mtime", 1, 2),)
    hub.agent("first").report(state(fresh("P", "A", recorded="size+mtime", differences=touched)))
    hub.agent("second").report(state(fresh("P", "A", recorded="size+mtime")))
    assert (verdict(hub, "first"), verdict(hub, "second")) == ("stale", "fresh")
    assert hub.metric("pchwatch_bad_pch_workers") is None


def test_a_worker_keeps_only_its_share_of_the_ledger(hub):
    hub.agent("quiet").report(state(fresh("rare", "A")), state())
    busy = hub.agent("busy")
    for batch in range(4):
        busy.report(*(state(fresh(f"{batch}-{build}")) for build in range(150)))
    assert len(hub.redis.keys(keys.PCH + "*")) == 500 + 1
    assert len(hub.redis.keys(keys.HOLDERS + "*")) == 1
    busy.report(state(fresh("rare", "B")))
    assert verdict(hub, "busy") == "suspect"
