"""Ninja trees, from CMake (Multi-Config too), Meson or by hand. Ninja is never run to look."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

from pchwatch.builds.base import BuildPlan, Graph, Step, Tree, is_pch_name, outdated
from pchwatch.compilers.registry import SIDE_EFFECT_FLAG
from pchwatch.formats import ninja_deps, ninja_log, ninja_manifest
from pchwatch.formats.ninja_manifest import Edge, Manifest
from pchwatch.util.files import Snapshot, Stamp, read_if_present
from pchwatch.util.text import printable

if TYPE_CHECKING:
    from pchwatch.model.record import Origin
_ASK_SECONDS = 10


class NinjaTree(Tree):
    lists_users = keeps_records = True

    def __init__(self, root: str, pchs: Sequence[str] = ()) -> None:
        super().__init__(root)
        self._edges: dict[str, Edge] = {}
        self._records_directory = root
        for name in self.manifest_names():
            manifest = self.read_manifest(name)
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

    def read_manifest(self, name: str, every_edge: bool = False) -> Manifest:
        def open_file(name: str) -> BinaryIO:
            return open(self.note_manifest(name), "rb", buffering=0)

        return ninja_manifest.read(name, open_file, every_edge, SIDE_EFFECT_FLAG)

    def _add(self, step: Step, edge: Edge) -> None:
        if step.output not in self.steps:
            declared = self.absolute(edge.inputs + edge.implicit_inputs)
            listing = None if edge.value("deps") else edge.value("depfile", for_shell=False)
            listing = os.path.join(self.root, listing) if listing else None
            self.steps[step.output] = step._replace(declared=declared, depfile=listing)
            self._edges[step.output] = edge

    def records(self, step: Step) -> list[str]:
        return [*self._logs(), *super().records(step)]

    def is_first_build(self, step: Step) -> bool:
        log = read_if_present(self._logs()[0]) or b""
        return ninja_log.is_only_entry(log, step.target, os.stat(step.output).st_mtime_ns)

    def _logs(self) -> list[str]:
        return [os.path.join(self._records_directory, f".ninja_{kind}") for kind in ("log", "deps")]

    def plans(self, steps: Sequence[Step], files: Snapshot) -> dict[str, BuildPlan]:
        log_path, deps_path = self._logs()
        log = read_if_present(log_path) or b""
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
            from pchwatch.formats import depfile

            read = self.absolute(next(iter(depfile.parse(data).values()), []))
        tracked = [*step.declared, *read]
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
        return BuildPlan(tracked, outdated(built_ns, read, step.declared, files), read)

    def graph(self) -> Graph:
        graph = Graph({}, set(), {})
        for name in self.manifest_names():
            for edge in self.read_manifest(name, every_edge=True).edges:
                inputs = list(map(self.node, edge.inputs + edge.implicit_inputs + edge.order_only))
                outputs = list(map(self.node, edge.outputs + edge.implicit_outputs))
                for output in outputs:
                    graph.needs.setdefault(output, []).extend(inputs + outputs)
                if edge.rule != "phony":
                    graph.made.update(outputs)
                    for pch in self.steps.keys() & inputs:
                        graph.consumers.setdefault(pch, []).append(command_of(edge))
        return graph

    def adding_edges(self, step: Step, names: str) -> str:
        target = printable(step.target)
        return f"# in {step.manifest}, add to the edge that builds {target}:\n#   | {names}"

    def build_command(self, step: Step, origin: "Origin | None" = None) -> list[str] | None:
        """Only a ninja that keeps this tree's log will do."""
        from pchwatch.builds.generators import configured_tool
        from pchwatch.builds.toolchain import programs_named
        from pchwatch.system.process import run_for_tree, time_limit

        wanted = ninja_log.version(read_if_present(self._logs()[0]) or b"")
        variables = (origin and origin.variables) or {}
        search = os.pathsep.join(filter(None, [variables.get("PATH"), os.getenv("PATH")]))
        names = [origin and origin.tool, configured_tool(self.root), "ninja", "ninja-build"]
        for name in filter(None, names):
            for program in programs_named(name, self.root, search):
                limit = time_limit(_ASK_SECONDS)
                version = run_for_tree(self.root, [program, "--version"], "/", {}, limit).stdout
                if version[:2] == "1." and wanted in (0, ninja_log.version_written_by(version)):
                    return [program, "-f", step.manifest, "--", step.target]
        return None


def command_of(edge: Edge) -> str:
    """With its response file spelled out, since ninja deletes that after each run."""
    command = edge.value("command")
    if response_file := edge.value("rspfile"):
        return command.replace(f"@{response_file}", edge.value("rspfile_content"))
    return command
