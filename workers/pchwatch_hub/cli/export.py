"""`pchwatch-hub export`"""

import argparse
import os
import sys

from pchwatch.util.atomic import replacing
from pchwatch.util.console import say
from pchwatch.util.errors import OK, PchwatchError
from pchwatch_hub.alerting import exported
from pchwatch_hub.cli.links import add_link_flags, links_in


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=("prometheus", "grafana"), help="whose files to write")
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="write below this directory (default: print the rules, or write ./grafana)",
    )
    add_link_flags(parser)


def run(args: argparse.Namespace) -> int:
    files = exported.files(args.what, links_in(args))
    if args.what == "prometheus" and args.out is None:
        sys.stdout.writelines(files.values())
        return OK
    paths = {os.path.join(args.out or "", name): text for name, text in files.items()}
    for path in paths:
        if os.path.exists(path) and not exported.may_replace(path):
            raise PchwatchError(f"{path}: pchwatch did not write it; move it away first")
    for path, text in paths.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with replacing(path) as stream:
            stream.write(text.encode())
        say(path)
    return OK
