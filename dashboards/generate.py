"""Write the Prometheus rules, the Grafana files, and the package's and the chart's copies."""

import argparse
import json
from pathlib import Path
from typing import Any

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import boards, grafana_alerts
from dashboards.alerts import GROUPS
from pchwatch_hub.alerting import exported
from pchwatch_hub.alerting.links import Links
from pchwatch_hub.cli.links import add_link_flags, links_in

ROOT = Path(__file__).resolve().parent.parent
_RULES = "prometheus/rules.yaml"
_DASHBOARDS = "grafana/dashboards"
_PROVIDER = {
    "name": "pchwatch",
    "folder": "pchwatch",
    "type": "file",
    "options": {"path": "/var/lib/grafana/dashboards/pchwatch"},
}


def files(links: Links) -> dict[str, str]:
    """Each file's text, by its path under the output directory."""
    return {
        _RULES: _yaml(_prometheus_rules(links)),
        f"{_DASHBOARDS}/pchwatch-fleet.json": _json(boards.fleet(links)),
        f"{_DASHBOARDS}/pchwatch-worker.json": _json(boards.worker(links)),
        "grafana/provisioning/alerting/pchwatch.yaml": _yaml(grafana_alerts.provisioning(links)),
        "grafana/provisioning/dashboards/pchwatch.yaml": _yaml(
            {"apiVersion": 1, "providers": [_PROVIDER]}
        ),
    }


def committed_files() -> dict[Path, str]:
    """A chart and an installed package can read only files inside themselves."""
    found = {}
    for name, text in files(Links()).items():
        found[ROOT / "dashboards" / name] = text
        found[exported.DIRECTORY / name] = text
        if name.startswith((_RULES, _DASHBOARDS)):
            found[ROOT / "helm/pchwatch/files" / Path(name).name] = text
    return found


def _prometheus_rules(links: Links) -> dict[str, Any]:
    groups = [
        {
            "name": group.name,
            "interval": group.interval,
            "rules": [
                {
                    "alert": alert.name,
                    "expr": alert.query,
                    "for": alert.duration,
                    "labels": alert.labels,
                    "annotations": alert.annotations(links),
                }
                for alert in group.alerts
            ],
        }
        for group in GROUPS
    ]
    return {"groups": groups}


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _json(value: Any) -> str:
    return json.dumps(value, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


def _yaml(value: Any) -> str:
    plain = json.loads(json.dumps(value, cls=JSONEncoder))
    return exported.HEADER + yaml.dump(plain, Dumper=_Dumper, sort_keys=False, width=1000)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dashboards.generate", description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="write your own copy here")
    add_link_flags(parser)
    args = parser.parse_args()
    if args.out:
        wanted = {args.out / name: text for name, text in files(links_in(args)).items()}
    elif args.hub_url or args.runbook_url:
        parser.error("--hub-url and --runbook-url need --out")
    else:
        wanted = committed_files()
    for path, text in wanted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        print(path)


if __name__ == "__main__":
    main()
