"""Stamps: the dates, revisions, build numbers and paths that get written into headers and flags."""

import os
import re

from pchwatch.util.harmless import fingerprint, is_harmless
from pchwatch.util.masking import MASK

_NAMES_A_STAMP = (
    rb"(?i)(?:stamp|revision|commit|seed|git_?(?:sha|hash|rev|desc|ver)|_sha1?\b"
    rb"|(?:build|built|compile|configure|job|run)_?(?:id|n[ou]|date|time|host|user|tag|by|at|on))"
)
_VALUE = rb'"[^"\n]{1,256}"|(?<==)[^\s";]{1,256}|(?<=\s)\d{1,32}\b'
_STAMP = (
    rb"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[\d.]{2,12})?)?|\b\d\d:\d\d:\d\d\b"
    rb"|\b(?:[A-Z][a-z]{2},? )?[A-Z][a-z]{2} [ \d]?\d(?:,? \d{4}|(?= \d\d:))"
    rb'|(?:(?<=["+=])|(?<=-g))(?=[0-9a-f]{0,39}[a-f])(?=[a-f]{0,39}\d)(?:[0-9a-f]{40}|[0-9a-f]{7,12})\b'
    rb'|(?<=")/[^"\n]{1,1024}(?=")'
)
_WHOLE_REVISION = r"([0-9a-f]{12})[0-9a-f]{20,}"


def split(text: bytes) -> tuple[bytes, list[str]]:
    """The text without its stamps, and those. Of one that may be secret, only a digest."""
    stamps: list[str] = []

    def take(found: re.Match[bytes]) -> bytes:
        name, value = os.fsdecode(found.string[: found.start()]), os.fsdecode(found[0]).strip('"')
        is_shown = is_harmless(name, value)
        stamps.append(
            re.sub(_WHOLE_REVISION, r"\1", value) if is_shown else MASK + fingerprint(value)
        )
        return b"\0"

    lines = [
        re.sub(_VALUE if _is_named(line) else _STAMP, take, line) for line in text.split(b"\n")
    ]
    return b"\n".join(lines), stamps


def _is_named(line: bytes) -> bool:
    return b"HAVE_" not in line and bool(re.search(_NAMES_A_STAMP, line))
