"""One compile as receipts see it, whatever it makes, and the project that its receipts go to."""

import heapq
import os
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.base import Tree
from pchwatch.builds.units import Units
from pchwatch.checks.observation import Observation
from pchwatch.checks.signs import SetUp, Signs, launch_of
from pchwatch.compilers import registry as compilers
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Compile
from pchwatch.receipts.disk import DIGITS, Disk
from pchwatch.receipts.project import Project
from pchwatch.receipts.recipes import Described, Recipes
from pchwatch.receipts.stores import Stores
from pchwatch.util.files import canonical, hash_words

_NAMES_OF_A_PROJECT = 2


class Subject(NamedTuple):
    """One compile, of any kind of artefact."""

    outputs: Sequence[str]
    source: str
    project: Project | None
    described: Callable[[], Described | None]  # it asks the compiler, so only where it is needed
    call: Compile | None
    modules: Sequence[str] = ()
    is_pch: bool = False


class Subjects:
    def __init__(self, tree: Tree, disk: Disk, may_share: bool) -> None:
        self.projects: dict[Hashable, Project] = {}
        self._tree, self._disk, self._may_share = tree, disk, may_share
        self._recipes = Recipes(tree.root, disk)
        self._described: dict[Hashable, Described | None] = {}
        self._stores: dict[Hashable, tuple[str, Stores] | None] = {}
        self._by_set_up: dict[int, Project | None] = {}
        self._sources: list[str] | None = None

    def of_pch(self, pch: Observation) -> Subject | None:
        if (command := pch.command) is None:
            return None
        sources = compilers.by_command(command).syntax.sources(command.flat_arguments)
        if len(sources) != 1:
            return None
        names = [self._name_of(min(self._tree.steps, default=pch.path), command)]
        return Subject(
            [pch.path],
            canonical(os.path.join(command.cwd, sources[0])),
            self._project(command, names),
            lambda: self.describe(pch.path, lambda: command),
            pch.origin.compile if pch.origin else None,
            is_pch=True,
        )

    def of_unit(self, signs: Signs) -> Subject:
        set_up, unit = signs.set_up, signs.unit
        assert set_up
        call = set_up.units.call(unit.output)

        def described() -> Described | None:
            made = set_up.units.made(unit.output)
            words = call and set_up.compiler.syntax.without_own_files(call.words, unit.source)
            key = (
                (id(set_up), made and made.build, call.cwd, words)
                if call and words
                else unit.output
            )
            return self.describe(key, lambda: set_up.units.command(unit))

        project = self.project_of_units(set_up)
        return Subject(
            signs.artefacts, unit.source, project, described, call, signs.modules.imported
        )

    def describe(
        self, key: Hashable, command_of: Callable[[], CompileCommand | None]
    ) -> Described | None:
        if key not in self._described:
            command = command_of()
            self._described[key] = command and self._recipes.describe(command)
        return self._described[key]

    def project_of_units(self, set_up: SetUp) -> Project | None:
        if id(set_up) not in self._by_set_up:
            sources = self._first_sources(set_up.units) if set_up.tools.cache else []
            names = [self._name_of(each, set_up.command) for each in sources]
            self._by_set_up[id(set_up)] = self._project(set_up.command, names) if names else None
        return self._by_set_up[id(set_up)]

    def _first_sources(self, units: Units) -> list[str]:
        """A project has no name that every checkout knows, so it goes by one of its sources.

        That with the lowest hash seldom changes as sources are added, and it then comes second.
        """
        if self._sources is None:
            by_hash = {
                hash_words([ascii(self._disk.portable(each.source))]): each.source
                for each in units.all
            }
            self._sources = [by_hash[e] for e in heapq.nsmallest(_NAMES_OF_A_PROJECT, by_hash)]
        return self._sources

    def _name_of(self, path: str, command: CompileCommand) -> str:
        family = compilers.by_command(command).name
        return hash_words([ascii(self._disk.portable(path)), family])[:DIGITS]

    def _project(self, command: CompileCommand, names: Sequence[str]) -> Project | None:
        if (launch := launch_of(command)) not in self._stores:
            carrier = toolchain.identify(command).open_cache(self._tree.root, command).carrier()
            self._stores[launch] = (
                (carrier.directory, Stores(carrier, self._may_share)) if carrier else None
            )
        if (found := self._stores[launch]) is None:
            return None
        if (key := (found[0], names[0])) not in self.projects:
            self.projects[key] = Project(found[1], names, self._disk)
        return self.projects[key]
