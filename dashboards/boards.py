"""The fleet dashboard and the worker dashboard.

Every query takes the maximum over scrape targets before it sums, so replicas count once.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders import dashboard, table
from grafana_foundation_sdk.models import dashboard as models

from dashboards.alerts import BUILDER, FROM_HUB
from dashboards.panels import graph, label_variable, listing, number
from pchwatch_hub.alerting.links import Links

_WORKER_PAGE = (
    "/d/pchwatch-worker?var-worker=${__value.raw:percentencode}"
    "&${datasource:queryparam}&${__url_time_range}"
)
_PIPELINE_PAGE = (
    "${hub:raw}/pipelines?project=${__data.fields.project:percentencode}"
    "&builder=${__value.raw:percentencode}"
)
_TO_WORKER = {"worker": _WORKER_PAGE}
_CACHE = "worker, kind, cache"
_HOUR = "[1h]"


class _Scope:
    """Queries about the workers that a dashboard's variables select."""

    def __init__(self, matcher: str) -> None:
        self._matcher = matcher

    def series(self, metric: str, *matchers: str) -> str:
        return f"pchwatch_{metric}{{{', '.join((self._matcher, *matchers))}}}"

    def gauge(self, metric: str, labels: str, *matchers: str) -> str:
        return f"max by ({labels}) ({self.series(metric, *matchers)})"

    def increase(self, metric: str, labels: str, window: str = _HOUR) -> str:
        return f"max by ({labels}) (increase({self.series(metric)}{window}))"

    def pchs(self, *matchers: str) -> str:
        return self.gauge("pchs", "worker, builder, verdict", *matchers)

    def silence(self) -> str:
        """Over a day, so that a lone agent that has died is still listed."""
        reported = self.series("last_report_timestamp_seconds")
        return f"time() - max by (worker) (last_over_time({reported}[1d]))"

    def hit_rate(self, by: str) -> str:
        hits, misses = (
            f"sum by ({by}) ({self.increase(f'cache_{name}_total', _CACHE)})"
            for name in ("hits", "misses")
        )
        return f"{hits} / ({hits} + {misses} > 0)"


def fleet(links: Links) -> models.Dashboard:
    scope = _Scope('bot_owner=~"$bot_owner"')
    owner = label_variable("bot_owner", "Owner", "pchwatch_pchs")
    everyone = models.VariableOption(text="All", value="$__all")
    owner.multi(True).include_all(True).all_value(".*").current(everyone)
    total, count = (
        f"sum({scope.gauge(f'detection_seconds_{part}', 'worker')})" for part in ("sum", "count")
    )
    rows: dict[str, list[Any]] = {
        "Now": [
            *_headlines(scope),
            number(
                "Workers",
                "Workers whose agent has reported within the last five minutes.",
                f"sum({scope.silence()} <= bool 300)",
            ),
            number(
                "Time to detect",
                "Mean time from a PCH going stale to its verdict.",
                f"{total} / ({count} > 0)",
                "s",
            ),
            _incidents(scope),
            listing(
                "Last report",
                "Time since each agent last proved to be working. A retired one stays for a day.",
                f"sort_desc({scope.silence()})",
                "ago",
                "s",
                _TO_WORKER,
            ),
        ],
        "History": [
            *_history(scope),
            graph(
                "Cache hit rate",
                "Hits among the cacheable compiler calls of the preceding hour, by kind of cache.",
                "percentunit",
                {"{{kind}}": scope.hit_rate("kind")},
            ),
        ],
        "Gains and stores": _gains(scope),
        "Pipelines (empty without a hub)": [
            listing(
                "Fallen pipelines",
                "Pipelines whose hit rate has been far below its usual one for several builds.",
                "time() - " + scope.gauge("pipeline_fall_timestamp_seconds", "project, builder"),
                "fell",
                "s",
                {"builder": _PIPELINE_PAGE},
            ),
            graph(
                "Lowest hit rates",
                "Hits among the compiles of a pipeline's last five builds, for the ten lowest.",
                "percentunit",
                {
                    "{{project}} {{builder}}": "bottomk(10, "
                    "max by (project, builder) (pchwatch_pipeline_hit_ratio))"
                },
            ),
        ],
        "Hub (empty without one)": [
            graph(
                "Queue",
                "Reports that the hub has accepted and not yet judged.",
                "none",
                {"{{job}}": "max by (job) (pchwatch_queue_depth)"},
            ),
            graph(
                "Reports",
                "Reports from agents, by what the hub did with them.",
                "reqps",
                {
                    "{{outcome}}": "sum by (outcome) (max by (job, outcome) "
                    "(rate(pchwatch_hub_reports_total[$__rate_interval])))"
                },
            ),
            graph(
                "Workers with one bad PCH",
                "The most workers that hold the same bad PCH. Two or more suggest a shared cache.",
                "none",
                {"workers": "max(pchwatch_bad_pch_workers) or 0 * max(pchwatch_hub_redis_up)"},
            ),
        ],
    }
    return _board(
        "fleet", "Wrong PCHs, modules and objects across all workers.", owner, rows, links
    )


def worker(links: Links) -> models.Dashboard:
    scope = _Scope('worker="$worker"')
    cache = "{{kind}} {{cache}}"
    rows: dict[str, list[Any]] = {
        "Now": [
            *_headlines(scope)[:3],
            number(
                "Last report",
                "Time since the agent last proved to be working.",
                scope.silence(),
                "s",
                bad_from=300,
            ),
            number(
                "Blind spots",
                "Directories, or the ledger, that the agent cannot use.",
                scope.gauge("watcher_blind_spots", "worker"),
                bad_from=1,
            ),
            number(
                "Recurrences",
                "The most incidents that one file had in the last 24 hours.",
                scope.gauge("incident_recurrences", "worker"),
                bad_from=3,
            ),
            _incidents(scope),
            listing(
                "Builders",
                "Each builder's PCHs by verdict. A tree that has been deleted has none.",
                f"{scope.gauge('pchs', 'builder, verdict')} > 0",
                "PCHs",
                "none",
                {},
            ),
        ],
        "History": [
            *_history(scope),
            graph(
                "Generated header changes",
                "Changes to generated PCH inputs in the preceding hour. Each can poison a cache.",
                "none",
                {"{{builder}}": scope.increase("generated_header_changes_total", "builder")},
            ),
        ],
        "Compiler caches": [
            graph(
                "Hit rate",
                "Hits among the cacheable compiler calls of the preceding hour.",
                "percentunit",
                {cache: scope.hit_rate("kind, cache")},
            ),
            graph(
                "Size",
                "Each cache's size against its limit.",
                "bytes",
                {
                    f"{name}: {cache}": scope.gauge(f"cache_{name}_bytes", _CACHE)
                    for name in ("size", "limit")
                },
            ),
            graph(
                "Trouble",
                "Errors, uncacheable calls and evicting clean-ups in the preceding hour.",
                "none",
                {
                    f"{name}: {cache}": scope.increase(f"cache_{name}_total", _CACHE)
                    for name in ("errors", "uncacheable", "evictions")
                },
            ),
        ],
        "Gains and stores": _gains(scope),
        "Agent": [
            graph(
                "Deep checks",
                "Fresh compiles that a PCH was compared with in the preceding hour, by outcome.",
                "none",
                {"{{outcome}}": scope.increase("deep_checks_total", "outcome")},
            ),
            graph(
                "CPU for deep checks",
                "Share of one core over the preceding hour. --deep-budget bounds it.",
                "percentunit",
                {"CPU": scope.increase("deep_check_cpu_seconds_total", "worker") + " / 3600"},
            ),
            graph(
                "Deep checks waiting",
                "PCHs whose deep check is due or under way. If this stays up, raise --deep-budget.",
                "none",
                {"waiting": scope.gauge("deep_checks_waiting", "worker")},
            ),
            graph(
                "Lost file events",
                "Overflows of the kernel's event queue in the preceding hour. Rescans cover them.",
                "none",
                {"overflows": scope.increase("watcher_lost_events_total", "worker")},
            ),
        ],
    }
    variable = label_variable("worker", "Worker", "pchwatch_pchs")
    return _board("worker", "One worker's PCHs, caches and agent.", variable, rows, links)


def _headlines(scope: _Scope) -> list[Any]:
    stale, doubted = scope.pchs('verdict="stale"'), scope.pchs('verdict=~"suspect|unknown"')
    return [
        number(
            "Open incidents",
            "Files proven wrong and not proven cured since, even if their tree has been deleted.",
            f"sum({scope.gauge('incidents_open', 'worker, builder, impact')})",
            bad_from=1,
        ),
        number("Stale PCHs", "Stale PCHs that are on disk now.", f"sum({stale})", bad_from=1),
        number(
            "Suspect or unknown",
            "PCHs that are proven neither fresh nor stale.",
            f"sum({doubted})",
            bad_from=1,
        ),
        number(
            "Silent agents",
            "Agents with no report for five minutes. Nothing is known of their PCHs.",
            f"sum({scope.silence()} > bool 300)",
            bad_from=1,
        ),
    ]


def _incidents(scope: _Scope) -> table.Panel:
    began = scope.series("incident_start_timestamp_seconds")
    labels = f"{BUILDER}, cause, impact, kind"
    return listing(
        "Incidents",
        "Open incidents. Those of an agent without a hub have no number: see `pchwatch status`.",
        f"time() - (min by ({labels}, incident) ({began} {FROM_HUB}) "
        f"or on (worker) min by ({labels}) ({began}))",
        "open for",
        "s",
        {**_TO_WORKER, "incident": "${hub:raw}/incidents/${__value.raw}"},
    )


def _history(scope: _Scope) -> list[Any]:
    repairs = scope.increase("repairs_total", "worker, builder, outcome")
    audited = scope.increase("audited_total", "worker, builder, outcome")
    lost = scope.increase("miss_seconds_total", "worker, builder, cause")
    compiles = scope.increase("compiles_total", "worker, builder, result")
    wrong = scope.gauge("wrong_artefacts", "worker, builder, kind")
    return [
        graph(
            "PCHs by verdict",
            "A pending PCH is about to be rebuilt, which is no fault.",
            "none",
            {"{{verdict}}": f"sum by (verdict) ({scope.pchs()})"},
        ),
        graph(
            "Wrong artefacts",
            "PCHs, modules and objects that are proven wrong, and are on disk.",
            "none",
            {"{{kind}}": f"sum by (kind) ({wrong})"},
        ),
        graph(
            "Audits",
            "Objects and modules proven in the preceding hour, and those that have no proof now.",
            "none",
            {
                "{{outcome}}": f"sum by (outcome) ({audited})",
                "unverified": f"sum({scope.gauge('unverified_artefacts', 'worker, builder')})",
            },
        ),
        graph(
            "Time lost by cause",
            "Compile time that missed the cache in the preceding hour. See `pchwatch misses`.",
            "s",
            {"{{cause}}": f"sum by (cause) ({lost}) > 0"},
        ),
        graph(
            "Recorded compiles",
            "The compiles of recorded builds in the preceding hour, by what the cache did.",
            "none",
            {"{{result}}": f"sum by (result) ({compiles})"},
        ),
        graph(
            "Repairs",
            "Repairs in the preceding hour. Only `repaired` is proven; `deferred` met a build.",
            "none",
            {"{{outcome}}": f"sum by (outcome) ({repairs})"},
        ),
    ]


def _gains(scope: _Scope) -> list[Any]:
    def total(metric: str, by: str, *matchers: str) -> str:
        each = f"increase({scope.series(f'{metric}_total', *matchers)}{_HOUR})"
        return f"sum by ({by}) (max without (job, instance) ({each}))"

    verified, operations = total("verified", "by"), total("store_operations", "store")
    failures = total("store_operations", "store", 'outcome=~"error|timeout"')
    files = f"sum({verified}) + {total('unverified', '')}"
    return [
        graph(
            "Time saved",
            "Compile time that hits saved under `pchwatch run` in the preceding hour.",
            "s",
            {"saved": total("saved_seconds", "")},
        ),
        graph(
            "Share verified",
            "Of the files that `pchwatch run` examined in the preceding hour, and in which way.",
            "percentunit",
            {
                "in all": f"sum({verified}) / ({files} > 0)",
                "by {{by}}": f"{verified} / on () group_left () ({files} > 0)",
            },
        ),
        graph(
            "Store errors",
            "The share of a remote store's reads and writes that failed in the preceding hour.",
            "percentunit",
            {"{{store}}": f"{failures} / ({operations} > 0)"},
        ),
        graph(
            "Store latency",
            "The mean time of a remote store's reads and writes in the preceding hour.",
            "s",
            {"{{store}}": f"{total('store_seconds', 'store')} / ({operations} > 0)"},
        ),
    ]


def _board(
    name: str,
    description: str,
    variable: dashboard.QueryVariable,
    rows: Mapping[str, Sequence[Any]],
    links: Links,
) -> models.Dashboard:
    hub = (
        dashboard.TextBoxVariable("hub")
        .label("Hub")
        .description("The hub's URL, for links to incidents.")
        .default_value(links.hub)
        .current(models.VariableOption(text=links.hub, value=links.hub))
    )
    others = dashboard.DashboardLink("pchwatch").type(models.DashboardLinkType.DASHBOARDS)
    board = (
        dashboard.Dashboard(f"pchwatch / {name.title()}")
        .uid(f"pchwatch-{name}")
        .description(description)
        .tags(["pchwatch"])
        .time("now-24h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["pchwatch"]).keep_time(True).include_vars(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(variable)
        .with_variable(hub)
    )
    for row, (title, panels) in enumerate(rows.items(), 1):
        board.with_row(dashboard.Row(title).id(100 * row))
        for place, panel in enumerate(panels, 1):
            board.with_panel(panel.id(100 * row + place))
    built = board.build()
    # The SDK's defaults for these are not in Grafana's schema.
    for each in built.templating.list_val or ():
        each.auto = each.auto_count = each.auto_min = None
    for each_panel in built.panels or ():
        if isinstance(each_panel, models.Panel) and each_panel.type_val == "table":
            each_panel.options.footer = None  # type: ignore[attr-defined]
    return built
