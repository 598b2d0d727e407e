"""pchwatch triage: is this failure the change's fault, or the worker's?"""

import argparse
import sys
from typing import BinaryIO

from pchwatch.triage.decoding import BLOCK_BYTES
from pchwatch.triage.reading import triage
from pchwatch.triage.rendering import as_markdown, as_text
from pchwatch.triage.report import Report
from pchwatch.util.console import print_json, say
from pchwatch.util.errors import FOUND, OK, FormatError, PchwatchError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log",
        metavar="FILE|-|URL",
        help="a build log (plain or gzip), - for standard input, or a Buildbot build's URL",
    )
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--json", action="store_true", help="print one JSON object")
    style.add_argument("--markdown", action="store_true", help="print a comment to paste")


def run(args: argparse.Namespace) -> int:
    try:
        report = _triage_source(args.log)
    except FormatError as error:
        raise PchwatchError(
            f"{'standard input' if args.log == '-' else args.log}: {error}"
        ) from None
    if args.json:
        print_json(**report.as_json())
    else:
        for line in as_markdown(report) if args.markdown else as_text(report):
            say(line)
    return FOUND if report.findings else OK


def _triage_source(source: str) -> Report:
    if source == "-":
        return _triage_stream(sys.stdin.buffer)
    if source.lower().startswith(("http://", "https://")):
        return _triage_url(source.strip())
    with open(source, "rb") as stream:
        return _triage_stream(stream)


def _triage_stream(stream: BinaryIO) -> Report:
    return triage(iter(lambda: stream.read(BLOCK_BYTES), b""))


def _triage_url(url: str) -> Report:
    from pchwatch.triage.fetching import fetch
    from pchwatch.triage.master import LOG_DEADLINE_SECONDS, MAX_LOG_BYTES, Master, split_url

    if not (split := split_url(url)):
        if "#" in url:
            raise PchwatchError("the URL names no build: it must end in #/builders/N/builds/N")
        return triage(
            fetch(url, max_bytes=MAX_LOG_BYTES, timeout=30, deadline=LOG_DEADLINE_SECONDS)
        )
    master = Master(split[0])
    if "logs/" in split[1]:
        return master.triage_log(master.one(split[1]))
    build = master.one(split[1])
    if not build["complete"]:
        raise PchwatchError(f"{url}: the build is still running")
    return master.triage(build)
