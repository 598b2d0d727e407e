"""The Makefiles that CMake writes. `make -q` is unreliable on them, and is not used."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from pchwatch.builds.base import BuildPlan, Step, Tree, Unit, first_rule_of, is_pch_name, outdated
from pchwatch.builds.generators import configured_tool
from pchwatch.builds.graph import Graph
from pchwatch.compilers import registry as compilers
from pchwatch.formats.depfile import words
from pchwatch.formats.makefile import Makefile, Rule
from pchwatch.model.record import Origin
from pchwatch.util.files import Snapshot, read_if_present
from pchwatch.util.text import has_flag

_PCH_USE = re.compile(rb"\.[gp]ch\b")
_PCH_RULE = re.compile(rb"\.[gp]ch:")
_OBJECT_RULE = rb"(?m)^(([^\n\t#][^\n]*?\.o(?:bj)?): [^\n]*(?:\n\t[^\n]*)*|\w+ = [^\n]*)"
# An object's rule with a recipe may come after others for it. The first of all names its flags.
_COMPILE = (
    rb"\n([^\n\t#][^\n]*\.o(?:bj)?): [^\n]*flags\.make\n\1: ([^\n]*)\n"
    rb"(?:[^\n\t][^\n]*\n|\t@[^\n]*\n)*\t([^\n]*)"
)


class CMakeMakeTree(Tree):
    lists_users = True

    def __init__(self, root: str, pchs: Sequence[str] = ()) -> None:
        super().__init__(root)
        # CMake writes it again at the end of every generate step.
        self.note_manifest("CMakeFiles/Makefile.cmake")
        for name, data in self.target_makefiles():
            if _PCH_RULE.search(data) or has_flag(data, compilers.SIDE_EFFECT_FLAG):
                for step in self.steps_in(name, data):
                    if pch := self.pch_made_beside(step.command):
                        # The object's rule comes before those that only preprocess or assemble.
                        self.steps.setdefault(
                            pch, step._replace(output=pch, side_output=step.output)
                        )
                    elif is_pch_name(step.target):
                        self.steps.setdefault(step.output, step)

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

    def units(self) -> list[Unit]:
        @lru_cache(maxsize=4)
        def statements_in(name: str) -> dict[bytes, list[bytes]]:
            """By the object that each is for. Those under no name set variables."""
            data = read_if_present(os.path.join(self.root, name)) or b""
            found: dict[bytes, list[bytes]] = {b"": []}
            for statement, spelled in re.findall(_OBJECT_RULE, data):
                found.setdefault(spelled, []).append(statement)
            return found

        def step_of(name: str, spelled: bytes, output: str, target: str) -> Step:
            found = statements_in(name)
            steps = self.steps_in(name, b"\n".join([*found[b""], *found.get(spelled, ())]))
            return next(steps, Step(output, target, name, None))

        units = []
        for name, data in self.target_makefiles():
            for spelled, needed, recipe in re.findall(_COMPILE, data):
                for target, source in zip(words(spelled), words(needed), strict=False):
                    # In a recipe, an object's path starts at the directory of its target.
                    flags = recipe.replace(spelled, b"").replace(needed, b"")
                    flags = flags.replace(spelled[max(0, spelled.find(b"CMakeFiles/")) :], b"")
                    output = self.node(target)
                    step = partial(step_of, name, spelled, output, target)
                    units.append(Unit(output, target, self.node(source), (name, flags), step))
        return [each for each in units if os.access(each.output, os.F_OK)]

    def listed(self, units: Sequence[Unit]) -> Iterator[tuple[Unit, list[str]]]:
        return ((unit, first_rule_of(f"{unit.output}.d")) for unit in units)

    def signs_of_builds(self) -> list[str]:
        """Each build makes and removes a directory, to count its progress."""
        return [f"{self.root}/CMakeFiles", f"{self.root}/CMakeFiles/Progress"]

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
        graph = super().graph()
        top = Makefile(read_if_present(f"{self.root}/CMakeFiles/Makefile2") or b"")
        earlier = {self.node(target): needs_of(self, rule) for target, rule in top.rules.items()}
        for target, needs in earlier.items():
            graph.add([target], needs)
        for name, data in self.target_makefiles():
            whole, first = (
                self.node(f"{os.path.dirname(name)}/{goal}") for goal in ("all", "depend")
            )
            graph.add([first], earlier.get(whole, ()))
            rules = Makefile(data).rules
            for target, rule in rules.items():
                graph.add([self.node(target)], [*needs_of(self, rule), first], bool(rule.recipe))
            graph.add([whole], (self.node(target) for target, rule in rules.items() if rule.recipe))
            for step in self.steps_in(name, data) if _PCH_USE.search(data) else ():
                for pch in self.steps.keys() & map(self.node, step.declared):
                    graph.add_user_command(pch, step.command or "")
        return graph

    def build_command(self, step: Step, origin: Origin | None = None) -> list[str]:
        return [configured_tool(self.root) or "make", "-f", step.manifest, "--", step.target]


def needs_of(tree: Tree, rule: Rule) -> list[str]:
    return list(map(tree.node, rule.prerequisites + rule.order_only))
