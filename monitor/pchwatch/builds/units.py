"""Every object and module of a tree, and its command: as recorded, or else as planned."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial

from pchwatch.builds import automake, compdb
from pchwatch.builds.base import BuildPlan, Step, Tree, Unit, first_rule_of
from pchwatch.builds.graph import Graph, likeness_of
from pchwatch.builds.recorded import as_recorded, command_of, output_of
from pchwatch.builds.shell import parse
from pchwatch.compilers import registry as compilers
from pchwatch.formats import depfile
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Compile, Made, Origin
from pchwatch.util.errors import FormatError
from pchwatch.util.files import Canonical, Snapshot, read_if_present, stamp_or_none

_MOST_OVERLAPPING = 32  # steps and repairs

# The compiles of the build that began then, each under the key that a function gives it.
Logged = Callable[[float, Callable[[Compile], str | None]], Mapping[str, Compile]]


class Units:
    """Those that are built."""

    def __init__(
        self, tree: Tree, steps: Sequence[Made], logged: Logged, files: Snapshot, may_guess: bool
    ) -> None:
        """`may_guess`: list what has no record too, though a guessed command can accuse nothing."""
        self.tree = tree
        self._logged = cache(lambda build: logged(build, partial(_made_by, Canonical())))
        self._files = files
        self._steps = sorted(steps, key=lambda each: each.first_ns)
        self._starts = [each.first_ns for each in self._steps]
        beside_a_pch = {step.side_output for step in tree.steps.values()}
        self._planned = {unit.output: unit for unit in tree.units() if files[unit.output]}
        found = dict(self._planned)
        for output in sorted({path for each in steps for path in each.results} - found.keys()):
            if call := self.call(output):
                found[output] = self._recorded(output, call)
        for unit in self._guessed() if may_guess and not tree.lists_users else ():
            if not automake.is_libtool_object(unit.output):
                found.setdefault(unit.output, unit)
        self.all = [unit for unit in found.values() if unit.output not in beside_a_pch]

    def made(self, output: str) -> Made | None:
        if (built := self._files[output]) is None:
            return None
        at = bisect_right(self._starts, built.mtime_ns)
        earlier = reversed(self._steps[max(0, at - _MOST_OVERLAPPING) : at])
        return next((each for each in earlier if built.mtime_ns <= each.last_ns), None)

    @property
    def last_step_ns(self) -> int:
        """When the last recorded step began."""
        return max((e.first_ns for e in self._steps if not e.is_a_repair), default=0)

    def is_planned(self, unit: Unit) -> bool:
        return unit.output in self._planned

    def has_lost_its_depfile(self, unit: Unit) -> bool:
        """Whether the command names its output by an absolute path, and the depfile does not."""
        call, path = self.call(unit.output), unit.step().depfile
        if call is None or path is None or any(e.startswith(("-MT", "-MQ")) for e in call.words):
            return False
        name = os.path.basename(unit.output)
        spelled = [each.removeprefix("-o") for each in call.words if each.endswith(f"/{name}")]
        targets = depfile.parse(read_if_present(path) or b"")
        return any(map(os.path.isabs, spelled)) and not os.path.isabs(next(iter(targets), "/"))

    def is_written_by_the_build(self, path: str) -> bool:
        """It last changed during a recorded step, or a manifest has a rule for it."""
        found = stamp_or_none(path)
        if found and any(e.first_ns <= found.ctime_ns <= e.last_ns for e in self._steps):
            return True
        return self._graph.makes(path)

    @cached_property
    def _graph(self) -> Graph:
        return self.tree.graph()

    def origin(self, unit: Unit, with_compile: bool = True) -> Origin | None:
        made = self.made(unit.output)
        return made and made.origin._replace(
            compile=self.call(unit.output) if with_compile else None
        )

    def command(self, unit: Unit, is_rough: bool = False) -> CompileCommand | None:
        """`is_rough` spares reading the logged compiles, where a manifest has the command."""
        origin = self.origin(unit, not is_rough or unit.output not in self._planned)
        tree = self.tree if unit.output in self._planned else Tree(self.tree.root)
        command = command_of(tree, unit.step(), origin)
        if command and command.inherited and automake.libtool_object_of(unit.output):
            command = command._replace(inherited=automake.as_libtool_passes(command.inherited))
        # Where an old log has split a word, and that was joined wrongly, the compile fails.
        is_logged = bool(origin and origin.compile)
        return command and command._replace(is_observed=command.is_observed or is_logged)

    def listed(self, units: Sequence[Unit]) -> Iterator[tuple[Unit, list[str]]]:
        yield from self.tree.listed([each for each in units if each.output in self._planned])
        for unit in (each for each in units if each.output not in self._planned):
            yield unit, first_rule_of(unit.step().depfile)

    def plans(self, units: Sequence[Unit], files: Snapshot) -> dict[str, BuildPlan]:
        """Of a unit that no manifest lists, it is not known what makes the build redo it."""
        planned = [unit.step() for unit in units if unit.output in self._planned]
        return {unit.output: BuildPlan(None) for unit in units} | self.tree.plans(planned, files)

    def note_built(self, unit: Unit, read: Sequence[str]) -> None:
        if unit.output in self._planned:
            self.tree.note_built(unit.step(), read)

    def call(self, output: str) -> Compile | None:
        """The logged compile that made this very file."""
        made = self.made(output)
        return self._logged(made.build).get(output) if made and output in made.results else None

    def depfile_of(self, named: str | None, output: str) -> str | None:
        """Where the one that its command names is now."""
        return automake.kept_depfile(named, output)

    def _recorded(self, output: str, call: Compile) -> Unit:
        def step() -> Step:
            return self._step(output, as_recorded(call, None))

        source = self.tree.node(os.path.join(call.cwd, call.source or _source_of(step().command)))
        likeness = (call.cwd, likeness_of(" ".join(call.words)))
        return Unit(output, output, source, likeness, cache(step))

    def _guessed(self) -> Iterator[Unit]:
        try:
            listed = compdb.all_commands(self.tree.root)
        except FormatError:
            listed = []
        for text in (*self.tree.guessed_commands(), *listed):
            if command := parse(text, self.tree.root):
                syntax = compilers.by_command(command).syntax
                made, sources = syntax.outputs(command), syntax.sources(command.flat_arguments)
                output = "pch" not in made and self.tree.node(next(iter(made.values()), ""))
                if made and output and sources and self._files[output]:
                    source = self.tree.node(os.path.join(command.cwd, sources[-1]))
                    step = partial(self._step, output, command)
                    yield Unit(output, output, source, likeness_of(text), step)

    def _step(self, output: str, command: CompileCommand | None) -> Step:
        named = command and compilers.by_command(command).syntax.depfile(command)
        return Step(
            output, output, "", command and command.text, (), self.depfile_of(named, output)
        )


def _made_by(canonical: Canonical, call: Compile) -> str | None:
    output = output_of(call) if call.result != "failed" else None
    return output and canonical(call.cwd, output)


def _source_of(text: str | None) -> str:
    """A cache logs none for a compile that it cannot cache."""
    command = parse(text or "", "/")
    sources = (
        compilers.by_command(command).syntax.sources(command.flat_arguments) if command else []
    )
    return sources[-1] if sources else ""
