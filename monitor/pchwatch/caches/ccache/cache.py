"""ccache as a `Cache`: its statistics, its modes, and what its key covers."""

import contextlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from pchwatch.caches.base import (
    Advisor,
    Breakage,
    Cache,
    Carrier,
    Launch,
    Launcher,
    Mode,
    Overwriter,
    Runner,
    Usage,
)
from pchwatch.caches.ccache import logs as ccache_logs
from pchwatch.caches.ccache import settings as ccache_settings
from pchwatch.caches.ccache.advice import Advice
from pchwatch.caches.ccache.advisor import CcacheAdvisor
from pchwatch.caches.ccache.asked import (
    ASK_SECONDS,
    HITS,
    Asked,
    is_blind_to,
)
from pchwatch.caches.ccache.carrier import CcacheCarrier
from pchwatch.caches.ccache.logs import CcacheLogs
from pchwatch.caches.ccache.lookup import CcacheLookup, switched_off
from pchwatch.caches.ccache.repair import Overwriting
from pchwatch.caches.ccache.settings import PCH_SLOPPINESS
from pchwatch.caches.lookup import Lookup
from pchwatch.formats.ccache_variables import VARIABLES, variables_for, variables_for_all
from pchwatch.model.command import Variables
from pchwatch.model.misses import Counts, Reason
from pchwatch.model.record import Compile
from pchwatch.model.state import CacheStats
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import read_if_present
from pchwatch.util.masking import masked_text, store_names

_KEYS_BY_FILE_NAME = (4, 10)  # under -gsplit-dwarf, where older ones take the whole path

_KEY = re.compile(r"[0-9a-z]{32,64}")
_MODES: dict[Mode, str] = {"bypass": "disable", "read-only": "read_only", "overwrite": "recache"}
_PAST_IT = (
    {"CCACHE_DISABLE": "1"},
    {"CCACHE_DISABLE": "1", "CCACHE_LOGFILE": ""},
    {"CCACHE_DISABLE": "1", "CCACHE_CONFIGPATH": os.devnull},
)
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
    logs = CcacheLogs()

    @classmethod
    def kept_variables(cls, names: Collection[str]) -> Collection[str]:
        return VARIABLES.intersection(names)

    @classmethod
    def lookup_of(cls, call: Compile) -> Lookup:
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

    def carrier(self) -> Carrier | None:
        try:
            is_usable = self.program and not self._asked.is_on("disable")
            return CcacheCarrier(self._asked) if is_usable else None
        except (PchwatchError, OSError):
            return None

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

    def breakage(self, crashed: Compile | None, environment: Mapping[str, str]) -> Breakage | None:
        if crashed:
            said = next((each for each in crashed.notes if each.startswith("Error while")), ": ")
            why = masked_text(said.partition(": ")[2]) or "it stopped with an error of its own"
            return Breakage(why, _PAST_IT[0])
        if not self.program or not (why := self._complaint(environment)):
            return None
        working = (each for each in _PAST_IT if not self._complaint({**environment, **each}))
        return next((Breakage(why, each) for each in working), None)

    def _complaint(self, environment: Mapping[str, str]) -> str:
        """Of a call that compiles nothing, and so only reads the settings and opens the log."""
        variables = {**environment, "CCACHE_NOSTATS": "1", "CCACHE_DEBUG": None}
        trying = [str(self.program), "true"]
        done = run_for_tree(None, trying, "/", variables, time_limit(ASK_SECONDS))
        return masked_text(done.complaint.removeprefix("ccache: error: ")) if done.status else ""

    def is_set_up(self) -> bool:
        is_there = os.path.isdir(self._asked.value("cache_dir")) or self._asked.value(
            "remote_storage"
        )
        return bool(is_there) and not self._asked.is_on("disable")

    def own_gate(self) -> str:
        return self._asked.value("stats_log") or os.environ.get("CCACHE_STATSLOG", "")

    def silent_refusal(self) -> Reason | None:
        if not self._asked.is_on("disable"):
            return None
        return switched_off("disable", Advice(self._asked).setting("disable", "false"))

    def variables(self, mode: Mode) -> Variables:
        unseen = {"CCACHE_NOSTATS": "1", "CCACHE_LOGFILE": "", "CCACHE_STATSLOG": ""}
        variables = variables_for(_MODES[mode], "true")
        if mode == "overwrite" and self._asked.is_unwritable():  # or every compile would fail
            variables |= variables_for("read_only", "true")
        return variables | (unseen if mode == "bypass" else {})

    def launch(self) -> Launch:
        try:
            compiler, search, prefix = map(
                self._asked.value, ("compiler", "path", "prefix_command")
            )
        except (PchwatchError, OSError):
            return Launch()
        return Launch(compiler, search, tuple(prefix.split()))

    def serve(self, arguments: Sequence[str], scratch: str, run: Runner) -> str | None:
        if not self.program or self._asked.is_on("hard_link"):  # a hit would touch the tree's file
            return None
        call = self._ask_quietly(arguments, scratch, run, {})
        return call.entry if call and call.result == "hit" else None

    def entry_by_text(self, arguments: Sequence[str], scratch: str, run: Runner) -> str:
        if not self.program or any(map(self._asked.is_on, ("depend_mode", "hard_link"))):
            return ""
        settings = {"direct_mode": "false", "prefix_command": "false", "read_only_direct": "false"}
        settings |= {"remote_storage": "", "remote_only": "false"}
        call = self._ask_quietly(arguments, scratch, run, settings)
        return call.entry if call else ""

    def _ask_quietly(
        self, arguments: Sequence[str], scratch: str, run: Runner, settings: Mapping[str, str]
    ) -> Compile | None:
        log = os.path.join(scratch, "asked.log")
        quiet = {"read_only": "true", "recache": "false", "reshare": "false", "stats": "false"}
        quiet |= {"stats_log": "", "debug": "false", "log_file": log, **settings}
        own = [f"{k}={v}" for k, v in self.command.cache_settings.items() if k not in quiet]
        front = [str(self.program), *own] if self.command.cache else []
        run([*front, self.command.compiler, *arguments], variables_for_all(quiet))
        return ccache_logs.compile_in(read_if_present(log) or b"")

    def holds_pchs(self) -> bool:
        return self._asked.holds_pchs()

    def path_rewriter(self, scratch: str, seen_below: str = "") -> Launcher | None:
        """base_dir rewrites the command's paths. A throwaway cache does the same for us."""
        if not self.program:
            return None
        shaping = {"base_dir": self._asked.value("base_dir") or seen_below}
        shaping |= (
            {"run_second_cpp": "false"} if self._asked.value("run_second_cpp") == "false" else {}
        )
        if not (shaping := {key: value for key, value in shaping.items() if value}):
            return None
        shaping |= {"prefix_command": self._asked.value("prefix_command")}
        names = (*os.environ, *self.command.variables, *self.variables("bypass"))
        return [self.program], {
            **dict.fromkeys(name for name in names if name.startswith("CCACHE_")),
            **variables_for_all(shaping),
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

    @cached_property
    def overwriter(self) -> Overwriter:
        return Overwriting(self._asked)

    @cached_property
    def advisor(self) -> Advisor:
        return CcacheAdvisor(self._asked) if self.program else Advisor(self.command)

    @cached_property
    def _asked(self) -> Asked:
        return Asked(self.root, self.command, self.program)
