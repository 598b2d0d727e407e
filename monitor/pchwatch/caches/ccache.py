"""ccache, asked with the settings that a compile command gives it."""

import os
import re
from collections.abc import Mapping

from pchwatch.builds.shell import CompileCommand
from pchwatch.compilers.gnu_flags import options
from pchwatch.model.state import CacheStats
from pchwatch.system.process import CannotRun, run_for_tree, time_limit
from pchwatch.util.files import canonical

# Depend mode gives the rebuilt PCH a key of its own, which the header's other version cannot take.
OVERWRITE = {"CCACHE_RECACHE": "1", "CCACHE_DEPEND": "1"}
RECACHE = {"CCACHE_RECACHE": "1"}
LOOK_ONLY = {"CCACHE_READONLY": "1"}
LOOK_AT_REMOTE = {"CCACHE_READONLY": "1", "CCACHE_REMOTE_ONLY": "1"}
BYPASS = {"CCACHE_DISABLE": "1"}
PCH_SLOPPINESS = ("pch_defines", "time_macros")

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


def is_named_by(command: CompileCommand) -> bool:
    """Whether the command itself says which cache, so that the build's environment cannot."""
    return any(
        variable in command.environment or key in command.cache_settings
        for variable, key in _LOCATORS.items()
    )


def settings(root: str, command: CompileCommand, program: str) -> dict[str, str]:
    """The effective settings: files, our environment, the command's, then its KEY=VALUE words."""
    printed = _ask(root, command, program, "--show-config")
    return {key: value for _, key, value in _SETTING.findall(printed)} | command.cache_settings


def counters(root: str, command: CompileCommand, program: str) -> dict[str, int]:
    lines = (
        line.split("\t") for line in _ask(root, command, program, "--print-stats").splitlines()
    )
    return {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}


def statistics(configured: Mapping[str, str], counted: Mapping[str, int]) -> CacheStats:
    return CacheStats(
        "ccache",
        configured.get("cache_dir", ""),
        hits=sum(counted.get(name, 0) for name in _HITS),
        misses=counted.get("cache_miss", 0),
        errors=sum(counted.get(name, 0) for name in _ERRORS),
        uncacheable=sum(count for name, count in counted.items() if _UNCACHEABLE.fullmatch(name)),
        evictions=counted.get("cleanups_performed", 0),
        size_bytes=counted.get("cache_size_kibibyte", 0) * 1024,
        limit_bytes=_size(configured.get("max_size", "")) or None,
    )


def why_no_depend_mode(command: CompileCommand, configured: Mapping[str, str]) -> str | None:
    """What would keep depend mode from working even when it is switched on."""
    if configured.get("direct_mode") == "false":
        return "direct_mode is off"
    if configured.get("run_second_cpp") == "false":
        return "run_second_cpp is off"
    arguments = command.flat_arguments()
    if not any(each in ("-MD", "-MMD") or each.startswith("-Wp,-M") for each in arguments):
        return "the compile command has no -MD"
    return None


def is_blind_to(pch: str, consumer: CompileCommand) -> bool:
    """In depend mode ccache hashes a .gch only if `-include` names its header by path.

    One that GCC finds on the include path, as under Meson, is then no part of an object's key.
    """
    included = (each[-1] for each in options(consumer.flat_arguments()) if each[0] == "-include")
    return not any(canonical(os.path.join(consumer.cwd, f"{name}.gch")) == pch for name in included)


def is_safe(
    command: CompileCommand, configured: Mapping[str, str], counted: Mapping[str, int]
) -> bool:
    """Depend mode does not clean a cache, so it counts only if the cache has known nothing else."""
    if configured.get("disable") == "true":
        return True
    used = any(counted.get(name) for name in (*_HITS, "cache_miss"))
    past = ("preprocessed_cache_hit", "preprocessed_cache_miss", "stats_zeroed_timestamp")
    return (
        configured.get("depend_mode") == "true"
        and not why_no_depend_mode(command, configured)
        and not configured.get("remote_storage")
        and used
        and not any(counted.get(name) for name in past)
    )


def logged_events(stats_log: str) -> set[str]:
    """What ccache did for the calls that ran with CCACHE_STATSLOG set to this file."""
    try:
        with open(stats_log, errors="replace") as file:
            return {line.strip() for line in file if not line.startswith("#")}
    except FileNotFoundError:
        return set()


def was_hit(events: set[str]) -> bool:
    return not events.isdisjoint(_HITS)


def _ask(root: str, command: CompileCommand, program: str, question: str) -> str:
    variables = dict(command.environment)
    if directory := command.cache_settings.get("cache_dir"):
        variables["CCACHE_DIR"] = directory
    cwd = command.cwd if os.path.isdir(command.cwd) else "/"
    done = run_for_tree(root, [program, question], cwd, variables, time_limit(_ASK_SECONDS))
    if done.status:
        raise CannotRun(f"{program} {question} failed: {done.complaint}")
    return done.stdout


def _size(text: str) -> int:
    """`5.0G` and `5.0 GB` are decimal, `5.0 GiB` is binary."""
    if not (match := _SIZE.fullmatch(text)):
        return 0
    power = " KMGT".index(match[2].upper() or " ")
    return int(float(match[1]) * int((1024 if match[3] else 1000) ** power))
