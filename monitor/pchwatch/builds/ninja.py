"""Ninja trees, from CMake (Multi-Config too), Meson or by hand. Ninja is never run to look."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

from pchwatch.builds.base import UNIT_SUFFIXES, BuildPlan, Step, Tree, Unit, is_pch_name, outdated
from pchwatch.builds.graph import Graph
from pchwatch.compilers.registry import SIDE_EFFECT_FLAG
from pchwatch.formats import depfile, ninja_deps, ninja_log, ninja_manifest
from pchwatch.formats.ninja_manifest import Edge, Outline
from pchwatch.util.files import Snapshot, Stamp, read_if_present
from pchwatch.util.text import printable


class NinjaTree(Tree):
    lists_users = True

    def __init__(self, root: str, pchs: Sequence[str] = ()) -> None:
        super().__init__(root)
        self._edges: dict[str, Edge] = {}
        self._dyndeps: dict[str, dict[str, list[str]]] = {}
        self._records_directory = root
        for name in self.manifest_names():
            manifest = ninja_manifest.read(name, self._open, SIDE_EFFECT_FLAG)
            self._records_directory = os.path.join(root, manifest.scope.variable("builddir"))
            for edge in (each for each in manifest.edges if each.rule != "phony"):
                command = command_of(edge)
                if beside := self.pch_made_beside(command):
                    made = next((n for n in edge.outputs if self.node(n) != beside), None)
                    step = Step(beside, edge.outputs[0], name, command)
                    self._add(step._replace(side_output=made and self.node(made)), edge)
                for target in filter(is_pch_name, edge.outputs):
                    self._add(Step(self.node(target), target, name, command), edge)

    def manifest_names(self) -> list[str]:
        """Under Multi-Config, build.ninja only repeats one of the configurations."""
        if not os.path.exists(os.path.join(self.root, "CMakeFiles", "common.ninja")):
            return ["build.ninja"]
        self.note_manifest("build.ninja")
        return sorted(filter(re.compile(r"build-.+\.ninja").fullmatch, os.listdir(self.root)))

    def _open(self, name: str) -> BinaryIO:
        return open(self.note_manifest(name), "rb", buffering=0)

    def _add(self, step: Step, edge: Edge) -> None:
        if step.output not in self.steps:
            self.steps[step.output] = self._completed(step, edge)

    def _completed(self, step: Step, edge: Edge) -> Step:
        self._edges[step.output] = edge
        listing = edge.value("depfile", for_shell=False)
        path = self.node(listing) if listing else None
        kept, consumed = (None, path) if edge.value("deps") else (path, None)
        declared = self.absolute(edge.inputs + edge.implicit_inputs)
        return step._replace(declared=declared, depfile=kept, consumed_depfile=consumed)

    def units(self) -> list[Unit]:
        units: dict[str, Unit] = {}

        def step_of(name: str, output: str, target: str, edge: Edge | Outline) -> Step:
            edge = edge if isinstance(edge, Edge) else edge.parsed()
            return self._completed(Step(output, target, name, command_of(edge)), edge)

        def visit(name: str, edge: Outline) -> None:
            made = next((each for each in edge.outputs if each.endswith(UNIT_SUFFIXES)), None)
            is_compile = made and edge.inputs and edge.rule != "phony"
            if made and is_compile and os.access(output := self.node(made), os.F_OK):
                target, source = os.path.normpath(made), self.node(edge.inputs[0])
                # A variable may have another value by the end of the manifest.
                kept = edge.parsed() if b"$" in edge.statement else edge
                step = partial(step_of, name, output, target, kept)
                units.setdefault(output, Unit(output, target, source, edge.kind(), step))

        for name in self.manifest_names():
            ninja_manifest.outline(name, self._open, partial(visit, name))
        return list(units.values())

    def listed(self, units: Sequence[Unit]) -> Iterator[tuple[Unit, list[str]]]:
        left = {unit.target: unit for unit in units}
        with contextlib.suppress(FileNotFoundError), open(self._logs()[1], "rb") as stream:
            for target, record in ninja_deps.each(stream, list(left)):
                yield left.pop(target), record.inputs
        yield from super().listed(list(left.values()))

    def signs_of_builds(self) -> list[str]:
        return self._logs()[:1]

    def records(self, step: Step) -> list[str]:
        return [*self._logs(), *super().records(step)]

    def is_first_build(self, step: Step) -> bool:
        log = read_if_present(self._logs()[0]) or b""
        return ninja_log.is_only_entry(log, step.target, os.stat(step.output).st_mtime_ns)

    def _logs(self) -> list[str]:
        return [os.path.join(self._records_directory, f".ninja_{kind}") for kind in ("log", "deps")]

    def plans(self, steps: Sequence[Step], files: Snapshot) -> dict[str, BuildPlan]:
        log_path, deps_path = self._logs()
        log, self._dyndeps = read_if_present(log_path) or b"", {"": {}}
        try:
            with open(deps_path, "rb") as stream:
                deps = ninja_deps.read(stream, [step.target for step in steps])
        except FileNotFoundError:
            deps = {}
        return {
            step.output: self._plan(step, built, log, deps.get(step.target), files)
            for step in steps
            if (built := files[step.output])
        }

    def _plan(
        self,
        step: Step,
        built: Stamp,
        log: bytes,
        deps: ninja_deps.Dependencies | None,
        files: Snapshot,
    ) -> BuildPlan:
        edge = self._edges[step.output]
        read: list[str] = []
        if step.side_output and self.node(step.target) == step.side_output:
            if not (target := files[step.side_output]):
                return BuildPlan(None, f"{step.side_output} is gone")
            built = target
        if edge.value("deps"):
            if deps is None or built.mtime_ns > deps.mtime_ns:
                return BuildPlan(None, "ninja's record of its inputs is missing or older than it")
            read = self.absolute(deps.inputs)
        elif step.depfile:
            if not (data := read_if_present(step.depfile)):
                return BuildPlan(None, "its depfile is missing")
            read = self.absolute(next(iter(depfile.parse(data).values()), []))
        declared = [*step.declared, *self._found_while_building(edge).get(step.target, ())]
        tracked = [*declared, *read]
        entry = ninja_log.find(log, step.target)
        if entry is None:
            return BuildPlan(tracked, "ninja has no record of building it", read)
        command = edge.value("command")
        if response := edge.value("rspfile_content"):
            command += f";rspfile={response}"
        hasher = ninja_log.command_hasher(log)
        if hasher and hasher(os.fsencode(command)) != entry.command_hash:
            return BuildPlan(tracked, "its command changed", read)
        built_ns = entry.mtime_ns if edge.value("restat") else min(entry.mtime_ns, built.mtime_ns)
        return BuildPlan(tracked, outdated(built_ns, read, declared, files), read)

    def _found_while_building(self, edge: Edge) -> dict[str, list[str]]:
        """More inputs by target, such as modules. A dyndep file has the syntax of a manifest."""
        name = edge.value("dyndep", for_shell=False)
        if name not in self._dyndeps:
            found = self._dyndeps[name] = {}

            def visit(edge: Outline) -> None:
                found[edge.outputs[0]] = self.absolute(edge.inputs)

            data = read_if_present(self.node(name)) or b""
            ninja_manifest.outline(name, lambda _: io.BytesIO(data), visit)
        return self._dyndeps[name]

    def graph(self) -> Graph:
        graph = super().graph()

        def visit(edge: Outline) -> None:
            inputs, outputs = list(map(self.node, edge.inputs)), list(map(self.node, edge.outputs))
            graph.add(outputs[:1], inputs + outputs[1:], edge.rule != "phony")
            graph.add(outputs[1:], outputs[:1], edge.rule != "phony")
            for pch in self.steps.keys() & inputs if edge.rule != "phony" else ():
                graph.add_user(pch, edge.kind(), lambda: partial(command_of, edge.parsed()))

        for name in self.manifest_names():
            ninja_manifest.outline(name, self._open, visit)
        return graph

    def adding_edges(self, step: Step, names: str) -> str:
        target = printable(step.target)
        return f"# in {step.manifest}, add to the edge that builds {target}:\n#   | {names}"

    def note_built(self, step: Step, read: Sequence[str]) -> None:
        """Ninja builds an output again if its record of the inputs is older than the output.

        Running ninja itself for that would write the PCH in its place, under any build that starts.
        """
        if not self._edges[step.output].value("deps"):
            return
        with contextlib.suppress(FileNotFoundError), open(self._logs()[1], "r+b") as stream:
            old = ninja_deps.read(stream, [step.target]).get(step.target)
            # Ninja knows a generated header only by the name that it has for it.
            spelled = {self.node(name): name for name in old.inputs} if old else {}
            names = [spelled.get(self.node(name), os.path.normpath(name)) for name in read]
            built = os.stat(self.node(step.target)).st_mtime_ns
            record = ninja_deps.Dependencies(built, names or list(spelled.values()))
            addition = ninja_deps.addition(stream, step.target, record)
            with open(self._logs()[1], "ab", buffering=0) as appending:
                appending.write(addition)


def command_of(edge: Edge) -> str:
    """With its response file spelled out, since ninja deletes that after each run."""
    command = edge.value("command")
    if response_file := edge.value("rspfile"):
        return command.replace(f"@{response_file}", edge.value("rspfile_content"))
    return command
