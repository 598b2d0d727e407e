"""How a change to a flag or a stamp is put into words, with no secret in them."""

import os
import re
import time
from collections.abc import Sequence

from pchwatch.formats import stamps
from pchwatch.util.masking import MASK, masked_flag, masked_value

MOVE_IT = "into one small source of its own, or give it the same value in every build"
_SHOWN = 3  # flags or stamps in one detail


def without_moving(fix: str) -> str:
    fix = fix.replace("move the stamp from", "move the stamp in")
    return re.sub(rf"move (.*) {MOVE_IT}", r"give \1 the same value in every build", fix)


def name_of(flag: str) -> str:
    return found[0] if (found := re.match(r"-O|[^=]*", flag)) else flag


def flag_change(was: str | None, now: str) -> str:
    now = masked_flag(now)
    if was is None:
        return f"{now} is new"
    was = masked_flag(was)
    if was == now:
        return f"{name_of(now)} changed"
    return f"{now} was {was.partition('=')[2] or was}"


def flag_fix(was: str | None, now: str | None) -> str:
    was, now = (each and masked_flag(each) for each in (was, now))
    if was == now:
        return f"give {name_of(str(now))} the value that it has on the other machine"
    return f"replace {now} with {was}" if was and now else f"add {was}" if was else f"drop {now}"


def fix_for_a_package(directory: str) -> str:
    if "/pip-" in directory:
        return "# install the build's requirements beforehand, and give pip --no-build-isolation"
    return (
        "# reach that directory by one path in every job, such as a symbolic link that each makes\n"
        "# Conan 2 does that with: conan install --deployer=full_deploy"
    )


def stamp_change(was: str, now: str) -> str:
    """Their names were weighed when they were recorded, but for those of a ledger of version 4."""
    shown = [masked_value("revision", each) for each in (now, was)]
    return "its value is not shown" if MASK in shown else " was ".join(shown)


def is_stamp(was: str, now: str) -> bool:
    return stamps.split(os.fsencode(was))[0] == stamps.split(os.fsencode(now))[0]


def some_of(changes: Sequence[str]) -> str:
    more = len(changes) - _SHOWN
    return "; ".join(changes[:_SHOWN]) + f"; and {more} more" * (more > 0)


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(seconds, 0), 2**34)))
