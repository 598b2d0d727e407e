"""What sccache's log and its rules say of one compile. See `Lookup` for what each method means."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence

from pchwatch.caches.lookup import Moved
from pchwatch.model.misses import Reason
from pchwatch.model.record import Compile
from pchwatch.model.stores import health_of
from pchwatch.util.files import is_within_any, read_if_present
from pchwatch.util.masking import masked_flag, masked_text
from pchwatch.util.text import printable

_KEYED_VARIABLES = (
    *("SCCACHE_C_CUSTOM_CACHE_BUSTER", "SCCACHE_EXTRAFILES", "SDKROOT", "CCC_OVERRIDE_OPTIONS"),
    "MACOSX_DEPLOYMENT_TARGET",
)
_FORCING = ("SCCACHE_RECACHE", "SCCACHE_NO_CACHE")
_NO_COMPILES = {
    **dict.fromkeys(("-E", "-M", "-MM", "-P"), "it only preprocesses, which sccache never caches"),
    "-fsyntax-only": "it only checks its source, which sccache never caches",
    "-": "it reads its source from standard input, which sccache never caches",
    "no input file": "it has no source",
    "multiple input files": "it has several sources, which sccache never caches",
    "unknown source language": "sccache does not cache sources of this kind",
    "-x": "sccache does not cache sources of this kind",
}
_USES_THE_TIME = rb"(?m)^(?![ \t]*(?://|/?\*)).*?\b(__(?:TIME|DATE|TIMESTAMP)__)\b"
_FULL_SHARE = 0.8


class SccacheLookup:
    def __init__(self, call: Compile) -> None:
        self._call = call

    @property
    def place(self) -> str:
        return self._value("cache_dir")

    @property
    def stores(self) -> tuple[str, ...]:
        return (store,) if (store := self._value("remote_storage")) else ()

    @property
    def limit_bytes(self) -> int | None:
        return int(self._value("max_size") or 0) or None

    @property
    def is_kept(self) -> bool:
        result = self._call.result
        return result == "hit" or (result == "miss" and not self._value("read_only"))

    @property
    def is_only_local(self) -> bool:
        return not self.stores and not self._value("read_only")

    @property
    def is_direct_hit(self) -> bool:
        return self._call.result == "hit" and "preprocessed" not in self._call.events

    @property
    def keys_by_positions(self) -> bool:
        return "line markers" in self._call.events

    @property
    def files(self) -> Sequence[str]:
        key = self._call.entry
        return [os.path.join(self.place, *key[:2], key)] if key and self.limit_bytes else []

    @property
    def extra_inputs(self) -> Sequence[str]:
        named = self._call.variables.get("SCCACHE_EXTRAFILES", "")
        return list(filter(None, named.split(os.pathsep)))

    def refusal(self) -> Reason | None:
        call = self._call
        if "forced" in call.events:
            detail = f"sccache looks nothing up while {' or '.join(_FORCING)} is set"
            return Reason("uncacheable", detail, True, f"unset {' '.join(_FORCING)}", detail)
        if call.result != "uncacheable":
            return None
        said = next(iter(call.notes), "nothing")
        if said in _NO_COMPILES:
            return Reason("uncacheable", _NO_COMPILES[said], subject=_NO_COMPILES[said])
        if said == "@":
            detail = "sccache does not cache a command whose response file has quotes or is missing"
            return Reason("uncacheable", detail, True, "# give those flags directly", said)
        if option := next((e for e in call.words if said[:1] == "-" and e.startswith(said)), None):
            fix = printable(f"# take {masked_flag(option)} out of the compile flags")
            detail = f"sccache does not support {masked_flag(option)}"
            return Reason("uncacheable", detail, True, fix, said, option=option)
        detail = f"sccache did not cache it, and said: {masked_text(said)}"
        return Reason("uncacheable", detail, subject=detail)

    def remote_failure(self) -> Reason | None:
        failed = (each for each in self._call.stores if each.errors)
        health = next(filter(None, map(health_of, failed)), None)
        return health and Reason("remote-error", health.detail, True, health.fix, health.detail)

    def without_a_writer(self) -> Reason | None:
        if not self._value("read_only"):
            return None
        what = f"the remote store {self.stores[0]}" if self.stores else f"the cache {self.place}"
        detail = f"{what} is read-only here, and no job has written what this build asks for"
        fix = "# have one job, such as that of the main branch, write to it"
        return Reason("first-seen", detail, True, fix, what)

    @property
    def has_asked_by_result_key(self) -> bool:
        return bool(self._call.entry)

    def passed_over(self, name_of: Callable[[str], str]) -> Reason | None:
        return None

    def time_macro(self, suspects: Iterable[str] = ()) -> tuple[str, str] | None:
        """Its log does not say in which compile it found one."""
        for path in suspects:
            if found := re.search(_USES_THE_TIME, read_if_present(path) or b""):
                return found[1].decode(), path
        return None

    def fix_for_the_time(self, macro: str, name: str) -> str:
        """It hides SOURCE_DATE_EPOCH from the compiler."""
        return printable(f"# take {macro} out of {name}")

    def keyed(self, variables: Mapping[str, str] | None) -> dict[str, str]:
        known = {} if variables is None else {n: variables.get(n, "") for n in _KEYED_VARIABLES}
        return {**known, "SCCACHE_BASEDIRS": self._value("base_dir")}

    def listed_inputs(self, root: str) -> list[str]:
        return []

    def rewrites(self, path: str, flag: str = "") -> bool:
        """With no line markers, no directory of headers shows in the text."""
        is_searched = bool(re.match(r"-(?:I|i[a-z])", flag))
        bases = filter(None, self._value("base_dir").split(os.pathsep))
        is_stripped = is_within_any(path, bases) and (is_searched or not flag)
        return is_stripped or (is_searched and not self.keys_by_positions)

    def keys_by_directory(self, flags: Sequence[str]) -> bool:
        """GCC then names its working directory in a line marker."""
        has_debug = any(re.match(r"-g(?!0$|no-|cc)", each) for each in flags)
        is_gcc = not any("clang" in os.path.basename(each) for each in self._call.words[:2])
        return has_debug and is_gcc and self.keys_by_positions and not self.rewrites(self._call.cwd)

    def keys_by_compiler_time(self) -> bool:
        return False

    def fix_for_a_reinstall(self, is_script: bool) -> str:
        return ""

    def fix_for_a_move(self, move: Moved) -> str:
        lines = ["# check out and build in the same directories each time"]
        if not (move.has_pchs or move.ours == "/" or self.rewrites(move.ours)):
            lines.append(
                "# or, from sccache 0.14, have each job name its own before the server starts:"
            )
            lines.append(_export("SCCACHE_BASEDIRS", move.ours))
        return "\n".join(lines)

    def is_seldom_keyed(self, name: str) -> bool:
        return name == "SCCACHE_BASEDIRS"

    def fix_to_match(self, name: str, value: str) -> str:
        return printable(f"# here, have {name} as the other machine has it: {value or 'not set'}")

    def fix_for_a_setting(self, name: str, old: str) -> str | None:
        name = "SCCACHE_DIR" if name == "cache_dir" else name
        return printable(f"# give {name} one value in every build; it was {old}")

    def fix_for_size(self, used_bytes: int) -> str:
        if used_bytes > _FULL_SHARE * (self.limit_bytes or float("inf")):
            return fix_for_size(used_bytes)
        return (
            "# the recorded builds fit, so find what else empties or fills the cache: a CI cache "
            "that is not restored, or other builds"
        )

    def _value(self, key: str) -> str:
        found = self._call.settings.get(key)
        return found[1] if found else ""


def fix_for_size(used_bytes: int) -> str:
    size = f"{math.ceil(2 * used_bytes / 2**30)}G"
    return f"# before its server starts:\n{_export('SCCACHE_CACHE_SIZE', size)}"


def _export(name: str, value: str) -> str:
    return printable(f"export {name}={shlex.quote(value)}")
