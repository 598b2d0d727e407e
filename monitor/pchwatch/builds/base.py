"""What every build system answers."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pchwatch.builds.shell import parse
from pchwatch.compilers import registry as compilers
from pchwatch.formats import depfile
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Origin
from pchwatch.util.files import (
    Canonical,
    Snapshot,
    Stamp,
    is_within,
    read_if_present,
    stamp_or_none,
)
from pchwatch.util.text import has_flag, printable

if TYPE_CHECKING:
    from pchwatch.builds.graph import Graph
PCH_SUFFIXES = (".pch", ".gch")
OBJECT_SUFFIXES = (".o", ".obj")
UNIT_SUFFIXES = (*OBJECT_SUFFIXES, ".pcm")


class Step(NamedTuple):
    """How a build makes one output."""

    output: str  # absolute
    target: str  # as the build names it
    manifest: str  # the file to hand to the build tool
    command: str | None  # a shell command, run in the tree's root
    declared: Sequence[str] = ()  # absolute inputs that the manifest itself lists
    depfile: str | None = None
    side_output: str | None = None  # the absolute target, where the PCH is only made beside it
    consumed_depfile: str | None = None  # one that the build tool reads once, and deletes


class Unit(NamedTuple):
    """One compile of an object or a module, as far as it is quick to learn."""

    output: str  # absolute
    target: str  # as the build names it
    source: str  # absolute
    likeness: Hashable  # equal for units whose commands differ in their own files' names alone
    step: Callable[[], Step]


class BuildPlan(NamedTuple):
    """What the next build will do about an output."""

    tracked: Sequence[str] | None  # absolute inputs that it watches; None: that cannot be told
    rebuild: str | None = None
    read: Sequence[str] = ()  # absolute files that the compiler said it read


class Tree:
    """A build tree as its manifests stood when they were read. Reading runs no program.

    A build system fills in `steps`. The defaults suit one of which no more is known.
    """

    has_build = True
    lists_users = False  # a generator wrote it, so it knows each command and each user of a PCH

    def __init__(self, root: str, pchs: Sequence[str] = ()) -> None:
        """`pchs` are those found on disk, for a build system whose manifests do not list them."""
        self.root = root
        self.steps: dict[str, Step] = {}  # by output
        self.manifests: dict[str, Stamp | None] = {}  # a change to one outdates this object
        self._canonical = Canonical()

    def command(
        self, step: Step, origin: Origin | None = None, may_run: bool = False
    ) -> CompileCommand | None:
        """The compiler call that the manifests give. Only `may_run` lets the project's code run."""
        command = parse(step.command, self.root) if step.command else None
        return command and command._replace(is_observed=self.lists_users)

    def plans(self, steps: Sequence[Step], files: Snapshot) -> dict[str, BuildPlan]:
        """Each existing output's plan. It runs no program and writes nothing."""
        return {step.output: BuildPlan(None, None, self.read_depfile(step)) for step in steps}

    def units(self) -> list[Unit]:
        """The objects and modules that the manifests list, and that are built."""
        return []

    def guessed_commands(self) -> list[str]:
        """Shell commands that may have made its objects, where the manifests list none."""
        return []

    def listed(self, units: Sequence[Unit]) -> Iterator[tuple[Unit, list[str]]]:
        """Each unit with the files that its compiler said it read, as that spelled them."""
        return ((unit, first_rule_of(unit.step().depfile)) for unit in units)

    def signs_of_builds(self) -> list[str]:
        """Paths of which one changes with each build that makes something."""
        return []

    def build_command(self, step: Step, origin: Origin | None = None) -> list[str] | None:
        """Has the build's own tool make the output, for a step whose command cannot be seen."""
        return None

    def note_built(self, step: Step, read: Sequence[str]) -> None:
        """Tell the build tool's records of an output that was made without it, from these files."""

    def graph(self) -> "Graph":
        """Reads every manifest whole, which only the doctor can afford."""
        from pchwatch.builds.graph import Graph

        return Graph()

    def adding_edges(self, step: Step, names: str) -> str:
        """The lines of a fix that make the step wait for these files."""
        return f"# make {printable(step.target)} depend on: {names}"

    def consumers(self, graph: "Graph", pch: str) -> list[CompileCommand]:
        """One for each set of flags."""
        commands = (parse(text, self.root) for text in graph.user_commands(pch))
        return [each for each in commands if each and not {"-c", "/c"}.isdisjoint(each.arguments)]

    def read_depfile(self, step: Step) -> list[str]:
        data = read_if_present(step.depfile) if step.depfile else None
        name = os.path.basename(step.side_output or step.output)
        rules = depfile.parse(data or b"")
        return self.absolute(next((rules[t] for t in rules if os.path.basename(t) == name), []))

    def pch_made_beside(self, text: str | None) -> str | None:
        """The PCH that a command makes as a side effect of compiling an object."""
        if not text or not has_flag(os.fsencode(text), compilers.SIDE_EFFECT_FLAG):
            return None
        command = parse(text, self.root)
        made = compilers.by_command(command).syntax.outputs(command) if command else {}
        return self.node(made["pch"]) if made.keys() == {"pch", "object"} else None

    def is_first_build(self, step: Step) -> bool:
        """Whether the build's records show that this PCH replaced no earlier one."""
        return False

    def records(self, step: Step) -> list[str]:
        """Files in which the build tool notes what it did."""
        return [step.depfile] if step.depfile else []

    def is_generated(self, path: str) -> bool:
        return is_within(path, self.root) and (self._out_of_source or path.endswith(".inc"))

    def absolute(self, paths: Iterable[str]) -> list[str]:
        prefix = self.root.rstrip("/") + "/"
        return [path if path[:1] == "/" else prefix + path for path in paths]

    def node(self, name: str) -> str:
        """A name from a manifest as a canonical path."""
        return self._canonical(self.root, name)

    def note_manifest(self, name: str) -> str:
        """Stamp a manifest before it is read, and return its path."""
        path = os.path.join(self.root, name)
        self.manifests.setdefault(path, stamp_or_none(path))
        return path

    @cached_property
    def _out_of_source(self) -> bool:
        from pchwatch.builds import generators

        return generators.is_out_of_source(self.root)


def first_rule_of(path: str | None) -> list[str]:
    """The inputs in a depfile, if there is one."""
    return next(iter(depfile.parse((path and read_if_present(path)) or b"").values()), [])


def is_pch_name(path: str) -> bool:
    """GCC also takes every file in a directory named `header.h.gch` for a PCH."""
    if path.endswith(PCH_SUFFIXES):
        return True
    return os.path.dirname(path).endswith(".gch") and not path.endswith((".d", ".tmp"))


def outdated(
    built_ns: int, required: Iterable[str], optional: Iterable[str], files: Snapshot
) -> str | None:
    """Why ninja or make would build again. An optional input may be a phony target."""
    for paths, must_exist in ((required, True), (optional, False)):
        for path in paths:
            found = files[path]
            if found is None:
                if must_exist:
                    return f"{path} is gone"
            elif found.mtime_ns > built_ns:
                return f"{path} is newer"
    return None
