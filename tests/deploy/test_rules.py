"""Each shipped rule under promtool: healthy, not yet firing, firing, and what must not shake it."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.tools import tool

RULES = Path(__file__).parents[2] / "dashboards/prometheus/rules.yaml"
HUB = {"job": "farm", "instance": "hub-a"}
REPLICA = {"job": "farm", "instance": "hub-b"}
AGENT = {"job": "farm", "instance": "bot-1:9417"}  # one job for both, as a small farm has it
WORKER = {"worker": "bot-1", "bot_owner": "Owner <o@example.org>"}
BUILDER = {**WORKER, "builder": "x86"}
INCIDENT = {**BUILDER, "incident": "7"}
CACHE = {**WORKER, "kind": "ccache", "cache": "/ccache"}
QUIET, PENDING, FIRING = None, "pending", "firing"


def selector(labels):
    return "{" + ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items()) + "}"


class Timeline:
    """Scrapes a minute apart. A value is a function of the minute; None leaves the series out."""

    def __init__(self, directory):
        self._directory = directory
        self._series = []

    def scrape(self, target, metrics, up=lambda minute: True):
        self._series.append(("up", target, lambda t: 1 if up(t) else 0, lambda t: True))
        if target is not AGENT:
            metrics = [*metrics, ("hub_redis_up", {}, lambda t: 1)]
        for name, labels, value in metrics:
            self._series.append((f"pchwatch_{name}", {**labels, **target}, value, up))

    def expect(self, alert, labels, states, annotations=None):
        """`states` maps a minute, or a range of them, to the state of the alert's one instance."""
        rules = yaml.safe_load(RULES.read_text())
        (rule,) = [r for group in rules["groups"] for r in group["rules"] if r["alert"] == alert]
        labels = {**labels, **rule["labels"]}
        by_minute = {
            minute: state
            for when, state in states.items()
            for minute in (when if isinstance(when, range) else [when])
        }
        checks = []
        for minute, state in by_minute.items():
            sample = "ALERTS" + selector({**labels, "alertname": alert, "alertstate": state})
            samples = [{"labels": sample, "value": 1}] if state else []
            checks.append({"expr": "ALERTS", "eval_time": f"{minute}m", "exp_samples": samples})
        end = max(by_minute)
        test = {"interval": "1m", "input_series": self._inputs(end), "promql_expr_test": checks}
        if annotations:
            wanted = [{"exp_labels": labels, "exp_annotations": annotations}]
            test["alert_rule_test"] = [
                {"eval_time": f"{end}m", "alertname": alert, "exp_alerts": wanted}
            ]
        self._run(rule, test)

    def _inputs(self, end):
        inputs = []
        for name, labels, value, up in self._series:
            words = ["_"]
            for minute in range(end + 1):
                if up(minute) and (now := value(minute)) is not None:
                    words.append(str(now))
                else:  # Prometheus marks a series that has left a scrape
                    words.append("_" if words[-1] in ("_", "stale") else "stale")
            inputs.append({"series": name + selector(labels), "values": " ".join(words[1:])})
        return inputs

    def _run(self, rule, test):
        files = {
            "rule.yaml": {"groups": [{"name": "one", "rules": [rule]}]},
            "test.yaml": {"rule_files": ["rule.yaml"], "tests": [test]},
        }
        for name, content in files.items():
            (self._directory / name).write_text(yaml.safe_dump(content))
        command = [tool("promtool"), "test", "rules", self._directory / "test.yaml"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[:2000]


@pytest.fixture
def farm(tmp_path):
    return Timeline(tmp_path)


def during(start, end, value=1, otherwise=None):
    return lambda minute: value if start <= minute < end else otherwise


def except_during(start, end):
    return during(start, end, False, True)


def reporting(until=10**6):
    return ("last_report_timestamp_seconds", WORKER, lambda t: 60 * min(t, until))


def incident(start, end=10**6, impact="breaks", number="7", cause="poisoned-cache"):
    labels = {**BUILDER, "incident": number, "cause": cause, "impact": impact}
    return ("incident_start_timestamp_seconds", labels, during(start, end, 60 * start))


def test_a_stale_pch_pages_after_five_minutes_with_its_links(farm):
    farm.scrape(HUB, [reporting(), incident(10)])
    annotations = {
        "summary": "Stale precompiled header in x86 on bot-1",
        "description": "Builds there may fail, or make wrong programs, until it is repaired. "
        "The incident's page gives the cause and the cure.",
        "incident_url": "http://127.0.0.1:9418/incidents/7",
        "runbook_url": "docs/runbooks.md#pchwatchstalepch",
    }
    states = {range(10): QUIET, range(10, 15): PENDING, 15: FIRING}
    farm.expect("PchwatchStalePch", INCIDENT, states, annotations)


@pytest.mark.parametrize(("target", "labels"), [(HUB, INCIDENT), (AGENT, BUILDER)])
def test_a_page_outlasts_an_outage_and_ends_with_the_cure(farm, target, labels):
    farm.scrape(target, [reporting(), incident(0, 200)], up=except_during(10, 190))
    farm.expect("PchwatchStalePch", labels, {range(5, 200): FIRING, 200: QUIET})


@pytest.mark.parametrize("target", [HUB, AGENT])
def test_an_outage_brings_no_cured_incident_back(farm, target):
    farm.scrape(target, [reporting(), incident(0, 3)], up=during(0, 4))
    farm.expect("PchwatchStalePch", {}, {range(3, 60): QUIET})


@pytest.mark.parametrize(("target", "labels"), [(HUB, INCIDENT), (AGENT, BUILDER)])
def test_a_wrong_object_pages_under_its_own_name(farm, target, labels):
    name, about, value = incident(10, 30, cause="shadowed-header")
    farm.scrape(target, [reporting(), (name, {**about, "kind": "object"}, value)])
    states = {range(10): QUIET, range(10, 15): PENDING, range(15, 30): FIRING, 30: QUIET}
    farm.expect("PchwatchWrongArtefact", labels, states)
    farm.expect("PchwatchStalePch", {}, {range(30): QUIET})


def test_a_stale_pch_is_no_wrong_object(farm):
    farm.scrape(HUB, [reporting(), incident(0)])
    farm.expect("PchwatchWrongArtefact", {}, {range(30): QUIET})


def test_a_deleted_tree_does_not_end_a_page(farm):
    stale = ("pchs", {**BUILDER, "verdict": "stale"}, lambda t: t // 3 % 2)
    farm.scrape(HUB, [reporting(), incident(0), stale])
    farm.expect("PchwatchStalePch", INCIDENT, {range(5, 60): FIRING})


def test_a_new_impact_or_cause_is_the_same_page(farm):
    farm.scrape(HUB, [incident(0, 8, "undetermined", cause="mtime"), incident(8)])
    farm.expect("PchwatchStalePch", INCIDENT, {range(5, 20): FIRING})


def test_replicas_and_the_agent_itself_make_one_page(farm):
    farm.scrape(HUB, [reporting(), incident(0)], up=except_during(10, 30))
    farm.scrape(REPLICA, [reporting(), incident(0)], up=except_during(20, 40))
    farm.scrape(AGENT, [reporting(), incident(0, number="1")])
    farm.expect("PchwatchStalePch", INCIDENT, {range(5, 50): FIRING})


def test_a_replaced_replica_does_not_keep_a_cured_incident_alive(farm):
    farm.scrape(HUB, [incident(0)], up=during(0, 10))
    farm.scrape(REPLICA, [incident(0, 20)], up=during(12, 25))
    farm.expect("PchwatchStalePch", INCIDENT, {range(5, 20): FIRING, range(20, 40): QUIET})


def test_a_lone_agents_page_links_to_no_hub(farm):
    farm.scrape(AGENT, [reporting(), incident(0)])
    annotations = {
        "summary": "Stale precompiled header in x86 on bot-1",
        "description": "Builds there may fail, or make wrong programs, until it is repaired. "
        "Run `pchwatch status` on the worker for the cause and the cure.",
        "incident_url": "",
        "runbook_url": "docs/runbooks.md#pchwatchstalepch",
    }
    farm.expect("PchwatchStalePch", BUILDER, {4: PENDING, 5: FIRING}, annotations)


def test_a_pch_found_harmless_warns_and_never_pages(farm):
    farm.scrape(HUB, [incident(5, 9, "undetermined"), incident(9, impact="harmless")])
    farm.expect("PchwatchStalePch", INCIDENT, {8: PENDING, range(9, 60): QUIET})
    farm.expect("PchwatchHarmlessStalePch", INCIDENT, {8: QUIET, 38: PENDING, 39: FIRING})


def test_a_failed_repair_warns_while_its_incident_is_open(farm):
    farm.scrape(
        HUB,
        [
            ("repairs_total", {**BUILDER, "outcome": "deferred"}, lambda t: t),
            ("repairs_total", {**BUILDER, "outcome": "failed"}, during(0, 10, 4, 5)),
            ("incidents_open", {**BUILDER, "impact": "breaks"}, during(0, 30, 1, 0)),
        ],
        up=except_during(20, 25),
    )
    states = {9: QUIET, 14: PENDING, range(15, 30): FIRING, 30: QUIET}
    farm.expect("PchwatchRepairFailed", BUILDER, states)


def test_a_third_incident_in_a_day_warns(farm):
    recurrences = ("incident_recurrences", BUILDER, during(0, 10, 2, 3))
    farm.scrape(HUB, [recurrences], up=except_during(20, 30))
    farm.scrape(REPLICA, [recurrences], up=except_during(20, 30))
    states = {9: QUIET, 14: PENDING, range(15, 40): FIRING}
    farm.expect("PchwatchRecurringStalePch", BUILDER, states)


def test_one_bad_pch_on_two_workers_warns_once(farm):
    first = ("bad_pch_workers", BUILDER, lambda t: 1 if t < 10 else 2 if t < 20 else None)
    second = ("bad_pch_workers", {**BUILDER, "worker": "bot-2"}, during(10, 20, 2))
    farm.scrape(HUB, [first, second])
    states = {9: QUIET, 14: PENDING, 15: FIRING, 20: QUIET}
    farm.expect("PchwatchBadPchOnSeveralWorkers", {}, states)


def verdicts(verdict_at):
    """Twelve builds an hour, each of which begins by deleting the tree."""
    return [
        ("pchs", {**BUILDER, "verdict": v}, lambda t, v=v: int(t % 5 > 1 and verdict_at(t) == v))
        for v in ("fresh", "pending", "stale", "suspect", "unknown")
    ]


@pytest.mark.parametrize("verdict", ["suspect", "unknown"])
def test_a_pch_unverified_for_long_warns_steadily_on_a_clean_builder(farm, verdict):
    farm.scrape(HUB, verdicts(lambda t: verdict if 60 <= t < 240 else "fresh"))
    states = {80: QUIET, 150: PENDING, range(185, 240): FIRING, 275: QUIET}
    farm.expect("PchwatchUnverifiedPch", {**BUILDER, "verdict": verdict}, states)


def test_a_suspect_that_each_deep_check_clears_does_not_warn(farm):
    farm.scrape(HUB, verdicts(lambda t: "suspect" if t % 5 == 2 else "fresh"))
    farm.expect("PchwatchUnverifiedPch", {}, {range(10, 200): QUIET})


def test_an_agent_that_stops_reporting_to_the_hub_is_silent(farm):
    farm.scrape(HUB, [reporting(until=10)], up=except_during(30, 40))
    farm.scrape(AGENT, [reporting()])
    farm.expect("PchwatchAgentSilent", WORKER, {15: QUIET, 25: PENDING, range(26, 60): FIRING})


def test_a_lone_agent_that_dies_is_silent(farm):
    farm.scrape(AGENT, [reporting()], up=except_during(11, 600))
    states = {15: QUIET, 25: PENDING, 26: FIRING, 599: FIRING, 600: QUIET}
    farm.expect("PchwatchAgentSilent", WORKER, states)


def test_no_agent_is_called_silent_because_the_hub_is_down(farm):
    farm.scrape(HUB, [reporting()], up=during(0, 10))
    farm.expect("PchwatchAgentSilent", {}, {range(60): QUIET})


def test_a_forgotten_worker_is_not_silent(farm):
    farm.scrape(HUB, [("last_report_timestamp_seconds", WORKER, during(0, 30, 0))])
    farm.expect("PchwatchAgentSilent", WORKER, {29: FIRING, range(46, 60): QUIET})


def test_a_lasting_blind_spot_warns(farm):
    farm.scrape(AGENT, [("watcher_blind_spots", WORKER, during(10, 40, 1, 0))])
    farm.expect("PchwatchWatcherBlind", WORKER, {9: QUIET, 24: PENDING, 25: FIRING, 40: QUIET})


def test_two_agents_under_one_name_warn(farm):
    farm.scrape(HUB, [("name_clash", WORKER, during(10, 40))])
    farm.expect("PchwatchNameClash", WORKER, {9: QUIET, 24: PENDING, 25: FIRING, 46: QUIET})


def test_the_hub_is_down_when_its_last_replica_is(farm):
    farm.scrape(HUB, [], up=during(0, 5))
    farm.scrape(REPLICA, [], up=except_during(20, 40))
    farm.scrape(AGENT, [reporting()])
    states = {range(20): QUIET, 24: PENDING, range(25, 40): FIRING, 40: QUIET}
    farm.expect("PchwatchHubDown", {"job": "farm"}, states)


def test_a_hub_that_never_came_up_is_down(farm):
    farm.scrape({**HUB, "job": "pchwatch-hub"}, [], up=lambda t: False)
    farm.expect("PchwatchHubDown", {"job": "pchwatch-hub"}, {5: FIRING})


def test_a_farm_without_a_hub_misses_none(farm):
    farm.scrape(AGENT, [reporting()], up=during(0, 5))
    farm.expect("PchwatchHubDown", {}, {range(30): QUIET})


def test_the_queue_is_stuck_when_no_celery_worker_runs(farm):
    last_task = ("hub_last_task_timestamp_seconds", {}, lambda t: 60 * min(t, 10))
    farm.scrape(HUB, [last_task], up=except_during(20, 25))
    states = {12: QUIET, 17: PENDING, range(18, 30): FIRING}
    farm.expect("PchwatchQueueStuck", {"job": "farm"}, states)


def test_the_queue_is_stuck_when_it_never_shrinks(farm):
    farm.scrape(HUB, [("queue_depth", {}, lambda t: (5, 9, 2)[t % 3] if t < 30 else t)])
    states = {range(7, 38): QUIET, 42: PENDING, 45: FIRING}
    farm.expect("PchwatchQueueStuck", {"job": "farm"}, states)


def test_the_queue_is_not_called_stuck_because_the_hub_is_down(farm):
    metrics = [
        ("hub_last_task_timestamp_seconds", {}, lambda t: 60 * t),
        ("queue_depth", {}, during(9, 10, 3, 0)),
    ]
    farm.scrape(HUB, metrics, up=during(0, 10))
    farm.expect("PchwatchQueueStuck", {}, {range(60): QUIET})


def test_a_buildbot_that_cannot_be_polled_warns(farm):
    farm.scrape(HUB, [("hub_buildbot_last_poll_timestamp_seconds", {}, lambda t: 60 * min(t, 10))])
    states = {40: QUIET, 55: PENDING, 56: FIRING}
    farm.expect("PchwatchBuildbotPollFailing", {"job": "farm"}, states)


def cache(cold, calls=100, evictions=0, size=95):
    """Every call hits, but for the minutes in `cold`."""

    def missed(minute):
        return min(max(0, minute - cold.start), len(cold))

    return [
        ("cache_hits_total", CACHE, lambda t: calls * (t - missed(t))),
        ("cache_misses_total", CACHE, lambda t: calls * missed(t)),
        ("cache_evictions_total", CACHE, lambda t: evictions * t),
        ("cache_size_bytes", CACHE, lambda t: size),
        ("cache_limit_bytes", CACHE, lambda t: 100),
    ]


def test_a_hit_rate_that_collapses_warns(farm):
    farm.scrape(HUB, cache(cold=range(300, 1000)))
    states = {400: QUIET, 500: PENDING, 530: FIRING}
    farm.expect("PchwatchCacheHitRateCollapsed", CACHE, states)


def test_a_collapsed_hit_rate_names_its_workers_main_cause(farm):
    worker = {"worker": 'bot "1"\\'}
    lost = {"path-changed": (worker, 60), "header-changed": (worker, 5), "evicted": (WORKER, 900)}
    metrics = [(name, labels | worker, value) for name, labels, value in cache(range(300, 1000))]
    metrics += [
        ("miss_seconds_total", {**BUILDER, **whose, "cause": cause}, lambda t, n=rate: n * t)
        for cause, (whose, rate) in lost.items()
    ]
    farm.scrape(HUB, metrics)
    annotations = {
        "summary": f"The hit rate of ccache /ccache on {worker['worker']} has collapsed",
        "description": "Under 10% over three hours, after more than 50% in the three days before. "
        "`pchwatch misses --week` on the worker says why. The main cause is path-changed.",
        "runbook_url": "docs/runbooks.md#pchwatchcachehitratecollapsed",
    }
    farm.expect("PchwatchCacheHitRateCollapsed", CACHE | worker, {530: FIRING}, annotations)


@pytest.mark.parametrize(
    "metrics",
    [cache(range(300, 420)), cache(range(1000)), cache(range(300, 1000), calls=1)],
    ids=["one cold build", "never warm", "hardly used"],
)
def test_a_low_hit_rate_is_not_always_a_collapse(farm, metrics):
    farm.scrape(HUB, metrics)
    farm.expect("PchwatchCacheHitRateCollapsed", {}, {range(0, 600, 20): QUIET})


def test_a_full_cache_that_evicts_and_misses_is_thrashing(farm):
    farm.scrape(HUB, cache(cold=range(200, 1000), evictions=1))
    farm.expect("PchwatchCacheThrashing", CACHE, {300: QUIET, 380: PENDING, 400: FIRING})


@pytest.mark.parametrize(
    "metrics",
    [cache(range(0), evictions=1), cache(range(1000)), cache(range(1000), evictions=1, size=20)],
    ids=["full but hitting", "no evictions", "cleaned by age"],
)
def test_a_full_or_cold_cache_alone_is_not_thrashing(farm, metrics):
    farm.scrape(HUB, metrics)
    farm.expect("PchwatchCacheThrashing", {}, {range(0, 400, 20): QUIET})


def test_a_fallen_pipeline_warns_its_owner_once_and_links_to_its_page(farm):
    pipeline = {**WORKER, "project": "org/a&b", "builder": "linux x64"}
    for target in (HUB, REPLICA):
        farm.scrape(target, [("pipeline_fall_timestamp_seconds", pipeline, during(10, 40, 600))])
    states = {range(10): QUIET, range(10, 15): PENDING, range(15, 40): FIRING}
    annotations = {
        "summary": "The hit rate of linux x64 in org/a&b has fallen",
        "description": "It has been far below its usual rate for several builds. "
        "The pipeline's page gives the commit and the cause.",
        "page_url": "http://127.0.0.1:9418/pipelines?project=org%2Fa%26b&builder=linux+x64",
        "runbook_url": "docs/runbooks.md#pchwatchpipelinehitratefell",
    }
    farm.expect("PchwatchPipelineHitRateFell", pipeline, states, annotations)
    farm.expect("PchwatchPipelineHitRateFell", pipeline, {56: QUIET})


def store(ill, reads=10, worker="bot-1"):
    """While it is ill, each of a minute's reads fails, after a second."""
    about = {**BUILDER, "worker": worker, "store": "redis://s", "operation": "read"}

    def total(when):
        return lambda minute: reads * sum(when(each) for each in range(minute))

    return [
        ("store_operations_total", {**about, "outcome": "hit"}, total(lambda t: not ill(t))),
        ("store_operations_total", {**about, "outcome": "timeout"}, total(ill)),
        ("store_seconds_total", about, total(ill)),
    ]


@pytest.mark.parametrize(
    ("alert", "begins"), [("PchwatchStoreFailing", 44), ("PchwatchStoreSlow", 48)]
)
def test_a_store_in_trouble_warns_once_for_all_who_use_it(farm, alert, begins):
    ill = during(40, 80, True, False)
    for target in (HUB, REPLICA):
        farm.scrape(target, [*store(ill), *store(ill, worker="bot-2")])
    states = {range(begins - 1): QUIET, begins + 1: PENDING, begins + 16: FIRING, 110: QUIET}
    farm.expect(alert, {"store": "redis://s"}, states)


@pytest.mark.parametrize("alert", ["PchwatchStoreFailing", "PchwatchStoreSlow"])
@pytest.mark.parametrize("metrics", [store(lambda t: t == 40), store(lambda t: True, reads=0.5)])
def test_a_stores_hiccup_or_a_few_calls_do_not_warn(farm, alert, metrics):
    farm.scrape(HUB, metrics)
    farm.expect(alert, {}, {range(0, 90, 3): QUIET})
