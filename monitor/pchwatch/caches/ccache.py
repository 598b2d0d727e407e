"""ccache: its log, its statistics, and how one of its entries is overwritten."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pchwatch.caches import ccache_logs, ccache_settings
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
    Workload,
)
from pchwatch.caches.ccache_asked import (
    ASK_SECONDS,
    HITS,
    Asked,
    is_blind_to,
    value_in,
    why_no_depend_mode,
)
from pchwatch.caches.ccache_logs import SharedLog
from pchwatch.caches.ccache_settings import PCH_SLOPPINESS
from pchwatch.caches.lookup import Counts, Lookup
from pchwatch.formats import ccache_log
from pchwatch.formats.ccache_log import Settings
from pchwatch.formats.ccache_variables import VARIABLES, variables_for
from pchwatch.model.command import Variables
from pchwatch.model.findings import Change, Finding, Project
from pchwatch.model.misses import Reason
from pchwatch.model.record import Compile
from pchwatch.model.state import CacheStats
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import RECORD_IT, PchwatchError
from pchwatch.util.files import read_if_present
from pchwatch.util.masking import store_names

if TYPE_CHECKING:
    from pchwatch.caches.ccache_advice import Advice

_NEVER_CACHED = "unsupported_source_language"  # whatever the settings
_KEYS_BY_FILE_NAME = (4, 10)  # under -gsplit-dwarf, where older ones take the whole path

_KEY = re.compile(r"[0-9a-z]{32,64}")
_MODES: dict[Mode, str] = {"bypass": "disable", "read-only": "read_only", "overwrite": "recache"}
_NOT_HELD = (
    "the cache reached from here did not hold that {}, so the build has another cache, locale "
    f"or settings; {RECORD_IT}"
)
_OTHER_KEY = (
    "ccache gives this command another key here than it did in the build, so the build's locale "
    "or compiler differs; repair it with `pchwatch run`, from inside the build's environment"
)
_NOT_TAKEN = "it is read-only or unreachable"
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
    has_log = True
    log_variables = ccache_logs.VARIABLES
    call_log_suffix = ".ccache-log"

    @classmethod
    def kept_variables(cls, names: Collection[str]) -> Collection[str]:
        return VARIABLES.intersection(names)

    @classmethod
    def configured_log(cls, directory: str, variables: Variables, root: str | None = None) -> str:
        asking = [cls.name, "--get-config", "log_file"]
        try:
            done = run_for_tree(root, asking, directory, variables, time_limit(ASK_SECONDS))
        except (PchwatchError, OSError):
            return ""
        path = "" if done.status else done.stdout.removesuffix("\n")
        return "" if path in ("", "syslog") else os.path.join(directory, path)

    @classmethod
    def open_log(cls) -> SharedLog:
        return SharedLog()

    @classmethod
    def logging_to(cls, directory: str) -> Mapping[str, str]:
        return ccache_logs.logging_to(directory)

    @classmethod
    def call_in(cls, log: bytes) -> Compile | None:
        return ccache_logs.call_in(log)

    @classmethod
    def lookup_of(cls, call: Compile) -> Lookup:
        from pchwatch.caches.ccache_lookup import CcacheLookup

        return CcacheLookup(call)

    @classmethod
    def drop_copies(cls, name: str, keys: Sequence[str]) -> bool:
        """A key's first characters are directories. In older versions a letter gives the type."""
        paths = [
            os.path.join(name, *key[:depth], key[depth:] + suffix)
            for key in filter(_KEY.fullmatch, keys)
            for depth in (2, 3, 4)
            for suffix in ("", "M", "R")
        ]
        found = list(filter(os.path.isfile, paths))
        for path in found:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        return bool(found)

    def statistics(self) -> CacheStats:
        try:
            directory, counted = self._asked.value("cache_dir"), self._asked.counters()
        except (PchwatchError, OSError):
            return CacheStats(self.name, self.command.variables.get("CCACHE_DIR") or "", up=False)
        return CacheStats(
            self.name,
            directory,
            hits=sum(counted.get(name, 0) for name in HITS),
            misses=counted.get("cache_miss", 0),
            errors=sum(counted.get(name, 0) for name in _ERRORS),
            uncacheable=sum(n for name, n in counted.items() if _UNCACHEABLE.fullmatch(name)),
            evictions=counted.get("cleanups_performed", 0),
            size_bytes=counted.get("cache_size_kibibyte", 0) * 1024,
            limit_bytes=ccache_settings.bytes_in(self._asked.value("max_size")) or None,
            stores=store_names(self._asked.value("remote_storage")),
        )

    def counts(self) -> Counts | None:
        try:
            directory, counted = self._asked.value("cache_dir"), self._asked.counters()
        except (PchwatchError, OSError):
            return None
        hits = sum(counted.get(name, 0) for name in HITS)
        return Counts(directory, hits, counted.get("cache_miss", 0))

    def call_logs(self) -> str | None:
        return ccache_logs.directory_of(self._asked)

    def silent_refusal(self) -> Reason | None:
        if not self._asked.is_on("disable"):
            return None
        from pchwatch.caches.ccache_lookup import switched_off

        return switched_off("disable", self._advice.setting("disable", "false"))

    def variables(self, mode: Mode) -> Variables:
        unseen = {"CCACHE_NOSTATS": "1", "CCACHE_LOGFILE": "", "CCACHE_STATSLOG": ""}
        return variables_for(_MODES[mode], "true") | (unseen if mode == "bypass" else {})

    def is_safe(self, usage: Usage) -> bool:
        """Depend mode does not clean a cache, so it counts only if the cache knew nothing else."""
        if self._asked.is_on("disable"):
            return True
        if not self._asked.is_on("depend_mode") or why_no_depend_mode(self._asked.settings, usage):
            return False
        counted = self._asked.counters()
        used = any(counted.get(name) for name in (*HITS, "cache_miss"))
        past = ("preprocessed_cache_hit", "preprocessed_cache_miss", "stats_zeroed_timestamp")
        return used and not self._asked.value("remote_storage") and not any(map(counted.get, past))

    def holds_pchs(self) -> bool:
        return self._asked.holds_pchs()

    def path_rewriter(self, scratch: str, seen_below: str = "") -> Launcher | None:
        """base_dir rewrites the command's paths. A throwaway cache does the same for us."""
        if not self.program:
            return None
        shaping = {"base_dir": self._asked.value("base_dir") or seen_below}
        shaping |= {"compiler": self._asked.value("compiler")}
        shaping |= (
            {"run_second_cpp": "false"} if self._asked.value("run_second_cpp") == "false" else {}
        )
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
        return self._asked.overlooks_modules()

    def key_omits(self, usage: Usage) -> bool:
        if not usage.flags_to_list_pch:
            return False
        # Outside depend mode, the preprocessor can be told to name the PCH that it finds.
        told = "" if self._asked.is_on("depend_mode") else "-fpch-preprocess"
        untold = (each for each in usage.consumers() if told not in each.flat_arguments)
        return any(is_blind_to(usage.pch, each) for each in untold)

    def key_covers_output(self) -> bool:
        return super().key_covers_output() and self._asked.version < _KEYS_BY_FILE_NAME

    def overwrite_steps(self, usage: Usage) -> list[str]:
        asking = "ask the cache for it, to learn whether this is the build's cache"
        storing = f"run: {self._command_with(_storing(self._asked.settings, usage))}"
        return [storing] if usage.recorded and usage.recorded.key else [asking, storing]

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        if too_old := self._asked.why_too_old():
            replay.run(self._command_with({"recache": "true"}))
            return Overwritten(too_old)
        key, settings = usage.recorded and usage.recorded.key, self._asked.settings
        is_the_builds = bool(usage.recorded and usage.recorded.result == "uncacheable")
        if not key and not is_the_builds:
            served, asked = self._replay(replay, {"read_only": "true"})
            if not asked and not self.command.cache and not self.program:
                raise NotThere
            settings = _settings_of(asked) or settings
            entry = f"{asked.key} {value_in(settings, 'cache_dir')}" if asked and asked.key else ""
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
        if "true" in (value_in(settings, "read_only"), value_in(settings, "read_only_direct")):
            return Overwritten("the cache is read-only")
        if usage.kind != "pch" and _NEVER_CACHED in call.events and self._is_named():
            return Overwritten(keeps_it=False)
        if not is_the_builds and (key or replay.may_be_from_cache or not self._is_named()):
            return Overwritten(_OTHER_KEY if key else _NOT_HELD.format(usage.noun))
        doubt, caveat = self._doubt_about(call, usage, replay), None
        keys: tuple[str, ...] = ()
        if remote := value_in(settings, "remote_storage"):
            caveat = (
                f"other workers may still hold a local copy of the old {usage.noun} from the "
                "remote store, until they are repaired too"
            )
            is_taken = self._remote_serves(replay, stored)
            if not is_taken and "read-only" not in remote:
                # A manifest is not sent again if the local copy had the entry already.
                again, _ = self._replay(replay, _storing(settings, usage) | {"remote_only": "true"})
                is_taken = self._remote_serves(replay, again)
            if is_taken:
                keys = tuple(filter(None, (call.key, call.entry)))
            else:
                names = " ".join(store_names(remote))
                refusal = f"the remote store {names} did not take the new {usage.noun}"
                doubt = doubt or f"{refusal}; {_NOT_TAKEN}"
        elif usage.kind != "pch" and call.result == "miss":
            _drop_old_manifest(logged, call.key)
        return Overwritten(doubt, is_the_builds, caveat, call.result != "uncacheable", keys)

    def _remote_serves(self, replay: Replay, wanted: str) -> bool:
        """Or another worker's, which has made the same repair at the same time."""
        served, asked = self._replay(replay, {"read_only": "true", "remote_only": "true"})
        is_hit = asked is not None and asked.result == "hit"
        return is_hit and (served == wanted or replay.is_right())

    def _doubt_about(self, call: Compile, usage: Usage, replay: Replay) -> str | None:
        settings = _settings_of(call)
        if usage.recorded and "remote_storage" in usage.recorded.settings.keys() - settings.keys():
            return (
                "the build's remote store needs credentials or attributes, which are not kept; "
                "set CCACHE_REMOTE_STORAGE here too"
            )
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
        if is_pch and (obstacle := why_no_depend_mode(settings, usage)):
            return f"{obstacle}, so the header's other version can poison the entry again"
        return None

    def advice(self, usage: Usage, project: Project) -> Iterable[Finding]:
        return (
            self._advice.on_pchs(usage, project) if self.program else super().advice(usage, project)
        )

    def closing(self, hole: Hole, files: Sequence[str]) -> str | None:
        return self._advice.closing(hole, files)

    def advice_on_settings(self, work: Workload) -> Iterable[Finding]:
        from pchwatch.caches.ccache_loose import LooseSettings

        return LooseSettings(self._asked, self._advice, work).findings() if self.program else ()

    def advice_on_hits(self, wasted: Wasted) -> Iterable[Finding]:
        return self._advice.on_hits(wasted)

    def changes_in(self, fix: str | None) -> tuple[Change, ...]:
        return self._advice.changes_in(fix)

    @cached_property
    def _asked(self) -> Asked:
        return Asked(self.root, self.command, self.program)

    @cached_property
    def _advice(self) -> "Advice":
        from pchwatch.caches.ccache_advice import Advice

        return Advice(self._asked)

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


CACHE = Ccache


def _call_in(logged: bytes) -> Compile | None:
    log = SharedLog()
    return max((*log.feed(logged), *log.flush()), key=lambda call: bool(call.key), default=None)


def _drop_old_manifest(logged: bytes, key: str) -> None:
    """ccache 4.14 starts a source's list of results anew under recache, and older ones add to it.

    They serve the last entry that fits, and do not add one twice, so the wrong one can still win.
    """
    if path := ccache_log.retrieved_from(logged, key):
        with contextlib.suppress(OSError):  # the repair goes on to see what the cache serves
            os.unlink(path)


def _settings_of(call: Compile | None) -> Settings:
    return {key: (each[0], each[1]) for key, each in call.settings.items()} if call else {}


def _storing(settings: Settings, usage: Usage) -> dict[str, str]:
    """Depend mode gives the PCH a key of its own, which the header's other version cannot take.

    With a list of inputs that is not whole, though, it would store an entry that is blind to some.
    An object is stored as the build stores it, so that the very result that was wrong is replaced.
    """
    if usage.kind != "pch":
        return {"recache": "true"}
    depend_mode = "false" if why_no_depend_mode(settings, usage) else "true"
    return {"recache": "true", "depend_mode": depend_mode}
