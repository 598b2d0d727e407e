"""Describe a command and its toolchain as they are now. The compiler is asked, once for many."""

import os
import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.shell import expanded
from pchwatch.checks.installed import script_files
from pchwatch.checks.scratch import open_sandbox
from pchwatch.compilers import registry as compilers
from pchwatch.compilers.syntax import Sorted
from pchwatch.formats import verbose
from pchwatch.formats.includes import is_probing_flag
from pchwatch.model.command import CompileCommand
from pchwatch.model.receipt import Recipe
from pchwatch.receipts.disk import DIGEST_DIGITS, Disk
from pchwatch.system import libraries
from pchwatch.system.paths import is_system
from pchwatch.system.process import time_limit
from pchwatch.util.errors import CannotRun, PchwatchError
from pchwatch.util.files import hash_words

_ANSWER_SECONDS = 30
_IMPLIED = "stdc-predef.h"  # GCC includes it with no flag
_OF_THE_TERMINAL = r"-f(?:no-)?(?:color-diagnostics|diagnostics-.*|message-length=.*)"


class Described(NamedTuple):
    """A recipe, with its paths as they are on this machine."""

    recipe: Recipe
    command: CompileCommand  # of any one of the compiles that differ only in their own files
    programs: tuple[str, ...]
    files: tuple[str, ...]
    directories: tuple[str, ...]
    forced: tuple[str, ...]  # headers that its flags include, as they spell them

    @property
    def probes_unseen(self) -> bool:
        """Whether a macro among its flags may make it look for a header that no table lists."""
        return any(map(is_probing_flag, self.command.flat_arguments))

    @property
    def epoch(self) -> str:
        """A digest of what the compiler takes for the present time."""
        return _digest([self.command.variables.get("SOURCE_DATE_EPOCH") or ""])


class _Asked(NamedTuple):
    compiler: str
    words: list[str]  # of the commands that it runs
    programs: list[str]
    directories: list[str]  # in the order of its search
    absent: list[str]
    is_placed: bool  # it names a relative path, or a script had a say


class Recipes:
    def __init__(self, root: str, disk: Disk) -> None:
        self._root, self._disk = root, disk
        self._asked: dict[Hashable, _Asked | None] = {}
        self._rests_on: set[str] = set()  # the paths on which those answers do

    def forget(self, changed: Iterable[str]) -> bool:
        """The compilers' answers, if these paths bear on them. Says whether they did."""
        if self._rests_on.isdisjoint(changed):
            return False
        self._asked, self._rests_on = {}, set()
        return True

    def describe(self, command: CompileCommand) -> Described | None:
        """None if there is a gap: something bears on the compile that no receipt could hold."""
        try:
            command = expanded(command, self._root)
            flags = compilers.by_command(command).syntax.sorted_options(command)
        except (PchwatchError, OSError):
            return None
        if flags.gaps or not command.is_observed or not (asked := self._ask(command, flags)):
            return None
        portable, of_flag = self._disk.portable, self._disk.portable_flag
        directories = tuple(dict.fromkeys([*flags.directories, *asked.directories, *asked.absent]))
        is_native = any(word.endswith("=native") for word in asked.words + flags.for_the_probe)
        words = asked.words
        of_processor = _words_of_the_processor(words) if is_native else set()
        macros = (
            " ".join(each) if each[0].startswith("-D") else of_flag(" ".join(each))
            for each in flags.preprocessing
        )
        recipe = Recipe(
            _digest(map(of_flag, (command.cwd, *map(" ".join, flags.compiling)))),
            _digest((*macros, *map(portable, asked.directories))),
            portable(asked.compiler),
            _digest(of_flag(word) for at, word in enumerate(words) if at not in of_processor),
            _digest(words[at] for at in sorted(of_processor)) if is_native else "",
            tuple(map(portable, asked.programs)),
            tuple(map(portable, flags.files)),
            tuple(map(portable, directories)),
        )
        programs, files = tuple(asked.programs), tuple(flags.files)
        return Described(recipe, command, programs, files, directories, (*flags.forced, _IMPLIED))

    def _ask(self, command: CompileCommand, flags: Sorted) -> _Asked | None:
        """One answer serves all directories, unless it may hold only where it was asked."""
        variables = tuple(sorted(command.variables.items(), key=str))
        key = (toolchain.launch_of(command), variables, tuple(flags.for_the_probe))
        if (shared := self._asked.get(key)) and not flags.files:
            return shared
        if (key, command.cwd) not in self._asked:
            try:
                asked = self._asked[key, command.cwd] = self._run_probe(command, flags)
                if not asked.is_placed and not flags.files:
                    self._asked[key] = asked
            except (PchwatchError, OSError):
                self._asked[key, command.cwd] = None
        return self._asked[key, command.cwd]

    def _run_probe(self, command: CompileCommand, flags: Sorted) -> _Asked:
        """Through the cache's prefix, which may add flags or run it on another processor."""
        tools = toolchain.as_its_cache_runs(self._root, command)
        with open_sandbox(self._root, command, is_proof=True, tools=tools) as sandbox:
            sandbox.supervisor = time_limit(_ANSWER_SECONDS)
            probe = [*flags.for_the_probe, "-o", f"{sandbox.scratch}/probe.o"]
            done = sandbox.must_run(probe, libraries.variables_to_log(sandbox.scratch))
            loaded = libraries.logged_in(sandbox.scratch)
            scratch, compiler = os.path.basename(sandbox.scratch), sandbox.compiler
        if (invoked := verbose.invoked_in(done.stderr)) is None or not invoked.commands:
            raise CannotRun("the compiler does not say what it runs")
        search = command.variables.get("PATH") or os.environ.get("PATH", os.defpath)
        names = [compiler, *tools.prefix, *(each[0] for each in invoked.commands)]
        programs = [p for e in names for p in toolchain.programs_named(e, command.cwd, search)[:1]]
        for program in filter(toolchain.is_script, list(programs)):
            script = script_files(program, command)
            if script.unknown_variables:
                raise CannotRun("a script may do anything with variables that are not on record")
            programs += script.files
        words = [
            word.replace(command.cwd, "") if "-compilation-dir" in word else word
            for each in invoked.commands
            for word in each
            if scratch not in word and not re.fullmatch(_OF_THE_TERMINAL, word)
        ]
        named = (os.path.join(command.cwd, e.rpartition("=")[2]) for e in (*invoked.files, *words))
        programs += filter(os.path.isfile, named)
        listed, absent = (
            [os.path.join(command.cwd, each) for each in part]
            for part in (invoked.directories, invoked.absent)
        )
        programs += filter(os.path.isfile, listed)  # a header map
        # A packaged compiler's version covers its libraries, and the system's are not its own.
        programs += (os.path.join(command.cwd, each) for each in loaded if not is_system(each))
        words = [verbose.version_in(done.stderr), *words]
        is_relative = not all(
            map(os.path.isabs, (*invoked.directories, *invoked.absent, *invoked.files))
        )
        rivals = (
            f"{e}/{os.path.basename(name)}" for e in search.split(os.pathsep) for name in names
        )
        for path in (*programs, *flags.files, *filter(os.path.isabs, rivals)):
            self._disk.stamp(path)  # so that the disk tells of a change
            self._rests_on.add(path)
        is_placed = is_relative or any(map(toolchain.is_script, programs))
        return _Asked(compiler, words, list(dict.fromkeys(programs)), listed, absent, is_placed)


def _words_of_the_processor(words: list[str]) -> set[int]:
    """The places of the flags into which a driver turns "native", and of their values."""
    takes_a_value = ("--param", "-target-cpu", "-tune-cpu", "-target-feature")
    flags = {at for at, word in enumerate(words) if word.startswith(("-m", *takes_a_value))}
    return flags | {at + 1 for at, word in enumerate(words[:-1]) if word in takes_a_value}


def _digest(words: Iterable[str]) -> str:
    return hash_words(map(ascii, words))[:DIGEST_DIGITS]
