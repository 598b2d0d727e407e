"""`pchwatch-hub alertmanager`"""

import argparse
import os
import sys
from typing import Any

import yaml

from pchwatch.util.atomic import replacing
from pchwatch.util.errors import OK, PchwatchError
from pchwatch_hub.alerting import owners, routing

_HEADER = "# Written by `pchwatch-hub alertmanager`. Edit the owners file, not this one.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True  # so that a receiver can be copied into another file


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("owners", metavar="OWNERS", help="a YAML file that says whom to tell")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="replace this file, only if OWNERS is valid"
    )


def run(args: argparse.Namespace) -> int:
    config = routing.configuration(owners.read(args.owners))
    text = yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    data = (_HEADER + text).encode()
    if args.output is None:
        sys.stdout.buffer.write(data)
    else:
        _replace(args.output, data)
    return OK


def _replace(path: str, data: bytes) -> None:
    """Never a file that somebody wrote by hand, and never half of one."""
    if os.path.exists(path) and not (os.path.isfile(path) and _is_ours_or_empty(path)):
        raise PchwatchError(f"{path}: this command did not write it; move it away first")
    with replacing(path) as stream:
        stream.write(data)


def _is_ours_or_empty(path: str) -> bool:
    with open(path, "rb") as stream:
        return stream.read(len(_HEADER)) in (b"", _HEADER.encode())
