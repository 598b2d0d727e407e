"""pchwatch inspect"""

import argparse
from typing import Any

from pchwatch.compilers import pch
from pchwatch.formats.clang import ClangPch
from pchwatch.formats.gcc import GccPch
from pchwatch.util.console import print_json, say
from pchwatch.util.errors import OK, FormatError, PchwatchError
from pchwatch.util.files import Snapshot, canonical
from pchwatch.util.text import plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pch", metavar="PCH", help="a clang or GCC precompiled header")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    try:
        records = pch.read_file(args.pch)
    except FormatError as error:
        raise PchwatchError(f"{args.pch}: {error}") from None
    if isinstance(records, ClangPch):
        compiler, inputs = "clang", _clang_inputs(records)
    else:
        compiler, inputs = "gcc", _gcc_inputs(canonical(args.pch), records)
    if args.json:
        print_json(compiler=compiler, built_by=records.identity, inputs=inputs)
        return OK
    say(f"{args.pch}: built by {records.identity}; {plural(len(inputs), 'input')}")
    width = max(4, *(len(each["hash"] or "") for each in inputs))
    say(f"{'size':>9} {'mtime':>10} {'hash':<{width}} path")
    for each in inputs:
        path = each["path"] or "(no file on disk has this content)"
        say(f"{each['size']:>9} {each['mtime'] or '-':>10} {each['hash'] or '-':<{width}} {path}")
    return OK


def _clang_inputs(records: ClangPch) -> list[dict[str, Any]]:
    return [
        {
            "path": each.path,
            "size": each.size,
            "mtime": each.mtime or None,
            "hash": None if each.hash is None else f"{each.hash:016x}",
        }
        for each in records.inputs
    ]


def _gcc_inputs(path: str, records: GccPch) -> list[dict[str, Any]]:
    """The table has no paths. An entry gets that of the input that matches it now, if one does."""
    from pchwatch.builds.discover import tree_of
    from pchwatch.checks.collect import collect
    from pchwatch.compare import Comparer

    files = Snapshot()
    comparer = Comparer(files)
    paths: dict[tuple[int, bytes], list[str]] = {}
    for observation in collect(tree_of(path), [path]):
        for name in filter(files.__getitem__, observation.inputs):
            for key in comparer.gcc_keys(name):
                paths.setdefault(key, []).append(name)
    inputs = []
    for size, md5, once_only in records.entries:
        names = paths.get((size, md5), [])
        match = names.pop(0) if len(names) > 1 else next(iter(names), None)
        inputs.append(
            {"path": match, "size": size, "mtime": None, "hash": md5.hex(), "once_only": once_only}
        )
    return inputs
