"""Makefile trees: CMake's, and hand-written ones. `make -q` is unreliable and not used."""

import os
import re
from collections.abc import Iterator, Sequence

from pchwatch.builds.base import BuildPlan, Graph, Step, Tree, is_pch_name, outdated
from pchwatch.builds.generators import configured_tool
from pchwatch.builds.loose import LooseFiles
from pchwatch.builds.registry import MAKEFILES
from pchwatch.builds.shell import parse
from pchwatch.compilers import registry as compilers
from pchwatch.formats.makefile import Makefile
from pchwatch.model.command import CompileCommand
from pchwatch.util.files import Snapshot, read_if_present
from pchwatch.util.text import printable

_ASK_SECONDS = 30
_PCH_USE = re.compile(rb"\.[gp]ch\b")
_PCH_RULE = re.compile(rb"\.[gp]ch:")


class CMakeMakeTree(Tree):
    def __init__(self, root: str, pchs: Sequence[str] = ()) -> None:
        super().__init__(root)
        # CMake writes it again at the end of every generate step.
        self.note_manifest("CMakeFiles/Makefile.cmake")
        for name, data in self.target_makefiles():
            if _PCH_RULE.search(data):
                for step in self.steps_in(name, data):
                    if is_pch_name(step.target):
                        self.steps[step.output] = step

    def target_makefiles(self) -> Iterator[tuple[str, bytes]]:
        listing = read_if_present(self.note_manifest("CMakeFiles/TargetDirectories.txt")) or b""
        directories = os.fsdecode(listing).splitlines()
        # The list has the paths of where the tree was configured, which a move leaves behind.
        top = min((each.partition("/CMakeFiles/")[0] for each in directories), key=len, default="")
        for directory in directories:
            name = os.path.join(os.path.relpath(directory, top or "/"), "build.make")
            if data := read_if_present(os.path.join(self.root, name)):
                yield name, data

    def steps_in(self, name: str, data: bytes) -> Iterator[Step]:
        """Every rule of one target that runs a command."""
        flags = read_if_present(self.note_manifest(f"{os.path.dirname(name)}/flags.make")) or b""
        makefile = Makefile(flags + b"\n" + data)
        for target, rule in makefile.rules.items():
            lines = [makefile.expand(line) for line in rule.recipe if not line.startswith("@")]
            if not lines:
                continue
            command = None if None in lines else " && ".join(filter(None, lines))
            output = self.node(target)
            declared = self.absolute(rule.prerequisites)
            yield Step(output, target, name, command, declared, f"{output}.d")

    def plans(self, steps: Sequence[Step], files: Snapshot) -> dict[str, BuildPlan]:
        plans = {}
        for step in steps:
            if built := files[step.output]:
                read = self.read_depfile(step)
                tracked = [*step.declared, *read] if read else None
                rebuild = outdated(built.mtime_ns, read, step.declared, files)
                plans[step.output] = BuildPlan(tracked, rebuild, read)
        return plans

    def is_first_build(self, step: Step) -> bool:
        """CMake copies depfiles into compiler_depend.make only as the next build starts."""
        name = f"{self.root}/{os.path.dirname(step.manifest)}/compiler_depend.make"
        gathered = read_if_present(name)
        return gathered is not None and os.fsencode(os.path.basename(step.output)) not in gathered

    def graph(self) -> Graph:
        """CMake runs each target's Makefile in turn, so order comes from the targets' own edges."""
        graph = _graph_of(
            self, Makefile(read_if_present(f"{self.root}/CMakeFiles/Makefile2") or b"")
        )
        graph.made.clear()
        for name, data in self.target_makefiles():
            whole, first = (
                self.node(f"{os.path.dirname(name)}/{goal}") for goal in ("all", "depend")
            )
            own = _graph_of(self, Makefile(data))
            earlier = list(graph.needs.get(whole, ()))
            for output, needs in own.needs.items():
                graph.needs.setdefault(output, []).extend([*needs, *earlier, first])
            graph.needs.setdefault(whole, []).extend(own.made)
            graph.made.update(own.made)
            for step in self.steps_in(name, data) if _PCH_USE.search(data) else ():
                for pch in self.steps.keys() & map(self.node, step.declared):
                    graph.consumers.setdefault(pch, []).append(step.command or "")
        return graph

    def build_command(self, step: Step) -> list[str]:
        return [configured_tool(self.root) or "make", "-f", step.manifest, "--", step.target]


class PlainMakeTree(LooseFiles):
    """A hand-written Makefile. Its PCHs are found on disk, since its rules can be anything."""

    has_build = True

    def __init__(self, root: str, pchs: Sequence[str]) -> None:
        super().__init__(root, pchs)
        makefile = next((n for n in MAKEFILES if os.path.isfile(f"{root}/{n}")), MAKEFILES[-1])
        self._commands: dict[str, CompileCommand | None] = {}
        self._makefile = Makefile(read_if_present(self.note_manifest(makefile)) or b"")
        for pch, step in self.steps.items():
            self.note_manifest(f"{pch}.d")  # its arrival changes the step
            names = (name for name in self._makefile.rules if is_pch_name(name))
            target = next((n for n in names if self.node(n) == pch), None)
            declared = self.absolute(self._makefile.rules[target].prerequisites) if target else []
            target = target or step.target
            self.steps[pch] = step._replace(target=target, manifest=makefile, declared=declared)

    def plans(self, steps: Sequence[Step], files: Snapshot) -> dict[str, BuildPlan]:
        plans = {}
        for step in steps:
            if built := files[step.output]:
                read = self.read_depfile(step)
                tracked: Sequence[str] | None = None
                if self._makefile.includes_others:
                    tracked = [*step.declared, *read] if read else None
                elif self._makefile.complete and step.declared:
                    tracked = step.declared
                required = read if self._makefile.includes_others else ()
                rebuild = outdated(built.mtime_ns, required, step.declared, files)
                plans[step.output] = BuildPlan(tracked, rebuild, read)
        return plans

    def command(self, step: Step, may_run: bool = False) -> CompileCommand | None:
        if may_run and step.output not in self._commands:
            commands = (parse(line, self.root) for line in self.dry_run(step, step.target))
            found = (each for each in commands if each and _makes(each, step.output))
            self._commands[step.output] = next(found, None)
        return self._commands.get(step.output)

    def adding_edges(self, step: Step, names: str) -> str:
        return f"# add to {step.manifest}:\n#   {printable(step.target)}: {names}"

    def graph(self) -> Graph:
        graph = _graph_of(self, self._makefile)
        for pch, step in self.steps.items():
            if not step.declared:  # made by a rule that only make can read
                graph.needs[pch] = list(graph.made)
            header = os.path.basename(pch.partition(".gch")[0].removesuffix(".pch"))
            named = re.compile(rf"-include(?:-pch)? +\S*{re.escape(header)}")
            graph.consumers[pch] = list(filter(named.search, self.dry_run(step)))
        return graph

    def dry_run(self, step: Step, *goals: str) -> list[str]:
        """What make would run if the PCH's header had just changed."""
        from pchwatch.system.process import run_for_tree, time_limit
        from pchwatch.system.users import may_run_for

        if not may_run_for(self.root):
            return []
        # Not -B: even under -n, that really remakes every included file that has a rule.
        headers = [*step.declared[:1], *self.read_depfile(step)[:1]]
        names = {name for path in headers for name in (path, os.path.relpath(path, self.root))}
        changed = [f"--what-if={name}" for name in names or [step.target.removesuffix(".gch")]]
        command = ["make", "-n", "--no-print-directory", "-f", step.manifest, *changed]
        done = run_for_tree(
            self.root, [*command, "--", *goals], self.root, {}, time_limit(_ASK_SECONDS)
        )
        return done.stdout.replace("\\\n", " ").splitlines()

    def build_command(self, step: Step) -> list[str]:
        return ["make", "-f", step.manifest, "--", step.target]


def _graph_of(tree: Tree, makefile: Makefile) -> Graph:
    graph = Graph({}, set(), {})
    for target, rule in makefile.rules.items():
        graph.needs[tree.node(target)] = list(map(tree.node, rule.prerequisites + rule.order_only))
        if rule.recipe:
            graph.made.add(tree.node(target))
    return graph


def _makes(command: CompileCommand, path: str) -> bool:
    made = compilers.by_command(command).syntax.outputs(command).values()
    return os.path.realpath(path) in map(os.path.realpath, made)
