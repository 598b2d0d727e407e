"""What ccache's log and its rules say of one compile. See `Lookup` for what each method means."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from pchwatch.caches.ccache import settings as ccache_settings
from pchwatch.caches.ccache.settings import PCH_SLOPPINESS, SCRIPT_CHECK
from pchwatch.caches.lookup import Moved
from pchwatch.model.misses import Reason
from pchwatch.model.record import Compile
from pchwatch.model.stores import health_of
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.files import is_within, is_within_any
from pchwatch.util.masking import MASK, masked_text, masked_value, store_names
from pchwatch.util.text import printable

_DEFAULTS = {"compiler_check": "mtime", "hash_dir": "true", "max_size": "5G"}
_KEYED_SETTINGS = (
    *("namespace", "compiler_check", "compiler_type", "hash_dir", "base_dir", "ignore_options"),
    *("extra_files_to_hash", "keep_comments_cpp", "run_second_cpp", "depend_mode", "direct_mode"),
    "sloppiness",
)
_SELDOM_KEYED = ("sloppiness", "direct_mode", "depend_mode", "run_second_cpp", "compiler_type")
_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES")
_KEYED_VARIABLES = (
    *("GCC_COLORS", "COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS", "SDKROOT"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "MACOSX_DEPLOYMENT_TARGET", "INCLUDE"),
)
_NO_COMPILES = {
    "called_for_link": "it is a link, which ccache never caches",
    "called_for_preprocessing": "it only preprocesses, which ccache never caches",
    "no_input_file": "it has no source",
    "unsupported_source_language": "ccache does not cache sources of this kind",
    "unsupported_code_directive": "the source has the assembler read a file",
}
_NO_REFUSALS = r"(?:local|remote)_storage_.*|(?:direct|preprocessed)_cache_.*|cache_miss"
_SWITCHED_OFF = {"disable": "does nothing", "recache": "looks nothing up"}
_REFUSALS = ("Compiler option ", "You have to specify ", "Unsupported ", "Unknown profiling ")
_NAMES_AN_OPTION = r"(?:Compiler option(?=.* is unsupported$)|Unknown profiling option:) (\S+).*"
_SPECS = ("-specs", "--specs")
_ASK_SECONDS = 10


def switched_off(key: str, fix: str) -> Reason:
    detail = f"ccache {_SWITCHED_OFF[key]} while its setting {key} is on"
    return Reason("uncacheable", detail, True, fix, key)


@lru_cache(maxsize=64)
def _place_of(cwd: str, directory: str) -> str:
    return os.path.normpath(os.path.join(cwd, directory))


class CcacheLookup:
    def __init__(self, call: Compile) -> None:
        self._call = call

    @property
    def place(self) -> str:
        return _place_of(self._call.cwd, self._value("cache_dir"))

    @property
    def stores(self) -> tuple[str, ...]:
        return store_names(self._value("remote_storage"))

    @property
    def limit_bytes(self) -> int | None:
        return ccache_settings.bytes_in(self._value("max_size")) or None

    @property
    def is_kept(self) -> bool:
        result = self._call.result
        return result == "hit" or (result == "miss" and not self._is_read_only())

    @property
    def is_only_local(self) -> bool:
        return not self._value("remote_storage") and not self._is_read_only()

    @property
    def is_direct_hit(self) -> bool:
        return self._call.result == "hit" and "preprocessed_cache_hit" not in self._call.events

    @property
    def keys_by_positions(self) -> bool:
        return True

    @property
    def files(self) -> Sequence[str]:
        return [os.path.join(self._call.cwd, each) for each in self._call.files]

    @property
    def extra_inputs(self) -> Sequence[str]:
        return list(filter(None, self._value("extra_files_to_hash").split(os.pathsep)))

    def refusal(self) -> Reason | None:
        call = self._call
        if call.result == "hit":
            return None
        for key in _SWITCHED_OFF:
            if self._value(key) == "true":
                return switched_off(key, self._setting(key, "false"))
        if call.result == "miss":
            return None
        events = [each for each in call.events if not re.fullmatch(_NO_REFUSALS, each)]
        event = events[-1] if events else ""
        if event in _NO_COMPILES:
            return Reason("uncacheable", _NO_COMPILES[event], subject=_NO_COMPILES[event])
        said = masked_text(self._note(*_REFUSALS))
        if option := re.fullmatch(_NAMES_AN_OPTION, said):
            fix = printable(f"# take {option[1]} out of the compile flags")
            detail = f"ccache does not support {option[1]}"
            return Reason("uncacheable", detail, True, fix, said, option=option[1])
        if event == "bad_compiler_arguments" and (specs := self._specs_out_of_reach()):
            return specs
        if event == "could_not_use_modules" and "-fmodules" in call.words:
            fix, detail = (
                "# take -fmodules out of the compile flags",
                "ccache does not cache -fmodules",
            )
            return Reason("uncacheable", detail, True, fix, event, option="-fmodules")
        if event == "could_not_use_precompiled_header" and self._lacks_pch_sloppiness():
            detail = "ccache's settings keep it from caching a PCH or the sources that use one"
            fix = "# run `pchwatch doctor --fix` on the build tree, which allows that safely"
            return Reason("uncacheable", detail, True, fix, event)
        words = said or event.replace("_", " ") or "nothing"
        return Reason("uncacheable", f"ccache did not cache it, and said: {words}", subject=event)

    def remote_failure(self) -> Reason | None:
        failed = (each for each in self._call.stores if each.errors)
        if health := next(filter(None, map(health_of, failed)), None):
            return Reason("remote-error", health.detail, True, health.fix, health.detail)
        # A log that all calls share is not read for its stores.
        for event, did in (("error", "failed"), ("timeout", "did not answer in time")):
            if f"remote_storage_{event}" in self._call.events:
                store = " ".join(self.stores)
                fix = printable(f"# make {store} reachable from this machine, and quick to answer")
                return Reason("remote-error", f"the remote store {store} {did}", True, fix, store)
        return None

    def without_a_writer(self) -> Reason | None:
        stores = self._value("remote_storage")
        is_shut = self.stores and len(re.findall(r"read-only(?!=false)", stores)) >= len(
            self.stores
        )
        if not (self._is_read_only() or is_shut):
            return None
        what = f"the remote store {self.stores[0]}" if self.stores else f"the cache {self.place}"
        detail = f"{what} is read-only here, and no job has written what this build asks for"
        lines = ["# have one job, such as that of the main branch, write to it"]
        lines += [self._setting("read_only", "false")] if not self.stores else []
        return Reason("first-seen", detail, True, "\n".join(lines), what)

    @property
    def has_asked_by_result_key(self) -> bool:
        return "preprocessed_cache_miss" in self._call.events and not self._note("Not considering")

    def passed_over(self, name_of: Callable[[str], str]) -> Reason | None:
        newer = re.fullmatch(r".*? includes (.*), which has a new mtime", self._note("Precompiled"))
        if newer and self._note("Did not find result key"):
            name = name_of(os.path.normpath(os.path.join(self._call.cwd, newer[1])))
            detail = f"{name} has the same content and a new mtime, which clang records in a PCH"
            fix = "# compile with -Xclang -fno-pch-timestamp; `pchwatch doctor` gives the lines"
            return Reason("header-changed", detail, True, fix, "mtime")
        if self._value("direct_mode") == "false" or self._note("Disabling direct"):
            detail = "ccache serves this result only in direct mode, which was off for this compile"
            return Reason("unexplained", detail, subject=detail)
        return None

    def time_macro(self, suspects: Iterable[str] = ()) -> tuple[str, str] | None:
        found = re.match(r"Found (__\w+__) in (.*)", self._note("Found "))
        is_ignored = "time_macros" in self._value("sloppiness")
        return (found[1], found[2]) if found and not is_ignored else None

    def fix_for_the_time(self, macro: str, name: str) -> str:
        return printable(f"# take {macro} out of {name}, or set SOURCE_DATE_EPOCH")

    def keyed(self, variables: Mapping[str, str] | None) -> dict[str, str]:
        names = (*_KEYED_VARIABLES, *(() if "locale" in self._value("sloppiness") else _LOCALE))
        known = {} if variables is None else {name: variables.get(name, "") for name in names}
        settings = {key: self._value(key) for key in _KEYED_SETTINGS}
        return {**settings, **known, "ccache's version": self._call.version}

    def listed_inputs(self, root: str) -> list[str]:
        call = self._call
        manifests = [each for each in self.files if call.key and call.key[4:] in each]
        if not manifests or os.path.basename(call.words[0]) != call.cache:
            return []
        asking = [call.words[0], "--inspect", manifests[0]]
        unseen = {"CCACHE_LOGFILE": ""}
        printed = run_for_tree(root, asking, call.cwd, unseen, time_limit(_ASK_SECONDS)).stdout
        return re.findall(r"(?m)^  \d+: (.+)$", printed.partition("\nFile infos (")[0])

    def rewrites(self, path: str, flag: str = "") -> bool:
        if re.match(r"-f(?:debug|file|macro)-prefix-map=", flag):
            return True
        bases = filter(None, self._value("base_dir").split(os.pathsep))  # a list from 4.12
        return is_within_any(path, bases) and not flag.startswith(("-D", "/D"))

    def keys_by_directory(self, flags: Sequence[str]) -> bool:
        has_debug = any(re.match(r"-g(?!0$|no-|cc)|[-/]Z7", each) for each in flags)
        maps = (re.match(r"-f(?:debug|file)-prefix-map=(.*)=", each) for each in flags)
        is_mapped = any(each and is_within(self._call.cwd, each[1]) for each in maps)
        return has_debug and not is_mapped and self._value("hash_dir") == "true"

    def keys_by_compiler_time(self) -> bool:
        return self._value("compiler_check") == "mtime"

    def fix_for_a_reinstall(self, is_script: bool) -> str:
        return self._setting("compiler_check", SCRIPT_CHECK if is_script else "content")

    def fix_for_a_move(self, move: Moved) -> str:
        lines = ["# check out and build in the same directories each time"]
        if move.has_pchs:  # a PCH that is shared between checkouts reads the other one's headers
            return lines[0]
        if not self.rewrites(move.top):
            lines.append("# or have ccache make the paths relative, which shows in __FILE__:")
            each_time = "# set CCACHE_BASEDIR to a directory above the sources and the build"
            lines.append(each_time if move.top == "/" else self._setting("base_dir", move.top))
        if move.their_top:
            lines.append(printable(f"# on the other machine, set base_dir to {move.their_top}"))
        if self.keys_by_directory(move.flags):
            word = "and" if len(lines) > 1 else "or"
            if os.path.isdir(self._call.cwd):
                lines.append(f"# {word} have every build use -fdebug-prefix-map=BUILD_DIRECTORY=.")
            else:
                lines.append(f"# {word}, as no debugger finds that directory anyway, leave it out:")
                lines.append(self._setting("hash_dir", "false"))
        return "\n".join(lines)

    def is_seldom_keyed(self, name: str) -> bool:
        return name in _SELDOM_KEYED

    def fix_to_match(self, name: str, value: str) -> str:
        if name == "compiler_check":
            return f"# on both machines:\n{self._setting(name, 'content')}"
        if name in _KEYED_SETTINGS and MASK not in value and value.isprintable():
            return self._setting(name, value)
        return printable(f"# here, have {name} as the other machine has it: {value or 'not set'}")

    def fix_for_a_setting(self, name: str, old: str) -> str | None:
        if name not in ("namespace", "cache_dir", *_LOCALE, *_KEYED_VARIABLES):
            return None
        return printable(f"# give {name} one value in every build; it was {old}")

    def fix_for_size(self, used_bytes: int) -> str:
        if self._value("max_files") not in ("", "0"):
            return self._setting("max_files", "0")
        if used_bytes > 0.8 * (self.limit_bytes or float("inf")):
            return self._setting("max_size", ccache_settings.size_for(used_bytes))
        return (
            "# the recorded builds fit, so find what else empties or fills the cache: a job that "
            "clears it, a CI cache that is not restored, or other builds"
        )

    def _specs_out_of_reach(self) -> Reason | None:
        """The compiler also looks for such a file in its own directories, and ccache may not."""
        words = self._call.words
        for before, word in pairwise(words):
            flag, _, name = (before, "", word) if before in _SPECS else word.partition("=")
            if flag in _SPECS and name and not os.path.exists(os.path.join(self._call.cwd, name)):
                places = [each for each in words if each.startswith("-B")]
                shown = masked_value(flag, name)
                asking = shlex.join(
                    [words[1], *map(masked_text, places), f"-print-file-name={shown}"]
                )
                fix = printable(f"# give {flag} the file's full path, which this prints: {asking}")
                detail = f"ccache cannot find the file of {flag}={shown}"
                return Reason("uncacheable", detail, True, fix, detail)
        return None

    def _note(self, *starts: str) -> str:
        return next((each for each in self._call.notes if each.startswith(starts)), "")

    def _is_read_only(self) -> bool:
        return "true" in (self._value("read_only"), self._value("read_only_direct"))

    def _lacks_pch_sloppiness(self) -> bool:
        return any(each not in self._value("sloppiness") for each in PCH_SLOPPINESS)

    def _value(self, key: str) -> str:
        found = self._call.settings.get(key)
        return found[1] if found else _DEFAULTS.get(key, "")

    def _setting(self, key: str, value: str) -> str:
        call = self._call
        settings = {name: (each[0], each[1]) for name, each in call.settings.items()}
        return ccache_settings.line_for(key, value, settings, call.variables, call.cwd)
