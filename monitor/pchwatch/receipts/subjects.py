"""One compile as receipts see it, whatever it makes, and the project that its receipts go to."""

import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.base import Tree
from pchwatch.checks.observation import Observation
from pchwatch.checks.set_ups import SetUp
from pchwatch.checks.signs import Signs
from pchwatch.compilers import registry as compilers
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Compile, Origin
from pchwatch.receipts.disk import Disk, News
from pchwatch.receipts.naming import Naming
from pchwatch.receipts.project import Project
from pchwatch.receipts.recipes import Described, Recipes
from pchwatch.receipts.stores import Stores
from pchwatch.util.files import canonical


class Subject(NamedTuple):
    """One compile, of any kind of artefact."""

    outputs: Sequence[str]
    source: str
    project: Project | None
    described: Callable[[], Described | None]  # it asks the compiler, so only where it is needed
    command: Callable[[], CompileCommand | None]  # its own, which that of `described` need not be
    call: Compile | None
    origin: Callable[[], Origin | None]
    modules: Sequence[str] = ()
    is_pch: bool = False


class Subjects:
    def __init__(self, tree: Tree, disk: Disk, may_share: bool) -> None:
        self.projects: dict[Hashable, Project] = {}
        self._tree, self._disk, self._may_share = tree, disk, may_share
        self._recipes = Recipes(tree.root, disk)
        self._described: dict[Hashable, Described | None] = {}
        self._stores: dict[Hashable, tuple[str, Stores] | None] = {}
        self._by_set_up: dict[SetUp, Project | None] = {}
        self._naming, self._news = Naming(tree.root), News(disk)

    def of_pch(self, pch: Observation) -> Subject | None:
        if (command := pch.command) is None:
            return None
        sources = compilers.by_command(command).syntax.sources(command.flat_arguments)
        if len(sources) != 1:
            return None
        source = canonical(os.path.join(command.cwd, sources[0]))
        call = pch.origin.compile if pch.origin else None
        # As for an object: where an old log's words were joined wrongly, no receipt matches.
        observed = command._replace(is_observed=True) if call else command
        return Subject(
            [pch.path],
            source,
            self._project(command, source),
            lambda: self.describe(pch.path, lambda: observed),
            lambda: observed,
            call,
            lambda: pch.origin,
            is_pch=True,
        )

    def of_unit(self, signs: Signs) -> Subject:
        set_up, unit = signs.set_up, signs.unit
        assert set_up
        call = set_up.units.call(unit.output)

        def described() -> Described | None:
            made = set_up.units.made(unit.output)
            words = call and set_up.compiler.syntax.without_own_files(call.words, unit.source)
            # A build may write a response file anew for each compile.
            is_shared = words and not any(each.startswith("@") for each in words)
            about = (call.cwd, words) if call and is_shared else (unit.output, call and call.key)
            key = (set_up, made and made.build, about)
            return self.describe(key, command)

        command = partial(set_up.units.command, unit)
        project = self.project_of_units(set_up)
        origin = partial(set_up.units.origin, unit, with_compile=False)
        outputs, imported = signs.artefacts, signs.modules.imported
        return Subject(outputs, unit.source, project, described, command, call, origin, imported)

    def describe(
        self, key: Hashable, command_of: Callable[[], CompileCommand | None]
    ) -> Described | None:
        if key not in self._described:
            command = command_of()
            self._described[key] = command and self._recipes.describe(command)
        return self._described[key]

    def refresh(self) -> bool:
        """After the disk's own. Says whether a compiler may be another now."""
        if news := self._news.take():
            self._described.clear()
        return self._recipes.forget(news)

    def project_of_units(self, set_up: SetUp) -> Project | None:
        if set_up not in self._by_set_up:
            project = self._project(set_up.command, set_up.source) if set_up.tools.cache else None
            self._by_set_up[set_up] = project
        return self._by_set_up[set_up]

    def _project(self, command: CompileCommand, source: str) -> Project | None:
        if (launch := toolchain.launch_of(command)) not in self._stores:
            carrier = toolchain.identify(command).open_cache(self._tree.root, command).carrier()
            self._stores[launch] = (
                (carrier.directory, Stores(carrier, self._may_share)) if carrier else None
            )
        if (found := self._stores[launch]) is None:
            return None
        names = self._naming.names_for(source, compilers.by_command(command).name)
        if (key := (found[0], names[0])) not in self.projects:
            self.projects[key] = Project(found[1], names, self._disk, self._tree)
        return self.projects[key]
