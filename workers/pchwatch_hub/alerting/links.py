"""Where alerts and dashboards link to. `export` and the Helm chart replace the defaults as text."""

from typing import NamedTuple


class Links(NamedTuple):
    hub: str = "http://127.0.0.1:9418"
    runbooks: str = "docs/runbooks.md"
