"""What ccache answers when it is asked with the settings that a compile command gives it."""

import os
from functools import cached_property
from itertools import pairwise

from pchwatch.caches.base import (
    Usage,
)
from pchwatch.formats import ccache_log
from pchwatch.formats.ccache_log import Settings
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import CannotRun, PchwatchError
from pchwatch.util.files import canonical

OLDEST = (4, 7)  # older ones log other words, and call their settings by other names
SEES_MODULES_AND_EMBED = (4, 14)  # the oldest that is tested to
ASK_SECONDS = 10
HITS = ("direct_cache_hit", "preprocessed_cache_hit")


class Asked:
    def __init__(self, root: str, command: CompileCommand, program: str | None) -> None:
        self.root, self.command, self.program = root, command, program

    @cached_property
    def settings(self) -> Settings:
        """From its files, the compile's environment, and last the command's KEY=VALUE words."""
        given = {key: ("command line", value) for key, value in self.command.cache_settings.items()}
        return (ccache_log.settings_in(self.ask("--show-config")) if self.program else {}) | given

    def value(self, key: str) -> str:
        return value_in(self.settings, key)

    def is_on(self, key: str) -> bool:
        return self.value(key) == "true"

    def sloppiness(self) -> list[str]:
        return self.value("sloppiness").replace(",", " ").split()

    @cached_property
    def version(self) -> tuple[int, ...]:
        return ccache_log.version_of(self.ask("--version")) if self.program else OLDEST

    def why_too_old(self) -> str | None:
        return too_old_message(".".join(map(str, self.version))) if self.version < OLDEST else None

    def counters(self) -> dict[str, int]:
        lines = (line.split("\t") for line in self.ask("--print-stats").splitlines())
        return {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}

    def is_unwritable(self) -> bool:
        """As on a read-only mount, where a compile that tries to store its result fails."""
        try:
            directory = self.value("cache_dir")
        except (PchwatchError, OSError):
            return False
        path = os.path.join(self.command.cwd, directory)
        return bool(directory) and os.path.isdir(path) and not os.access(path, os.W_OK)

    def holds_pchs(self) -> bool:
        return not self.is_on("disable") and "pch_defines" in self.sloppiness()

    def overlooks_modules(self) -> bool:
        try:
            return self.version < SEES_MODULES_AND_EMBED
        except PchwatchError:
            return True

    def ask(self, *question: str, variables: Variables | None = None) -> str:
        given = self.command.variables | {"CCACHE_LOGFILE": ""}
        if directory := self.command.cache_settings.get("cache_dir"):
            given["CCACHE_DIR"] = directory
        cwd = self.command.cwd if os.path.isdir(self.command.cwd) else "/"
        asking = [self.program or "ccache", *question]
        given |= variables or {}
        done = run_for_tree(self.root, asking, cwd, given, time_limit(ASK_SECONDS))
        if done.status:
            raise CannotRun(f"{' '.join(asking[:2])} failed: {done.complaint}")
        return done.stdout


def value_in(settings: Settings, key: str) -> str:
    return settings.get(key, ("", ""))[1]


def too_old_message(version: str) -> str:
    return f"ccache {version} is not supported: pchwatch needs {OLDEST[0]}.{OLDEST[1]} or newer"


def why_no_depend_mode(settings: Settings, usage: Usage) -> str | None:
    """What would keep depend mode from working, or from seeing every input."""
    for key in ("direct_mode", "run_second_cpp"):
        if value_in(settings, key) == "false":
            return f"{key} is off"
    if usage.listing == "all":
        return None
    return f"the compile command has no {' '.join(usage.flags_to_list_inputs)}"


def is_blind_to(pch: str, consumer: CompileCommand) -> bool:
    """In depend mode ccache hashes a .gch only if `-include` names its header by path.

    One that GCC finds on the include path, as under Meson, is then no part of an object's key.
    """
    included = (name for flag, name in pairwise(consumer.flat_arguments) if flag == "-include")
    return not any(canonical(os.path.join(consumer.cwd, f"{name}.gch")) == pch for name in included)
