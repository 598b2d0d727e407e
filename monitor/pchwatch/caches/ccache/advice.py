"""The doctor's advice on ccache. See `Advisor` for what each method means."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence

from pchwatch.caches.base import (
    Advisor,
    Hole,
    Usage,
    Wasted,
)
from pchwatch.caches.ccache import settings as ccache_settings
from pchwatch.caches.ccache.asked import (
    HITS,
    SEES_MODULES_AND_EMBED,
    Asked,
    is_blind_to,
    why_no_depend_mode,
)
from pchwatch.caches.ccache.editor import CcacheEditor
from pchwatch.caches.ccache.settings import PCH_SLOPPINESS, SCRIPT_CHECK
from pchwatch.model.findings import Change, Finding, Project
from pchwatch.model.misses import CacheSize
from pchwatch.util.errors import RECORD_IT, PchwatchError
from pchwatch.util.files import read_if_present, stamp_or_none
from pchwatch.util.masking import masked_value

_NOT_CLEANED = "Switching on depend mode does not clean a cache that is already poisoned"
_FOR_DEPEND_MODE = ("depend_mode", "run_second_cpp", "direct_mode")


class Advice(Advisor):
    def __init__(self, asked: Asked) -> None:
        super().__init__(asked.command)
        self._asked = asked
        self._changes: dict[str, Change] = {}  # by the line that makes each

    def on_pchs(self, usage: Usage, project: Project) -> Iterator[Finding]:
        if too_old := self._asked.why_too_old():
            raise PchwatchError(too_old)
        if not self._asked.is_on("disable"):
            for each in self._advice_on_settings(usage, project):
                found = each._replace(changes=self.changes_in(each.fix))
                yield found.held_back(
                    self._why_not_by_settings_alone(usage) if found.changes else None
                )
        if not usage.recorded and (why := self._why_unconfirmed(usage)):
            yield Finding(
                "not-examined",
                "unknown",
                f"Cannot tell which settings the build gives ccache: {why}. A build step may set "
                "CCACHE_* variables that are not set here.",
                f"# {RECORD_IT}",
            )

    def closing(self, hole: Hole, files: Sequence[str]) -> str | None:
        if self._asked.is_on("disable"):
            return None
        if hole == "new-header":
            without = self.setting("direct_mode", "false")
            slower = "# or, at the cost of slower hits and of the depend mode that a PCH needs:"
            return (
                f"{slower}\n# {without.removeprefix('# ')}"
                if self._asked.is_on("direct_mode")
                else None
            )
        if hole in ("embed", "module") and not self._asked.overlooks_modules():
            return None
        upgrade = "# install ccache {}.{} or newer".format(*SEES_MODULES_AND_EMBED)
        if hole == "module":
            return upgrade
        hashed = list(filter(None, self._asked.value("extra_files_to_hash").split(os.pathsep)))
        if hole == "assembler":
            is_seen = "incbin" not in self._asked.sloppiness() and all(map(_names_incbin, files))
            wish = "# name each embedded file in ccache's extra_files_to_hash"
            return None if is_seen or hashed else wish
        lines = []
        if lacking := [each for each in files if each not in map(os.path.realpath, hashed)]:
            lines.append(self.setting("extra_files_to_hash", os.pathsep.join(hashed + lacking)))
        if hole == "embed":
            return f"{upgrade}, or:\n{lines[0]}" if lines else None
        if "%compiler%" not in self._asked.value("compiler_check"):
            lines.append(self.setting("compiler_check", SCRIPT_CHECK))
        return "\n".join(lines) or None

    def on_hits(self, wasted: Wasted) -> Iterator[Finding]:
        if wasted.reinstalls and self._asked.value("compiler_check") == "mtime":
            check = SCRIPT_CHECK if wasted.has_script_compiler else "content"
            message = (
                "ccache knows the compiler by its mtime. The same compiler has been installed "
                "again this week, and every compile then missed."
            )
            fix = self.setting("compiler_check", check)
            yield Finding("compiler-by-mtime", "warning", message, fix, (), self.changes_in(fix))
        limit = ccache_settings.bytes_in(self._asked.value("max_size"))
        if (
            used := CacheSize("", wasted.used_bytes, limit, wasted.evicted)
        ).is_large_enough is False:
            message = used.in_words
            fix = self.setting("max_size", size := ccache_settings.size_for(wasted.used_bytes))
            found = Finding("cache-too-small", "warning", message, fix, (), self.changes_in(fix))
            yield found.held_back(self._why_no_room(ccache_settings.bytes_in(size) - limit))

    def changes_in(self, fix: str | None) -> tuple[Change, ...]:
        text = f"\n{fix}\n"
        lines = sorted((each for each in self._changes if f"\n{each}\n" in text), key=text.index)
        return tuple(self._changes[each] for each in lines)

    def _why_no_room(self, more_bytes: int) -> str | None:
        directory = self._asked.value("cache_dir")
        is_full = os.path.isdir(directory) and shutil.disk_usage(directory).free < 2 * more_bytes
        return "the cache would take over half of its disk's free space" if is_full else None

    def _why_not_by_settings_alone(self, usage: Usage) -> str | None:
        """Depend mode, and with it the caching of PCHs, is safe only with whole lists of inputs."""
        if usage.listing != "all" or _needs_listing(usage):
            return "the compile flags have to change first, as its fix says"
        if any("-MMD" in each.flat_arguments for each in usage.consumers()):
            return (
                "in depend mode, the sources that are compiled with -MMD would miss system headers"
            )
        wrong = (each for each in _FOR_DEPEND_MODE if self._asked.value(each) == "false")
        if key := next(
            (e for e in wrong if not ccache_settings.is_in_a_file(self._asked.settings, e)), None
        ):
            return f"the build itself turns {key} off, and that has to change first"
        return None

    def _advice_on_settings(self, usage: Usage, project: Project) -> Iterator[Finding]:
        obstacle = why_no_depend_mode(self._asked.settings, usage)
        wanted = ["depend_mode", "run_second_cpp"]
        if not self._asked.is_on("depend_mode"):  # without direct mode, depend mode would never hit
            wanted.append("direct_mode")
        changes = [self.setting(key, "true") for key in wanted if self._asked.value(key) == "false"]
        if usage.listing == "none":
            changes.append(project.adding_flags(usage.flags_to_list_inputs))
        elif usage.listing == "user":
            flags = " ".join(usage.flags_to_list_inputs)
            changes.append(f"# compile the PCH with {flags}, which also lists system headers")
        listing = [project.adding_flags(usage.flags_to_list_pch)] if _needs_listing(usage) else []
        cure = shlex.join(["pchwatch", "invalidate", self._asked.root, "--all"])
        sloppiness = self._asked.sloppiness()
        if lacking := [each for each in PCH_SLOPPINESS if each not in sloppiness]:
            allowing = self.setting("sloppiness", ",".join(sloppiness + lacking))
            yield Finding(
                "pch-not-cached",
                "warning",
                f"ccache's sloppiness lacks {' and '.join(lacking)}, so it does not cache the PCH "
                "or the sources that use it. That is slow, not wrong.",
                "\n".join([*listing, *changes, allowing]),
            )
        if not self._asked.holds_pchs():
            return
        if self._asked.is_on("depend_mode") and usage.listing == "user":
            yield Finding(
                "blind-depend-mode",
                "error",
                "In depend mode ccache knows only the inputs that the compiler lists, and this "
                "command leaves out system headers. After one changes, the old PCH is served.",
                "\n".join([*listing, *changes]),
            )
        elif changes:
            yield Finding(
                "no-depend-mode",
                "error",
                f"ccache caches the PCH without depend mode{f' ({obstacle})' if obstacle else ''}. "
                "Two versions of a header that differ only in macros, comments or inactive code "
                f"then share one entry, and one is served for the other. {_NOT_CLEANED}. The "
                "`invalidate` line below cleans it for the present headers. `ccache -C` cleans all "
                "of it, at the cost of a cold build.",
                "\n".join([*listing, *changes, cure]),
            )
        elif listing:
            yield Finding(
                "pch-not-in-key",
                "error",
                "In depend mode ccache does not see a .gch that GCC finds on the include path. "
                "After the PCH changes, it serves the objects that were compiled with the old one.",
                "\n".join([*listing, "# then build once from clean with CCACHE_RECACHE=1"]),
            )
        elif any(
            map(self._asked.counters().get, ("preprocessed_cache_miss", "stats_zeroed_timestamp"))
        ):
            message = f"This cache may hold entries from before depend mode. {_NOT_CLEANED}."
            yield Finding("old-entries", "note", message, cure)

    def _why_unconfirmed(self, usage: Usage) -> str | None:
        """With no record of the build, the cache's counters have to bear out what is set here."""
        counted = self._asked.counters()
        if self._asked.is_on("disable"):
            is_fixed = (
                "CCACHE_DISABLE" in self._asked.command.environment
                or self._asked.command.cache_settings.get("disable")
            )
            return None if is_fixed else "here it is disabled"
        if not self._asked.holds_pchs():
            refused = counted.get("could_not_use_precompiled_header")
            return None if refused else "here it would refuse the PCH, but has counted no refusal"
        if not any(counted.get(name) for name in (*HITS, "cache_miss")):
            return "the cache reached from here has counted no compile"
        preprocessed = sum(counted.get(f"preprocessed_cache_{n}", 0) for n in ("hit", "miss"))
        if (
            not self._asked.is_on("depend_mode")
            or counted.get("direct_cache_miss", 0) > preprocessed
        ):
            return None
        switched = stamp_or_none(self._asked.settings["depend_mode"][0])
        if (
            "CCACHE_DEPEND" in self._asked.command.environment
            or "depend_mode" in self._asked.command.cache_settings
        ):
            return None
        if switched and switched.mtime_ns / 1e9 > (usage.built_at or 0):
            return None  # no build has had the chance yet
        return "here depend mode is on, but no compile is counted that ran in it"

    def setting(self, key: str, value: str) -> str:
        """The line of a fix that changes it."""
        command, program = self._asked.command, self._asked.program or "ccache"
        where = (self._asked.settings, command.variables, command.cwd, program, command.environment)
        line = ccache_settings.line_for(key, value, *where)
        if ccache_settings.is_in_a_file(self._asked.settings, key):
            asked = self._asked
            places = ccache_settings.places_of(asked.settings, key, command.variables, command.cwd)
            place = places.get("CCACHE_CONFIGPATH") or asked.value("cache_dir")
            old, editor = masked_value(key, asked.value(key)), CcacheEditor(asked, places)
            refusal = ccache_settings.why_refused(key, value, *where[:3])
            self._changes[line] = Change(place, key, old, value, asked.root, editor, refusal)
        return line


def _needs_listing(usage: Usage) -> bool:
    flags = set(usage.flags_to_list_pch)
    lacking = (each for each in usage.consumers() if not flags <= set(each.flat_arguments))
    return any(is_blind_to(usage.pch, each) for each in lacking)


def _names_incbin(path: str) -> bool:
    """ccache does not cache a compile in which it finds the directive in one piece."""
    text = read_if_present(path) or b""
    return b".incbin" in text and text.count(b".inc") == text.count(b".incbin")
