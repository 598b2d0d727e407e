"""What a repair leaves in a tree. Every command knows of a repair by these, whatever its ledger.

While it works, the old PCH has a second, hidden name, and drafts lie in a hidden directory. The PCH
that it puts in place bears a mark: the last six digits of its mtime, in nanoseconds.
"""

import os

from pchwatch.util.files import Stamp

ASIDE_SUFFIX = ".pchwatch-aside"
DRAFTS_PREFIX = ".pchwatch-drafts-"
CUT_SHORT = "a repair of it was cut short; `pchwatch invalidate` finishes it"

REPAIRED = 707_300
UNPROVEN = 707_400  # the tree is mended, but the cache is not proven cured
OLD_OBJECTS_CACHED = 707_500  # as UNPROVEN, and the cache holds objects built on the old PCH
MILLISECOND = 1_000_000


def split(path: str) -> tuple[str, str]:
    """Where our files may lie, and the rest. GCC would try any file in a `header.h.gch/`."""
    directory, name = os.path.split(path)
    if directory.endswith(".gch"):
        directory, outer = os.path.split(directory)
        name = f"{outer}/{name}"
    return directory, name


def aside_of(path: str) -> str:
    directory, name = split(path)
    return os.path.join(directory, f".{name.replace('/', '%')}{ASIDE_SUFFIX}")


def place_of(aside: str) -> str:
    directory, name = os.path.split(aside.removesuffix(ASIDE_SUFFIX))
    return os.path.join(directory, name[1:].replace(".gch%", ".gch/"))


def is_under_repair(pch: str) -> bool:
    """Or was, when that repair was killed."""
    return os.path.lexists(aside_of(pch))


def mark_of(built: Stamp | None) -> int | None:
    digits = built.mtime_ns % MILLISECOND if built else None
    return digits if digits in (REPAIRED, UNPROVEN, OLD_OBJECTS_CACHED) else None


def doubt_about(pch: str, built: Stamp | None) -> str | None:
    """Why the cache may not be cured, though this PCH is right."""
    if is_under_repair(pch):
        return CUT_SHORT
    return "its repair was not proven" if mark_of(built) in (UNPROVEN, OLD_OBJECTS_CACHED) else None


def marked(time_ns: int, mark: int) -> int:
    """The first later time that bears the mark."""
    return time_ns + (mark - time_ns - 1) % MILLISECOND + 1
