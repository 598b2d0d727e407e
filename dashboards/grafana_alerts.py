"""The alerts as a provisioning file of Grafana-managed rules.

It holds rules alone. A `policies` key would replace the user's whole notification policy tree.
"""

from typing import Any

from grafana_foundation_sdk.builders import alerting, expr, prometheus
from grafana_foundation_sdk.models import alerting as models

from dashboards.alerts import GROUPS, Alert
from pchwatch_hub.alerting.links import Links

# Grafana expands variables in this field of a provisioning file, but not in queries or annotations.
_DATASOURCE = "${PCHWATCH_DATASOURCE_UID}"
# The query returns only what is wrong, so any number fires, zero included.
_FIRES = "is_number($A) || is_nan($A) || is_inf($A)"
_ONLY_IN_THE_HTTP_API = ("folderUID", "orgID", "ruleGroup")


def provisioning(links: Links) -> dict[str, Any]:
    groups = [
        {
            "orgId": 1,
            "name": group.name,
            "folder": "pchwatch",
            "interval": group.interval,
            "rules": [_rule(alert, links) for alert in group.alerts],
        }
        for group in GROUPS
    ]
    return {"apiVersion": 1, "groups": groups}


def _rule(alert: Alert, links: Links) -> dict[str, Any]:
    query = prometheus.Dataquery().ref_id("A").expr(alert.query).instant()
    condition = expr.TypeMath().ref_id("B").expression(_FIRES)
    rule = (
        alerting.Rule(alert.name)
        .uid(alert.name)
        .with_query(
            alerting.Query("A")
            .datasource_uid(_DATASOURCE)
            .relative_time_range(models.RelativeTimeRange(600, 0))
            .model(query)
        )
        .with_query(alerting.Query("B").datasource_uid("__expr__").model(condition))
        .condition("B")
        .for_val(alert.duration)
        .no_data_state("OK")
        .exec_err_state("KeepLast")
        .labels(alert.labels)
        .annotations(alert.annotations(links, may_query=False))
    )
    fields = rule.build().to_json()
    return {name: value for name, value in fields.items() if name not in _ONLY_IN_THE_HTTP_API}
