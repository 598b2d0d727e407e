"""Whether a compile's program may depend on the files and lines at which its tokens stand.

A cache may key a compile by its tokens alone. Only where this is false does that key prove a hit.
"""

import re
from collections.abc import Iterable

from pchwatch.compilers import registry as compilers
from pchwatch.model.command import CompileCommand
from pchwatch.receipts.disk import Text

_RECORDS_POSITIONS = (
    r"--?coverage|-f(?:sanitize|profile|test-cov|coverage|openmp|openacc|lto|contr)"
)


def uses_positions(command: CompileCommand, inputs: Iterable[Text]) -> bool:
    if any(re.match(_RECORDS_POSITIONS, each) for each in command.flat_arguments):
        return True
    # In the name of a function, clang spells the type of a lambda by its place.
    may_name_lambdas = compilers.by_command(command).syntax.language(command) != "c"
    is_clang = "clang" in compilers.by_command(command).name
    return any(
        each.asks_where_it_is or (each.asks_for_its_function and may_name_lambdas and is_clang)
        for each in inputs
    )
