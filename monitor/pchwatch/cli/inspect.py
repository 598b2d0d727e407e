"""pchwatch inspect"""

import argparse

from pchwatch.builds.discover import tree_of
from pchwatch.checks.pch_records import collect
from pchwatch.compilers import pch
from pchwatch.util.console import print_json, say
from pchwatch.util.errors import OK, FormatError, PchwatchError
from pchwatch.util.files import canonical
from pchwatch.util.text import plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pch", metavar="PCH", help="a clang or GCC precompiled header")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    try:
        compiler, records = pch.examine(args.pch)
    except FormatError as error:
        raise PchwatchError(f"{args.pch}: {error}") from None
    inputs = compiler.recorded_inputs(records, lambda: _inputs_of(canonical(args.pch)))
    if args.json:
        print_json(compiler=compiler.name, built_by=records.identity, inputs=inputs)
        return OK
    say(f"{args.pch}: built by {records.identity}; {plural(len(inputs), 'input')}")
    width = max(4, *(len(each["hash"] or "") for each in inputs))
    say(f"{'size':>9} {'mtime':>10} {'hash':<{width}} path")
    for each in inputs:
        path = each["path"] or "(no file on disk has this content)"
        say(f"{each['size']:>9} {each['mtime'] or '-':>10} {each['hash'] or '-':<{width}} {path}")
    return OK


def _inputs_of(path: str) -> list[str]:
    return [name for each in collect(tree_of(path), [path]) for name in each.inputs]
