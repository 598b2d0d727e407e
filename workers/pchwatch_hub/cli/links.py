"""The flags that say where alerts and dashboards link to."""

import argparse
import re

from pchwatch_hub.alerting.links import Links


def add_link_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hub-url", type=_base_url, metavar="URL", help="the hub's address, as people open it"
    )
    parser.add_argument(
        "--runbook-url", type=_base_url, metavar="URL", help="where docs/runbooks.md is published"
    )


def links_in(args: argparse.Namespace) -> Links:
    return Links(args.hub_url or Links().hub, args.runbook_url or Links().runbooks)


def _base_url(text: str) -> str:
    """A URL that stays text inside an alert's template, a Grafana variable and YAML."""
    if not re.fullmatch(r"https?://[\w.~:/%@+=,\[\]-]+", text, re.ASCII):
        raise argparse.ArgumentTypeError("must be an http(s) URL with no query, fragment or quotes")
    return text.rstrip("/")
