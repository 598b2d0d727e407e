"""ccache, asked with the settings that a compile command gives it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise

from pchwatch.caches.base import Cache, Launcher, Mode, Replay, Usage
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.findings import Finding, Project
from pchwatch.model.state import CacheStats
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import CannotRun, PchwatchError
from pchwatch.util.files import canonical
from pchwatch.util.text import printable

# A setting that is on or off has two variables: CCACHE_X, and CCACHE_NOX, which is read later.
_SWITCHES = {
    "depend_mode": "DEPEND",
    "direct_mode": "DIRECT",
    "disable": "DISABLE",
    "read_only": "READONLY",
    "recache": "RECACHE",
    "remote_only": "REMOTE_ONLY",
    "run_second_cpp": "CPP2",
}
_MODES: dict[Mode, str] = {"bypass": "disable", "read-only": "read_only", "overwrite": "recache"}
_PCH_SLOPPINESS = ("pch_defines", "time_macros")
_NOT_CLEANED = "Switching on depend mode does not clean a cache that is already poisoned"
_ASK_SECONDS = 10
_LOCATORS = {"CCACHE_DIR": "cache_dir", "CCACHE_CONFIGPATH": None}
_SETTING = re.compile(r"^\((.*?)\) (\w+) = ?(.*)$", re.M)
_SIZE = re.compile(r"([\d.]+) ?([kKMGT]?)(i?)B?")
_HITS = ("direct_cache_hit", "preprocessed_cache_hit")
_ERRORS = (
    "bad_input_file",
    "bad_output_file",
    "compiler_check_failed",
    "could_not_find_compiler",
    "error_hashing_extra_file",
    "internal_error",
    "missing_cache_file",
    "modified_input_file",
    "remote_storage_error",
    "remote_storage_timeout",
)
_UNCACHEABLE = re.compile(
    r"autoconf_test|bad_compiler_arguments|called_for_.*|compile_failed|compiler_produced_.*"
    r"|could_not_use_.*|disabled|multiple_source_files|no_input_file|output_to_stdout"
    r"|preprocessor_error|recache|unsupported_.*"
)


class Ccache(Cache):
    name = "ccache"

    def statistics(self) -> CacheStats:
        try:
            settings, counted = self._settings, self._counters()
        except (PchwatchError, OSError):
            return CacheStats(self.name, self.command.environment.get("CCACHE_DIR", ""), up=False)
        return CacheStats(
            self.name,
            settings.get("cache_dir", ""),
            hits=sum(counted.get(name, 0) for name in _HITS),
            misses=counted.get("cache_miss", 0),
            errors=sum(counted.get(name, 0) for name in _ERRORS),
            uncacheable=sum(n for name, n in counted.items() if _UNCACHEABLE.fullmatch(name)),
            evictions=counted.get("cleanups_performed", 0),
            size_bytes=counted.get("cache_size_kibibyte", 0) * 1024,
            limit_bytes=_size(settings.get("max_size", "")) or None,
        )

    def variables(self, mode: Mode) -> Variables:
        return _switching_on(_MODES[mode]) | ({"CCACHE_NOSTATS": "1"} if mode == "bypass" else {})

    def is_safe(self) -> bool:
        """Depend mode does not clean a cache, so it counts only if the cache knew nothing else."""
        if self._is_on("disable"):
            return True
        if not self._is_on("depend_mode") or self._why_no_depend_mode():
            return False
        counted = self._counters()
        used = any(counted.get(name) for name in (*_HITS, "cache_miss"))
        past = ("preprocessed_cache_hit", "preprocessed_cache_miss", "stats_zeroed_timestamp")
        return used and not self._settings.get("remote_storage") and not any(map(counted.get, past))

    def holds_pchs(self) -> bool:
        return not self._is_on("disable") and "pch_defines" in self._sloppiness()

    def path_rewriter(self, scratch: str) -> Launcher | None:
        """base_dir rewrites the command's paths. A throwaway cache does the same for us."""
        if not self.program or not (base := self._settings.get("base_dir")):
            return None
        names = (*os.environ, *self.command.environment, *self.variables("bypass"))
        return [self.program], {
            **dict.fromkeys(name for name in names if name.startswith("CCACHE_")),
            "CCACHE_BASEDIR": base,
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_DIR": os.path.join(scratch, "cache"),
            "CCACHE_RECACHE": "1",
            "CCACHE_SLOPPINESS": ",".join(_PCH_SLOPPINESS),
        }

    def key_omits(self, usage: Usage) -> bool:
        return (
            bool(usage.flags_to_list_pch)
            and self._is_on("depend_mode")
            and any(_is_blind_to(usage.pch, each) for each in usage.consumers())
        )

    def overwrite_steps(self) -> list[str]:
        asking = "ask the cache for it, to learn whether this is the build's cache"
        storing = f"run: {self._command_with('recache', 'depend_mode')}"
        return [storing] if self._is_named() else [asking, storing]

    def overwrite(self, replay: Replay) -> str | None:
        is_the_builds = self._is_named()
        if not is_the_builds:
            served, events = self._replay(replay, "read_only")
            is_the_builds = served == replay.old_hash and not events.isdisjoint(_HITS)
        # Depend mode gives the PCH a key of its own, which the header's other version cannot take.
        # Without direct mode nothing would look under that key.
        direct = self._settings.get("direct_mode") != "false"
        stored, events = self._replay(replay, "recache", *["depend_mode"] * direct)
        if events.isdisjoint(_HITS):
            replay.keep()
        if not is_the_builds:
            return (
                "the cache reached from here did not hold that PCH; "
                "run again with the build's CCACHE_DIR and other settings"
            )
        if self._is_on("read_only") or self._is_on("read_only_direct"):
            return "the cache is read-only"
        if "recache" not in events and replay.may_be_from_cache:
            said = ", ".join(sorted(events)) or "nothing"
            return f"ccache stored nothing (it reported {said}); the build's settings may differ"
        if obstacle := self._why_no_depend_mode():
            return f"{obstacle}, so the header's other version can poison the entry again"
        if self._settings.get("remote_storage"):
            served, events = self._replay(replay, "read_only", "remote_only")
            if served != stored or events.isdisjoint(_HITS):
                return "the remote store did not take the new PCH; it is read-only or unreachable"
        return None

    def advice(self, usage: Usage, project: Project) -> Iterator[Finding]:
        if not self.program:
            yield from super().advice(usage, project)
        if self._is_on("disable"):
            return
        obstacle = self._why_no_depend_mode()
        wanted = ["depend_mode", "run_second_cpp"]
        if not self._is_on("depend_mode"):  # without direct mode, depend mode would never hit
            wanted.append("direct_mode")
        changes = [
            self._setting(key, "true") for key in wanted if self._settings.get(key) == "false"
        ]
        if obstacle and "-MD" in obstacle:
            changes.append(project.adding_flags(["-MD"]))
        listing = [project.adding_flags(usage.flags_to_list_pch)] if _needs_listing(usage) else []
        cure = shlex.join(["pchwatch", "invalidate", self.root, "--all"])
        sloppiness = self._sloppiness()
        if lacking := [each for each in _PCH_SLOPPINESS if each not in sloppiness]:
            allowing = self._setting("sloppiness", ",".join(sloppiness + lacking))
            yield Finding(
                "pch-not-cached",
                "warning",
                f"ccache's sloppiness lacks {' and '.join(lacking)}, so it does not cache the PCH "
                "or the sources that use it. That is slow, not wrong. If the build sets "
                "CCACHE_SLOPPINESS in its own environment, run the doctor there.",
                "\n".join([*listing, *changes, allowing]),
            )
        if not self.holds_pchs():
            return
        if changes:
            yield Finding(
                "no-depend-mode",
                "error",
                f"ccache caches the PCH without depend mode{f' ({obstacle})' if obstacle else ''}. "
                "Two versions of a header that differ only in macros, comments or inactive code "
                f"then share one entry, and one is served for the other. {_NOT_CLEANED}: the last "
                "line does that for the present headers, and `ccache -C` for all, at the cost of a "
                "cold build.",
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
        elif any(map(self._counters().get, ("preprocessed_cache_miss", "stats_zeroed_timestamp"))):
            message = f"This cache may hold entries from before depend mode. {_NOT_CLEANED}."
            yield Finding("old-entries", "note", message, cure)

    @cached_property
    def _settings(self) -> Mapping[str, str]:
        """From its files, our environment, the command's, and last its KEY=VALUE words."""
        if not self.program:
            return {}
        printed = _SETTING.findall(self._ask("--show-config"))
        return {key: value for _, key, value in printed} | self.command.cache_settings

    def _is_on(self, key: str) -> bool:
        return self._settings.get(key) == "true"

    def _sloppiness(self) -> list[str]:
        return self._settings.get("sloppiness", "").replace(",", " ").split()

    def _counters(self) -> dict[str, int]:
        lines = (line.split("\t") for line in self._ask("--print-stats").splitlines())
        return {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}

    def _ask(self, question: str) -> str:
        variables = dict(self.command.environment)
        if directory := self.command.cache_settings.get("cache_dir"):
            variables["CCACHE_DIR"] = directory
        cwd = self.command.cwd if os.path.isdir(self.command.cwd) else "/"
        asking = [self.program or self.name, question]
        done = run_for_tree(self.root, asking, cwd, variables, time_limit(_ASK_SECONDS))
        if done.status:
            raise CannotRun(f"{' '.join(asking)} failed: {done.complaint}")
        return done.stdout

    def _is_named(self) -> bool:
        """Whether the command itself says which cache, so that the build's environment cannot."""
        return any(
            variable in self.command.environment or key in self.command.cache_settings
            for variable, key in _LOCATORS.items()
        )

    def _why_no_depend_mode(self) -> str | None:
        """What would keep depend mode from working even when it is switched on."""
        for key in ("direct_mode", "run_second_cpp"):
            if self._settings.get(key) == "false":
                return f"{key} is off"
        arguments = self.command.flat_arguments
        if not any(each in ("-MD", "-MMD") or each.startswith("-Wp,-M") for each in arguments):
            return "the compile command has no -MD"
        return None

    def _command_with(self, *switches: str, **variables: str) -> str:
        return self.command.with_environment(_switching_on(*switches) | variables, switches)

    def _replay(self, replay: Replay, *switches: str) -> tuple[str, set[str]]:
        """The hash of the PCH, and what ccache says that it did."""
        log = os.path.join(replay.scratch, "ccache-events")
        with open(log, "w+", errors="replace") as events:
            made = replay.run(self._command_with(*switches, CCACHE_STATSLOG=log))
            return made, {line.strip() for line in events if not line.startswith("#")}

    def _setting(self, key: str, value: str) -> str:
        """The line that changes a setting, at the place where it would otherwise be overruled."""
        command, stem = self.command, _SWITCHES.get(key)
        variable = f"CCACHE_{stem or key.upper()}"
        if key in command.cache_settings:
            return _replace(f"{key}={command.cache_settings[key]}", f"{key}={value}")
        for name in (variable, f"CCACHE_NO{stem}"):
            if name in command.environment:
                new = f"{variable}={'1' if stem else value}"
                return _replace(f"{name}={command.environment[name]}", new)
        place = {name: where for name, where in command.environment.items() if name in _LOCATORS}
        if directory := command.cache_settings.get("cache_dir"):
            place["CCACHE_DIR"] = directory
        prefix = "".join(f"{name}={shlex.quote(where)} " for name, where in place.items())
        return prefix + shlex.join([self.program or self.name, "--set-config", f"{key}={value}"])


CACHE = Ccache


def _switching_on(*keys: str) -> dict[str, str | None]:
    stems = [_SWITCHES[key] for key in keys]
    return {f"CCACHE_{stem}": "1" for stem in stems} | {f"CCACHE_NO{s}": None for s in stems}


def _is_blind_to(pch: str, consumer: CompileCommand) -> bool:
    """In depend mode ccache hashes a .gch only if `-include` names its header by path.

    One that GCC finds on the include path, as under Meson, is then no part of an object's key.
    """
    included = (name for flag, name in pairwise(consumer.flat_arguments) if flag == "-include")
    return not any(canonical(os.path.join(consumer.cwd, f"{name}.gch")) == pch for name in included)


def _needs_listing(usage: Usage) -> bool:
    flags = set(usage.flags_to_list_pch)
    lacking = (each for each in usage.consumers() if not flags <= set(each.flat_arguments))
    return any(_is_blind_to(usage.pch, each) for each in lacking)


def _replace(old: str, new: str) -> str:
    return printable(f"# in the compile command, replace {old} with {new}")


def _size(text: str) -> int:
    """`5.0G` and `5.0 GB` are decimal, `5.0 GiB` is binary."""
    if not (match := _SIZE.fullmatch(text)):
        return 0
    power = " KMGT".index(match[2].upper() or " ")
    return int(float(match[1]) * int((1024 if match[3] else 1000) ** power))
