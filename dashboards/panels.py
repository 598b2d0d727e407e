"""The few kinds of panel and variable that the dashboards are made of."""

from collections.abc import Mapping
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as common_models
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = common_models.DataSourceRef(type_val="prometheus", uid="${datasource}")
_COLOURS = {
    "fresh": "green",
    "pending": "blue",
    "stale": "red",
    "suspect": "orange",
    "unknown": "purple",
}

Panel = TypeVar("Panel", stat.Panel, table.Panel, timeseries.Panel)


def number(
    title: str, description: str, query: str, unit: str = "none", bad_from: float | None = None
) -> stat.Panel:
    """The value now. Without data it is grey, never green."""
    steps = [models.Threshold(None, "text")]
    if bad_from is not None:
        steps += [models.Threshold(0, "green"), models.Threshold(bad_from, "red")]
    return (
        _described(stat.Panel(), title, description, unit)
        .span(4)
        .height(4)
        .with_target(_query(query, "A").instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common_models.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def graph(title: str, description: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """`queries` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True)
    panel = _described(timeseries.Panel(), title, description, unit).span(8).height(8).min(0)
    panel.legend(legend.display_mode(common_models.LegendDisplayMode.LIST))
    for index, (name, query) in enumerate(queries.items()):
        panel.with_target(_query(query, chr(ord("A") + index)).range().legend_format(name))
    if "{{verdict}}" in queries:
        for verdict, colour in _COLOURS.items():
            fixed = {"mode": "fixed", "fixedColor": colour}
            panel.override_by_name(verdict, [models.DynamicConfigValue("color", fixed)])
    return panel


def listing(
    title: str, description: str, query: str, value: str, unit: str, links: Mapping[str, str]
) -> table.Panel:
    """One row a series. `value` heads the last column, and `links` maps a column to its URL."""
    tidy = {"excludeByName": {"Time": True}, "renameByName": {"Value": value}}
    panel = (
        _described(table.Panel(), title, description, "string")
        .span(12)
        .height(8)
        .with_target(_query(query, "A").instant().format(PromQueryFormat.TABLE))
        .with_transformation(models.DataTransformerConfig("organize", options=tidy))
        .override_by_name(value, [models.DynamicConfigValue("unit", unit)])
    )
    for column, url in links.items():
        link = {"title": f"Open this {column}", "url": url}
        panel.override_by_name(column, [models.DynamicConfigValue("links", [link])])
    return panel


def label_variable(label: str, title: str, metric: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({metric}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )


def _described(panel: Panel, title: str, description: str, unit: str) -> Panel:
    return panel.title(title).description(description).datasource(DATASOURCE).unit(unit)


def _query(query: str, name: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(query).ref_id(name)
