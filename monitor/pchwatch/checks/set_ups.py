"""What the compiles share whose commands differ only in their own files: tools and search path."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property

from pchwatch.builds import toolchain
from pchwatch.builds.base import Unit
from pchwatch.builds.units import Units
from pchwatch.caches.base import Usage
from pchwatch.checks.installed import Installed, installed
from pchwatch.checks.search import Search, SearchPath
from pchwatch.compilers import registry as compilers
from pchwatch.model.command import CompileCommand, Modules
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import Snapshot, Stamp, stamp_or_none

_MAY_NAME_MODULES = ("@", "-fmodule", "-fprebuilt-module", "/clang:-fmodule")

Hasher = Callable[[str, Stamp], str]


class _Tools:
    """One compiler behind one cache. Each is asked only what is needed, and only once."""

    def __init__(self, root: str, command: CompileCommand, hash_of: Hasher) -> None:
        self.toolchain = toolchain.as_its_cache_runs(root, command)
        self._root, self._command, self._hash_of = root, command, hash_of

    @cached_property
    def installed(self) -> Installed:
        return installed(self._root, self._command, self.toolchain, self._hash_program)

    @cached_property
    def overlooks_modules(self) -> bool:
        return self.toolchain.open_cache(self._root, self._command).overlooks_modules()

    @cached_property
    def is_switched_off(self) -> bool:
        with contextlib.suppress(PchwatchError, OSError):
            return bool(self.toolchain.open_cache(self._root, self._command).silent_refusal())
        return False

    def _hash_program(self, path: str) -> str:
        """A compiler is large and seldom changes, so the ledger knows its hash."""
        found = stamp_or_none(path)
        return self._hash_of(path, found) if found and os.access(path, os.R_OK) else ""


class SetUp:
    def __init__(
        self, units: Units, unit: Unit, command: CompileCommand, tools: _Tools, search: Search
    ) -> None:
        """`unit` is any one of those that share it, and `command` is its own."""
        tree = units.tree
        self.units, self.command, self.tools = units, command, tools.toolchain
        self.source = unit.source
        self.compiler = compilers.by_command(command, self.tools.compiler)
        self.pchs = tuple(tree.steps)  # that they may use
        if self.pchs and tree.lists_users:
            needed = set(map(tree.node, unit.step().declared))
            self.pchs = tuple(p for p, e in tree.steps.items() if {p, e.side_output} & needed)
        self.lists_system_headers = self.compiler.syntax.listing(command) != "user"
        self.may_have_modules = any(e.startswith(_MAY_NAME_MODULES) for e in command.arguments)
        self._tools, self._search = tools, search

    @property
    def installed(self) -> Installed:
        return self._tools.installed

    @property
    def uses_a_cache(self) -> bool:
        return self.tools.cache is not None and not self._tools.is_switched_off

    @cached_property
    def path(self) -> SearchPath:
        return self._search.path_of(self.command, self.compiler.syntax, self.installed.directories)

    @property
    def overlooks_modules(self) -> bool:
        """Whether the cache serves an importer again after its module has changed."""
        is_searched_for = self.tools.cache and searches_for_modules(self.command)
        return bool(is_searched_for) or self._tools.overlooks_modules

    @cached_property
    def overlooks_a_pch(self) -> bool:
        return bool(self.overlooked_pchs(self.command))

    def overlooked_pchs(self, command: CompileCommand) -> list[str]:
        """Those that the cache leaves out of this command's key."""
        cache = self.tools.open_cache(self.units.tree.root, command)
        flags = self.compiler.flags_to_list_pch
        return [pch for pch in self.pchs if cache.key_omits(Usage(pch, lambda: [command], flags))]

    def modules_of(self, unit: Unit) -> Modules:
        if unit.output.endswith(".pcm") or self.may_have_modules:
            with contextlib.suppress(PchwatchError, OSError):  # its proof says why
                command = self.units.command(unit, is_rough=True)
                return self.compiler.syntax.modules(command) if command else Modules()
        return Modules()


class SetUps:
    """Those of one tree."""

    def __init__(self, units: Units, hash_of: Hasher) -> None:
        self.units = units
        self._hash_of = hash_of
        self._search = Search(Snapshot())
        self._known: dict[Hashable, SetUp | None] = {}
        self._tools: dict[Hashable, _Tools] = {}

    def __iter__(self) -> Iterator[SetUp]:
        return filter(None, self._known.values())

    def of(self, unit: Unit) -> SetUp | None:
        """None if its command cannot be read."""
        made = self.units.made(unit.output)
        key = (unit.likeness, made and id(made.origin))
        if key not in self._known:
            command = self.units.command(unit, is_rough=True)
            self._known[key] = command and SetUp(
                self.units, unit, command, self._tools_of(command), self._search
            )
        return self._known[key]

    def _tools_of(self, command: CompileCommand) -> _Tools:
        probe = compilers.by_command(command).syntax.toolchain_probe(command)
        if (key := (toolchain.launch_of(command), *probe)) not in self._tools:
            self._tools[key] = _Tools(self.units.tree.root, command, self._hash_of)
        return self._tools[key]


def searches_for_modules(command: CompileCommand) -> bool:
    """No cache hashes a module that is found in this way."""
    return any(each.startswith("-fprebuilt-module-path") for each in command.flat_arguments)
