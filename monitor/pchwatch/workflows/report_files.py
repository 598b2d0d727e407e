"""The files that `run --summary` and `run --report` ask for."""

import json
import os
from collections.abc import Sequence

from pchwatch.model.outcome import Outcome
from pchwatch.model.settings import RunOptions
from pchwatch.util.console import warn
from pchwatch.util.errors import describe
from pchwatch.workflows import markdown


def write_reports(
    options: RunOptions,
    command: Sequence[str],
    outcome: Outcome,
    said: Sequence[str],
    page: str | None = None,
) -> None:
    """A program may rest on the report, so only the summary's failure is forgiven."""
    if options.summary:
        name = os.path.basename(command[0])
        try:
            with open(options.summary, "a", encoding="utf-8") as file:
                file.write(markdown.report(name, outcome.status, said, outcome.losses, page))
        except OSError as error:
            warn(f"no summary was written: {describe(error)}")
    if options.report:
        with open(options.report, "w", encoding="utf-8") as file:
            print(json.dumps(outcome.as_report()), file=file)
