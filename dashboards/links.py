"""Where alerts and dashboards link to. The Helm chart replaces the defaults as plain text."""

import argparse
import re
from typing import NamedTuple


class Links(NamedTuple):
    hub: str = "http://127.0.0.1:9418"
    runbooks: str = "docs/runbooks.md"


def base_url(text: str) -> str:
    """A URL that stays text inside an alert's template, a Grafana variable and YAML."""
    if not re.fullmatch(r"https?://[\w.~:/%@+=,\[\]-]+", text, re.ASCII):
        raise argparse.ArgumentTypeError("must be an http(s) URL with no query, fragment or quotes")
    return text.rstrip("/")
