"""The Prometheus and Grafana files that the package carries. `make dashboards` writes them."""

import os
import re
from pathlib import Path

from pchwatch_hub.alerting.links import Links

DIRECTORY = Path(__file__).with_name("files")
HEADER = "# Written by pchwatch. Do not edit: `pchwatch-hub export` replaces this file.\n"
_OURS = re.compile(rb'\A(# Written by (pchwatch|`make dashboards`)|\Z)|"uid": "pchwatch-')


def files(program: str, links: Links) -> dict[str, str]:
    """Each file's text, by its path, which begins with the program's name."""
    wanted = dict(zip(Links(), links, strict=True))
    default = re.compile("|".join(map(re.escape, wanted)))
    return {
        str(path.relative_to(DIRECTORY)): default.sub(lambda m: wanted[m[0]], path.read_text())
        for path in sorted((DIRECTORY / program).rglob("*.*"))
    }


def may_replace(path: str) -> bool:
    """Never a file that somebody wrote by hand."""
    return os.path.isfile(path) and _OURS.search(Path(path).read_bytes()) is not None
