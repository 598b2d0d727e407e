"""Every alert, once. Prometheus rules and Grafana-managed rules are both made from this table.

The queries use no recording rule and no ALERTS series, since Grafana has neither. Each aggregates
the scrape target away, so that hub replicas, or a hub and the agent itself, count once.
"""

from typing import Literal, NamedTuple

from pchwatch_hub.alerting.links import Links
from pchwatch_hub.rules.stores import FAILING_SHARE, SLOW_SECONDS

BUILDER = "worker, builder, bot_owner"
CACHE = "worker, bot_owner, kind, cache"
HUB = "pchwatch_hub_redis_up"  # only a hub exports it, and in every scrape that succeeds
FROM_HUB = f"and on (job, instance) {HUB}"
FROM_AGENT = f"unless on (job, instance) {HUB}"

_REPORTED = "pchwatch_last_report_timestamp_seconds"
_QUEUE_THAT_NEVER_SHRANK = (
    "min_over_time(pchwatch_queue_depth[10m]) * (resets(pchwatch_queue_depth[10m]) == bool 0)"
)
_WHERE = "{{ $labels.builder }} on {{ $labels.worker }}"
_WHICH_CACHE = "{{ $labels.kind }} {{ $labels.cache }} on {{ $labels.worker }}"


class Alert(NamedTuple):
    name: str
    severity: Literal["critical", "warning"]  # only critical pages
    duration: str
    query: str
    summary: str
    description: str
    names_incident: bool = False
    from_a_query: str = ""  # more of the description. Grafana's templates cannot run a query
    page: str = ""  # of the hub

    @property
    def labels(self) -> dict[str, str]:
        return {"service": "pchwatch", "severity": self.severity}

    def annotations(self, links: Links, may_query: bool = True) -> dict[str, str]:
        annotations = {
            "summary": self.summary,
            "description": self.description + self.from_a_query * may_query,
            "runbook_url": f"{links.runbooks}#{self.name.lower()}",
        }
        if self.names_incident:
            page = links.hub + "/incidents/{{ $labels.incident }}"
            annotations["incident_url"] = "{{ if $labels.incident }}" + page + "{{ end }}"
        if self.page:
            annotations["page_url"] = links.hub + self.page
        return annotations


class Group(NamedTuple):
    name: str
    interval: str
    alerts: tuple[Alert, ...]


def _held(query: str) -> str:
    """Its last value, so that a restart or a failed scrape resolves nothing."""
    return f"last_over_time(({query})[15m:30s])"


def _last_scraped(series: str, source: str = "") -> str:
    """When it was last there. timestamp() says so too, but takes seconds in a large subquery."""
    present = f"time() + 0 * {series} {source}".strip()
    return f"max_over_time(({present})[6h:30s])"


def _open_incidents(matchers: str) -> str:
    """Incidents that were in the last scrape that succeeded, however long ago that was.

    A vanished series alone cannot tell a cure from an outage. An agent numbers its incidents
    itself, so its numbers are dropped, and it is heard only where the hub knows of none.
    """
    incident = f"pchwatch_incident_start_timestamp_seconds{{{matchers}}}"
    return f"""\
max by ({BUILDER}, incident) (
  {_last_scraped(incident, FROM_HUB)}
  >= on (job) group_left ()
  max by (job) ({_last_scraped(HUB)})
)
or on (worker)
max by ({BUILDER}) (
  {_last_scraped(incident, FROM_AGENT)}
  >= on (worker) group_left ()
  max by (worker) ({_last_scraped(_REPORTED, FROM_AGENT)})
)"""


def _cache_increase(counter: str, window: str) -> str:
    return f"max by ({CACHE}) (increase(pchwatch_cache_{counter}_total{window}))"


def _calls(window: str) -> str:
    return f"({_cache_increase('hits', window)}\n  + {_cache_increase('misses', window)})"


def _hit_rate(window: str) -> str:
    return f"{_cache_increase('hits', window)}\n/ {_calls(window)}"


# In the description and not a label, so that a new main cause does not make a new alert.
_MAIN_CAUSE = (
    '{{ with printf "topk(1, sum by (cause) (max by (builder, cause) '
    '(increase(pchwatch_miss_seconds_total{worker=%q}[3h]))) > 0)" $labels.worker | query }}'
    ' The main cause is {{ . | first | label "cause" }}.{{ end }}'
)
_SEE_INCIDENT = (
    "{{ if $labels.incident }}The incident's page gives the cause and the cure."
    "{{ else }}Run `pchwatch status` on the worker for the cause and the cure.{{ end }}"
)

_PCH_ALERTS = (
    Alert(
        "PchwatchStalePch",
        "critical",
        "5m",  # time for a deep check to find it harmless, and for --repair to cure it
        _open_incidents('impact!="harmless", kind=""'),
        f"Stale precompiled header in {_WHERE}",
        f"Builds there may fail, or make wrong programs, until it is repaired. {_SEE_INCIDENT}",
        names_incident=True,
    ),
    Alert(
        "PchwatchWrongArtefact",
        "critical",
        "5m",  # time for --repair to cure it
        _open_incidents('kind!=""'),
        f"Wrong object or module in {_WHERE}",
        f"Programs that are built there are wrong until it is repaired. {_SEE_INCIDENT}",
        names_incident=True,
    ),
    Alert(
        "PchwatchHarmlessStalePch",
        "warning",
        "30m",
        _open_incidents('impact="harmless"'),
        f"Harmless stale precompiled header in {_WHERE}",
        f"It breaks nothing now, but the next one may. {_SEE_INCIDENT}",
        names_incident=True,
    ),
    Alert(
        "PchwatchRepairFailed",
        "warning",
        "5m",
        f"""\
max by ({BUILDER}) (increase(pchwatch_repairs_total{{outcome="failed"}}[1h])) > 0
and
{_held(f"max by ({BUILDER}) (pchwatch_incidents_open)")} > 0""",
        f"A repair failed in {_WHERE}",
        "A repair failed within the last hour, and an incident is still open.",
    ),
    Alert(
        "PchwatchRecurringStalePch",
        "warning",
        "5m",
        _held(f"max by ({BUILDER}) (pchwatch_incident_recurrences)") + " >= 3",
        f"The same precompiled header keeps going stale in {_WHERE}",
        "Three or more incidents in 24 hours. Run `pchwatch doctor` on the tree for the cause.",
    ),
    Alert(
        "PchwatchBadPchOnSeveralWorkers",
        "warning",  # each worker's owner is paged already
        "5m",
        _held(f"max(pchwatch_bad_pch_workers) or 0 * max({HUB})") + " >= 2",
        "One bad precompiled header is on several workers",
        "They probably share a compiler cache, which will poison other workers too.",
    ),
    Alert(
        "PchwatchUnverifiedPch",
        "warning",
        "90m",  # longer than the window, so that one short sighting cannot fire it
        # Only times with a judged PCH count, so a clean builder's empty tree changes nothing.
        f"""\
avg_over_time((
  max by ({BUILDER}, verdict) (pchwatch_pchs{{verdict=~"suspect|unknown"}}) > bool 0
  and on (worker, builder) pchwatch_pchs{{verdict!="pending"}} > 0
)[1h:1m]) > 0.5""",
        "A precompiled header stays {{ $labels.verdict }} in " + _WHERE,
        "It is proven neither fresh nor stale. Run `pchwatch check --deep` on the tree.",
    ),
)

_MONITOR_ALERTS = (
    Alert(
        "PchwatchAgentSilent",
        "warning",
        "10m",
        # The hub's figure stands still while the hub is down. A lone agent's series just ends.
        f"""\
(
  {_held(f"time() - max by (worker, bot_owner) ({_REPORTED} {FROM_HUB})")}
  or on (worker)
  time() - topk by (worker) (1, max by (worker, bot_owner) (
    last_over_time({_REPORTED}[1d])
    unless on (job, instance) last_over_time({HUB}[1d])
  ))
) > 300""",
        "The agent on {{ $labels.worker }} is silent",
        "Nothing is known of this worker's precompiled headers since its last report.",
    ),
    Alert(
        "PchwatchWatcherBlind",
        "warning",
        "15m",
        _held("max by (worker, bot_owner) (pchwatch_watcher_blind_spots)") + " > 0",
        "The agent on {{ $labels.worker }} cannot see everything",
        "It cannot watch or read a directory, or cannot use its ledger. Its log says which.",
    ),
    Alert(
        "PchwatchNameClash",
        "warning",
        "15m",
        f"max by (worker, bot_owner) (pchwatch_name_clash {FROM_HUB}) > 0",
        "Two agents report as {{ $labels.worker }}",
        "The hub shows the trees of each in turn. Give each machine its own name and token.",
    ),
    Alert(
        "PchwatchHubDown",
        "critical",
        "5m",
        f"""\
(group by (job) (last_over_time({HUB}[1d])) or group by (job) (up{{job="pchwatch-hub"}}))
unless on (job) {HUB} == 1""",
        "The pchwatch hub is down",
        "No replica in job {{ $labels.job }} can be scraped, or Redis is down. "
        "New incidents raise no alert.",
    ),
    Alert(
        "PchwatchQueueStuck",
        "critical",
        "5m",
        f"""\
{_held("time() - max by (job) (pchwatch_hub_last_task_timestamp_seconds)")} > 120
or
{_held(f"min by (job) ({_QUEUE_THAT_NEVER_SHRANK} {FROM_HUB})")} > 0""",
        "The pchwatch hub has stopped judging reports",
        "No Celery worker is making progress. New incidents raise no alert.",
    ),
    Alert(
        "PchwatchBuildbotPollFailing",
        "warning",
        "15m",
        _held("time() - max by (job) (pchwatch_hub_buildbot_last_poll_timestamp_seconds)")
        + " > 1800",
        "The pchwatch hub cannot poll Buildbot",
        "Stale precompiled headers on workers without an agent go unseen.",
    ),
)

_CACHE_ALERTS = (
    Alert(
        "PchwatchCacheHitRateCollapsed",
        "warning",
        "1h",  # one edit to a common header empties the hit rate for a build or two
        f"""\
{_hit_rate("[3h]")} < 0.1
and {_calls("[3h]")} > 500
and {_hit_rate("[3d] offset 3h")} > 0.5""",
        f"The hit rate of {_WHICH_CACHE} has collapsed",
        "Under 10% over three hours, after more than 50% in the three days before. "
        "`pchwatch misses --week` on the worker says why.",
        from_a_query=_MAIN_CAUSE,
    ),
    Alert(
        "PchwatchCacheThrashing",
        "warning",
        "1h",
        f"""\
{_hit_rate("[3h]")} < 0.25
and {_calls("[3h]")} > 500
and {_cache_increase("evictions", "[3h]")} > 10
and max by ({CACHE}) (
  max_over_time(pchwatch_cache_size_bytes[3h])
  / (max_over_time(pchwatch_cache_limit_bytes[3h]) > 0)
) > 0.8""",
        f"{_WHICH_CACHE} is thrashing",
        "It is full, and evicts entries before they are used again.",
    ),
)


def _per_store(counter: str, matchers: str = "") -> str:
    """Over all who use it, so that one store's trouble is one alert."""
    increase = f"increase(pchwatch_store_{counter}_total{{{matchers}}}[30m])"
    return f"sum by (store) (max without (job, instance) ({increase}))"


_OPERATIONS = _per_store("operations")
_PIPELINE_ALERTS = (
    Alert(
        "PchwatchPipelineHitRateFell",
        "warning",
        "5m",  # the hub has waited for several builds already
        _held(f"max by (project, {BUILDER}) (pchwatch_pipeline_fall_timestamp_seconds)") + " > 0",
        "The hit rate of {{ $labels.builder }}"
        "{{ if $labels.project }} in {{ $labels.project }}{{ end }} has fallen",
        "It has been far below its usual rate for several builds. "
        "The pipeline's page gives the commit and the cause.",
        page="/pipelines?project={{ if $labels.project }}{{ urlquery $labels.project }}{{ end }}"
        "&builder={{ urlquery $labels.builder }}",
    ),
    Alert(
        "PchwatchStoreFailing",
        "warning",
        "15m",
        f"""\
{_per_store("operations", 'outcome=~"error|timeout"')}
/ ({_OPERATIONS} > 20) > {FAILING_SHARE}""",
        "The remote store {{ $labels.store }} is failing",
        "Over a tenth of its reads and writes in half an hour have failed or timed out.",
        page="/stores",
    ),
    Alert(
        "PchwatchStoreSlow",
        "warning",
        "15m",
        f"""\
{_per_store("seconds")}
/ ({_OPERATIONS} > 20) > {SLOW_SECONDS}""",
        "The remote store {{ $labels.store }} is slow",
        "Its reads and writes have taken over a quarter of a second on average, in half an hour.",
        page="/stores",
    ),
)

GROUPS = (
    Group("pchwatch-pchs", "30s", _PCH_ALERTS),
    Group("pchwatch-monitor", "1m", _MONITOR_ALERTS),
    Group("pchwatch-caches", "2m", _CACHE_ALERTS),
    Group("pchwatch-pipelines", "1m", _PIPELINE_ALERTS),
)
