"""ccache, asked with the settings that a compile command gives it."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from pchwatch.caches import ccache_settings
from pchwatch.caches.base import (
    Cache,
    Hole,
    Launcher,
    Mode,
    NotThere,
    Overwritten,
    Replay,
    Usage,
    Wasted,
)
from pchwatch.caches.ccache_settings import PCH_SLOPPINESS, SCRIPT_CHECK
from pchwatch.caches.lookup import Lookup
from pchwatch.formats import ccache_log
from pchwatch.formats.ccache_log import Settings
from pchwatch.formats.ccache_variables import VARIABLES, variables_for
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.findings import Change, Finding, Project
from pchwatch.model.misses import CacheSize
from pchwatch.model.record import Compile
from pchwatch.model.state import CacheStats
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import RECORD_IT, CannotRun, PchwatchError
from pchwatch.util.files import canonical, read_if_present, stamp_or_none
from pchwatch.util.text import in_bytes, plural

OLDEST = (4, 7)  # older ones log other words, and call their settings by other names
_NEVER_CACHED = "unsupported_source_language"  # whatever the settings
_SEES_MODULES_AND_EMBED = (4, 14)  # the oldest that is tested to
_KEYS_BY_FILE_NAME = (4, 10)  # under -gsplit-dwarf, where older ones take the whole path

_MODES: dict[Mode, str] = {"bypass": "disable", "read-only": "read_only", "overwrite": "recache"}
_NOT_CLEANED = "Switching on depend mode does not clean a cache that is already poisoned"
_NOT_HELD = (
    "the cache reached from here did not hold that {}, so the build has another cache, locale "
    f"or settings; {RECORD_IT}"
)
_OTHER_KEY = (
    "ccache gives this command another key here than it did in the build, so the build's locale "
    "or compiler differs; repair it with `pchwatch run`, from inside the build's environment"
)
_NOT_TAKEN = "it is read-only or unreachable"
_ASK_SECONDS = 10
_FOR_DEPEND_MODE = ("depend_mode", "run_second_cpp", "direct_mode")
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


class _Log:
    def __init__(self) -> None:
        self._reader = ccache_log.Reader()
        self._too_old = ""
        self._bytes = self._calls = 0

    def feed(self, data: bytes) -> Iterator[Compile]:
        self._bytes += len(data)
        return self._compiles(self._reader.feed(data))

    def flush(self) -> Iterator[Compile]:
        return self._compiles(self._reader.flush())

    def trouble(self) -> str | None:
        if self._too_old:
            return _too_old(self._too_old)
        return (
            "ccache's log is in words that are not known"
            if self._bytes and not self._calls
            else None
        )

    def _compiles(self, calls: Iterator[ccache_log.Call]) -> Iterator[Compile]:
        for call in calls:
            self._calls += 1
            if ccache_log.version_of(call.version) < OLDEST:
                self._too_old = call.version
            elif (call.fact("Command line") and call.fact("Working directory")) or (
                b"disabled" in call.results  # 4.7 then logs neither
            ):
                yield ccache_log.compile_of(call)


class Ccache(Cache):
    name = "ccache"
    log_variable = "CCACHE_LOGFILE"

    @classmethod
    def kept_variables(cls, names: Collection[str]) -> Collection[str]:
        return VARIABLES.intersection(names)

    @classmethod
    def configured_log(cls, directory: str, variables: Variables, root: str | None = None) -> str:
        asking = [cls.name, "--get-config", "log_file"]
        try:
            done = run_for_tree(root, asking, directory, variables, time_limit(_ASK_SECONDS))
        except (PchwatchError, OSError):
            return ""
        path = "" if done.status else done.stdout.removesuffix("\n")
        return "" if path in ("", "syslog") else os.path.join(directory, path)

    @classmethod
    def open_log(cls) -> _Log:
        return _Log()

    @classmethod
    def lookup_of(cls, call: Compile) -> Lookup:
        from pchwatch.caches.ccache_lookup import CcacheLookup

        return CcacheLookup(call)

    def statistics(self) -> CacheStats:
        try:
            directory, counted = self._value("cache_dir"), self._counters()
        except (PchwatchError, OSError):
            return CacheStats(self.name, self.command.variables.get("CCACHE_DIR") or "", up=False)
        return CacheStats(
            self.name,
            directory,
            hits=sum(counted.get(name, 0) for name in _HITS),
            misses=counted.get("cache_miss", 0),
            errors=sum(counted.get(name, 0) for name in _ERRORS),
            uncacheable=sum(n for name, n in counted.items() if _UNCACHEABLE.fullmatch(name)),
            evictions=counted.get("cleanups_performed", 0),
            size_bytes=counted.get("cache_size_kibibyte", 0) * 1024,
            limit_bytes=ccache_settings.bytes_in(self._value("max_size")) or None,
        )

    def variables(self, mode: Mode) -> Variables:
        unseen = {"CCACHE_NOSTATS": "1", "CCACHE_LOGFILE": "", "CCACHE_STATSLOG": ""}
        return variables_for(_MODES[mode], "true") | (unseen if mode == "bypass" else {})

    def is_safe(self, usage: Usage) -> bool:
        """Depend mode does not clean a cache, so it counts only if the cache knew nothing else."""
        if self._is_on("disable"):
            return True
        if not self._is_on("depend_mode") or _why_no_depend_mode(self._settings, usage):
            return False
        counted = self._counters()
        used = any(counted.get(name) for name in (*_HITS, "cache_miss"))
        past = ("preprocessed_cache_hit", "preprocessed_cache_miss", "stats_zeroed_timestamp")
        return used and not self._value("remote_storage") and not any(map(counted.get, past))

    def holds_pchs(self) -> bool:
        return not self._is_on("disable") and "pch_defines" in self._sloppiness()

    def path_rewriter(self, scratch: str, seen_below: str = "") -> Launcher | None:
        """base_dir rewrites the command's paths. A throwaway cache does the same for us."""
        if not self.program:
            return None
        shaping = {"base_dir": self._value("base_dir") or seen_below}
        shaping |= {"compiler": self._value("compiler")}
        shaping |= {"run_second_cpp": "false"} if self._value("run_second_cpp") == "false" else {}
        if not (shaping := {key: value for key, value in shaping.items() if value}):
            return None
        names = (*os.environ, *self.command.variables, *self.variables("bypass"))
        return [self.program], {
            **dict.fromkeys(name for name in names if name.startswith("CCACHE_")),
            **{n: v for each in shaping.items() for n, v in variables_for(*each).items()},
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_DIR": os.path.join(scratch, "cache"),
            "CCACHE_RECACHE": "1",
            "CCACHE_SLOPPINESS": ",".join(PCH_SLOPPINESS),
        }

    def overlooks_modules(self) -> bool:
        try:
            return self._version < _SEES_MODULES_AND_EMBED
        except PchwatchError:
            return True

    def key_omits(self, usage: Usage) -> bool:
        if not usage.flags_to_list_pch:
            return False
        # Outside depend mode, the preprocessor can be told to name the PCH that it finds.
        told = "" if self._is_on("depend_mode") else "-fpch-preprocess"
        untold = (each for each in usage.consumers() if told not in each.flat_arguments)
        return any(_is_blind_to(usage.pch, each) for each in untold)

    def key_covers_output(self) -> bool:
        return super().key_covers_output() and self._version < _KEYS_BY_FILE_NAME

    def overwrite_steps(self, usage: Usage) -> list[str]:
        asking = "ask the cache for it, to learn whether this is the build's cache"
        storing = f"run: {self._command_with(_storing(self._settings, usage))}"
        return [storing] if usage.recorded and usage.recorded.key else [asking, storing]

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        if too_old := self._why_too_old():
            replay.run(self._command_with({"recache": "true"}))
            return Overwritten(too_old)
        key, settings = usage.recorded and usage.recorded.key, self._settings
        is_the_builds = bool(usage.recorded and usage.recorded.result == "uncacheable")
        if not key and not is_the_builds:
            served, asked = self._replay(replay, {"read_only": "true"})
            if not asked and not self.command.cache and not self.program:
                raise NotThere
            settings = _settings_of(asked) or settings
            entry = f"{asked.key} {_value(settings, 'cache_dir')}" if asked and asked.key else ""
            is_hit = bool(asked and asked.result == "hit")
            is_the_builds = replay.proof == entry or (is_hit and replay.proof == served)
            if is_the_builds and entry:
                replay.prove(entry)
        stored, logged = self._run_logged(replay, _storing(settings, usage))
        if (call := _call_in(logged)) is None:
            return Overwritten("ccache logged nothing, so what it stored is not known")
        if call.result != "hit":
            replay.keep(has_builds_key=bool(key and key == call.key))
        settings = _settings_of(call)
        is_the_builds = is_the_builds or bool(key and key == call.key)
        if "true" in (_value(settings, "read_only"), _value(settings, "read_only_direct")):
            return Overwritten("the cache is read-only")
        if usage.kind != "pch" and _NEVER_CACHED in call.events and self._is_named():
            return Overwritten(keeps_it=False)
        if not is_the_builds and (key or replay.may_be_from_cache or not self._is_named()):
            return Overwritten(_OTHER_KEY if key else _NOT_HELD.format(usage.noun))
        doubt, caveat = self._doubt_about(call, usage, replay), None
        if remote := _value(settings, "remote_storage"):
            caveat = (
                f"other workers may still hold a local copy of the old {usage.noun} from the "
                "remote store, and each needs a repair of its own"
            )
            is_taken = self._remote_serves(replay, stored)
            if not is_taken and "read-only" not in remote:
                # A manifest is not sent again if the local copy had the entry already.
                again, _ = self._replay(replay, _storing(settings, usage) | {"remote_only": "true"})
                is_taken = self._remote_serves(replay, again)
            if not is_taken:
                refusal = f"the remote store {remote} did not take the new {usage.noun}"
                doubt = doubt or f"{refusal}; {_NOT_TAKEN}"
        elif usage.kind != "pch" and call.result == "miss":
            _drop_old_manifest(logged, call.key)
        return Overwritten(doubt, is_the_builds, caveat, call.result != "uncacheable")

    def _remote_serves(self, replay: Replay, wanted: str) -> bool:
        served, asked = self._replay(replay, {"read_only": "true", "remote_only": "true"})
        return served == wanted and asked is not None and asked.result == "hit"

    def _doubt_about(self, call: Compile, usage: Usage, replay: Replay) -> str | None:
        settings = _settings_of(call)
        if usage.recorded and "remote_storage" in usage.recorded.settings.keys() - settings.keys():
            return "the build's remote store needs credentials; set CCACHE_REMOTE_STORAGE here too"
        if (
            usage.recorded
            and usage.recorded.result == call.result == "uncacheable"
            and not call.key
        ):
            return None  # it holds no PCH
        if call.result != "miss" and replay.may_be_from_cache:
            said = ", ".join(sorted(set(call.events))) or "nothing"
            return f"ccache stored nothing (it reported {said}); the build's settings may differ"
        is_pch = call.result == "miss" and usage.kind == "pch"
        if is_pch and (obstacle := _why_no_depend_mode(settings, usage)):
            return f"{obstacle}, so the header's other version can poison the entry again"
        return None

    def advice(self, usage: Usage, project: Project) -> Iterator[Finding]:
        if not self.program:
            yield from super().advice(usage, project)
        if too_old := self._why_too_old():
            raise PchwatchError(too_old)
        if not self._is_on("disable"):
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
        if not self.program:
            return ""
        if self._is_on("disable"):
            return None
        if hole == "new-header":
            without = self._setting("direct_mode", "false")
            slower = "# or, at the cost of slower hits and of the depend mode that a PCH needs:"
            return (
                f"{slower}\n# {without.removeprefix('# ')}" if self._is_on("direct_mode") else None
            )
        if hole in ("embed", "module") and not self.overlooks_modules():
            return None
        upgrade = "# install ccache {}.{} or newer".format(*_SEES_MODULES_AND_EMBED)
        if hole == "module":
            return upgrade
        hashed = list(filter(None, self._value("extra_files_to_hash").split(os.pathsep)))
        if hole == "assembler":
            is_seen = "incbin" not in self._sloppiness() and all(map(_names_incbin, files))
            wish = "# name each embedded file in ccache's extra_files_to_hash"
            return None if is_seen or hashed else wish
        lines = []
        if lacking := [each for each in files if each not in map(os.path.realpath, hashed)]:
            lines.append(self._setting("extra_files_to_hash", os.pathsep.join(hashed + lacking)))
        if hole == "embed":
            return f"{upgrade}, or:\n{lines[0]}" if lines else None
        if "%compiler%" not in self._value("compiler_check"):
            lines.append(self._setting("compiler_check", SCRIPT_CHECK))
        return "\n".join(lines) or None

    def advice_on_hits(self, wasted: Wasted) -> Iterator[Finding]:
        if wasted.reinstalls and self._value("compiler_check") == "mtime":
            check = SCRIPT_CHECK if wasted.has_script_compiler else "content"
            message = (
                "ccache knows the compiler by its mtime. The same compiler has been installed "
                "again this week, and every compile then missed."
            )
            fix = self._setting("compiler_check", check)
            yield Finding("compiler-by-mtime", "warning", message, fix, (), self.changes_in(fix))
        limit = ccache_settings.bytes_in(self._value("max_size"))
        if CacheSize("", wasted.used_bytes, limit, wasted.evicted).is_large_enough is False:
            message = (
                f"This week's builds use {in_bytes(wasted.used_bytes)} of a cache that may hold "
                f"{in_bytes(limit)}. It has dropped {plural(wasted.evicted, 'wanted result')}."
            )
            fix = self._setting("max_size", size := ccache_settings.size_for(wasted.used_bytes))
            found = Finding("cache-too-small", "warning", message, fix, (), self.changes_in(fix))
            yield found.held_back(self._why_no_room(ccache_settings.bytes_in(size) - limit))

    def changes_in(self, fix: str | None) -> tuple[Change, ...]:
        text = f"\n{fix}\n"
        lines = sorted((each for each in self._changes if f"\n{each}\n" in text), key=text.index)
        return tuple(self._changes[each] for each in lines)

    def _why_no_room(self, more_bytes: int) -> str | None:
        directory = self._value("cache_dir")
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
        wrong = (each for each in _FOR_DEPEND_MODE if self._value(each) == "false")
        if key := next(
            (e for e in wrong if not ccache_settings.is_in_a_file(self._settings, e)), None
        ):
            return f"the build itself turns {key} off, and that has to change first"
        return None

    def _advice_on_settings(self, usage: Usage, project: Project) -> Iterator[Finding]:
        obstacle = _why_no_depend_mode(self._settings, usage)
        wanted = ["depend_mode", "run_second_cpp"]
        if not self._is_on("depend_mode"):  # without direct mode, depend mode would never hit
            wanted.append("direct_mode")
        changes = [self._setting(key, "true") for key in wanted if self._value(key) == "false"]
        if usage.listing == "none":
            changes.append(project.adding_flags(usage.flags_to_list_inputs))
        elif usage.listing == "user":
            flags = " ".join(usage.flags_to_list_inputs)
            changes.append(f"# compile the PCH with {flags}, which also lists system headers")
        listing = [project.adding_flags(usage.flags_to_list_pch)] if _needs_listing(usage) else []
        cure = shlex.join(["pchwatch", "invalidate", self.root, "--all"])
        sloppiness = self._sloppiness()
        if lacking := [each for each in PCH_SLOPPINESS if each not in sloppiness]:
            allowing = self._setting("sloppiness", ",".join(sloppiness + lacking))
            yield Finding(
                "pch-not-cached",
                "warning",
                f"ccache's sloppiness lacks {' and '.join(lacking)}, so it does not cache the PCH "
                "or the sources that use it. That is slow, not wrong.",
                "\n".join([*listing, *changes, allowing]),
            )
        if not self.holds_pchs():
            return
        if self._is_on("depend_mode") and usage.listing == "user":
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

    def _why_unconfirmed(self, usage: Usage) -> str | None:
        """With no record of the build, the cache's counters have to bear out what is set here."""
        counted = self._counters()
        if self._is_on("disable"):
            is_fixed = (
                "CCACHE_DISABLE" in self.command.environment
                or self.command.cache_settings.get("disable")
            )
            return None if is_fixed else "here it is disabled"
        if not self.holds_pchs():
            refused = counted.get("could_not_use_precompiled_header")
            return None if refused else "here it would refuse the PCH, but has counted no refusal"
        if not any(counted.get(name) for name in (*_HITS, "cache_miss")):
            return "the cache reached from here has counted no compile"
        preprocessed = sum(counted.get(f"preprocessed_cache_{n}", 0) for n in ("hit", "miss"))
        if not self._is_on("depend_mode") or counted.get("direct_cache_miss", 0) > preprocessed:
            return None
        switched = stamp_or_none(self._settings["depend_mode"][0])
        if (
            "CCACHE_DEPEND" in self.command.environment
            or "depend_mode" in self.command.cache_settings
        ):
            return None
        if switched and switched.mtime_ns / 1e9 > (usage.built_at or 0):
            return None  # no build has had the chance yet
        return "here depend mode is on, but no compile is counted that ran in it"

    @cached_property
    def _settings(self) -> Settings:
        """From its files, the compile's environment, and last the command's KEY=VALUE words."""
        given = {key: ("command line", value) for key, value in self.command.cache_settings.items()}
        return (ccache_log.settings_in(self._ask("--show-config")) if self.program else {}) | given

    def _value(self, key: str) -> str:
        return _value(self._settings, key)

    def _is_on(self, key: str) -> bool:
        return self._value(key) == "true"

    def _sloppiness(self) -> list[str]:
        return self._value("sloppiness").replace(",", " ").split()

    @cached_property
    def _version(self) -> tuple[int, ...]:
        return ccache_log.version_of(self._ask("--version")) if self.program else OLDEST

    def _why_too_old(self) -> str | None:
        return _too_old(".".join(map(str, self._version))) if self._version < OLDEST else None

    def _counters(self) -> dict[str, int]:
        lines = (line.split("\t") for line in self._ask("--print-stats").splitlines())
        return {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}

    def _ask(self, question: str) -> str:
        variables = self.command.variables | {"CCACHE_LOGFILE": ""}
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
        return (
            "CCACHE_DIR" in self.command.environment or "cache_dir" in self.command.cache_settings
        )

    def _command_with(self, settings: Mapping[str, str]) -> str:
        variables = {n: v for each in settings.items() for n, v in variables_for(*each).items()}
        return self.command.with_environment(variables, settings)

    def _replay(self, replay: Replay, settings: Mapping[str, str]) -> tuple[str, Compile | None]:
        """The hash of the PCH, and what ccache says that it did."""
        made, logged = self._run_logged(replay, settings)
        return made, _call_in(logged)

    def _run_logged(self, replay: Replay, settings: Mapping[str, str]) -> tuple[str, bytes]:
        path = os.path.join(replay.scratch, f"{os.urandom(4).hex()}.log")
        made = replay.run(self._command_with({**settings, "log_file": path}))
        return made, read_if_present(path) or b""

    def _setting(self, key: str, value: str) -> str:
        command, program = self.command, self.program or self.name
        where = (self._settings, command.variables, command.cwd, program, command.environment)
        line = ccache_settings.line_for(key, value, *where)
        if ccache_settings.is_in_a_file(self._settings, key):
            places = ccache_settings.places_of(self._settings, key, command.variables, command.cwd)
            variables = tuple((command.variables | places).items())
            place = places.get("CCACHE_CONFIGPATH") or self._value("cache_dir")
            about = (self.root, (program, "--set-config"), variables)
            self._changes[line] = Change(place, key, self._value(key), value, *about)
        return line

    @cached_property
    def _changes(self) -> dict[str, Change]:
        """By the line that makes each."""
        return {}


CACHE = Ccache


def _call_in(logged: bytes) -> Compile | None:
    log = _Log()
    calls = (each for each in (*log.feed(logged), *log.flush()) if each.cwd)
    return max(calls, key=lambda call: bool(call.key), default=None)


def _drop_old_manifest(logged: bytes, key: str) -> None:
    """ccache 4.14 starts a source's list of results anew under recache, and older ones add to it.

    They serve the last entry that fits, and do not add one twice, so the wrong one can still win.
    """
    if path := ccache_log.retrieved_from(logged, key):
        with contextlib.suppress(OSError):  # the repair goes on to see what the cache serves
            os.unlink(path)


def _value(settings: Settings, key: str) -> str:
    return settings.get(key, ("", ""))[1]


def _settings_of(call: Compile | None) -> Settings:
    return {key: (each[0], each[1]) for key, each in call.settings.items()} if call else {}


def _too_old(version: str) -> str:
    return f"ccache {version} is not supported: pchwatch needs {OLDEST[0]}.{OLDEST[1]} or newer"


def _why_no_depend_mode(settings: Settings, usage: Usage) -> str | None:
    """What would keep depend mode from working, or from seeing every input."""
    for key in ("direct_mode", "run_second_cpp"):
        if _value(settings, key) == "false":
            return f"{key} is off"
    if usage.listing == "all":
        return None
    return f"the compile command has no {' '.join(usage.flags_to_list_inputs)}"


def _storing(settings: Settings, usage: Usage) -> dict[str, str]:
    """Depend mode gives the PCH a key of its own, which the header's other version cannot take.

    With a list of inputs that is not whole, though, it would store an entry that is blind to some.
    An object is stored as the build stores it, so that the very result that was wrong is replaced.
    """
    if usage.kind != "pch":
        return {"recache": "true"}
    depend_mode = "false" if _why_no_depend_mode(settings, usage) else "true"
    return {"recache": "true", "depend_mode": depend_mode}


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


def _names_incbin(path: str) -> bool:
    """ccache does not cache a compile in which it finds the directive in one piece."""
    text = read_if_present(path) or b""
    return b".incbin" in text and text.count(b".inc") == text.count(b".incbin")
