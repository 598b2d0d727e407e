"""A Makefile that a person, qmake or premake wrote. Only make itself can tell its commands.

Even `make -n` runs each `$(shell ...)`, and remakes included files. So, to look, make is given
`echo` for its shell: nothing runs, and what would have come from a program bears a mark.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence

from pchwatch.builds import compdb
from pchwatch.builds.base import BuildPlan, Step, is_pch_name, outdated
from pchwatch.builds.graph import Graph
from pchwatch.builds.loose import LooseFiles
from pchwatch.builds.make import needs_of
from pchwatch.builds.recorded import inherited_from, makes
from pchwatch.builds.registry import MAKEFILES
from pchwatch.builds.shell import parse
from pchwatch.formats.makefile import Makefile
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Origin
from pchwatch.util.errors import CannotRun
from pchwatch.util.files import Snapshot, read_if_present
from pchwatch.util.text import printable

_ASK_SECONDS = 30
_MARK = "PCHWATCH_NOT_RUN"
_WITHOUT_A_SHELL = ("SHELL=/bin/echo", f".SHELLFLAGS={_MARK}")
# What acts on the world with no shell, or takes the shell back.
_NEEDS_NO_SHELL = rb"(?m)\$[({](?:file\s*>|guile\s)|^\s*-?load\s|override\s+\.?SHELL"
_DEPFILES = r"\.(?:d|P[lo]*)\b|\$[({]\w*(?i:dep)\w*[)}]"
_MAX_INCLUDED = 200


class PlainMakeTree(LooseFiles):
    """Its PCHs are found on disk, since its rules can be anything."""

    has_build = True

    def __init__(self, root: str, pchs: Sequence[str]) -> None:
        super().__init__(root, pchs)
        makefile = next((n for n in MAKEFILES if os.path.isfile(f"{root}/{n}")), MAKEFILES[-1])
        self._name = makefile
        self._commands: dict[tuple[str, bool, str], CompileCommand | None] = {}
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
                if self._makefile.includes:
                    tracked = [*step.declared, *read] if read else None
                elif self._makefile.complete and step.declared:
                    tracked = step.declared
                required = read if self._makefile.includes else ()
                rebuild = outdated(built.mtime_ns, required, step.declared, files)
                plans[step.output] = BuildPlan(tracked, rebuild, read)
        return plans

    def command(
        self, step: Step, origin: Origin | None = None, may_run: bool = False
    ) -> CompileCommand | None:
        key = (step.output, may_run, repr(origin and (origin.variables, origin.tool_arguments)))
        if key not in self._commands:
            lines = self._dry_run(step, [step.target], origin, may_run)
            commands = (parse(line, self.root) for line in lines)
            found = next((each for each in commands if each and makes(each, step.output)), None)
            if found is None or _MARK in found.text:
                marked = found and found._replace(needs_shell=True, runs_code=True)
                found = compdb.command_for(self.root, step.output) or marked
            self._commands[key] = found
        return self._commands[key]

    def guessed_commands(self) -> list[str]:
        """What make would run from clean, given no variables. Nothing runs, even with -B."""
        step = Step("", "", self._name, None)
        return [line for line in self._dry_run(step, [], always=True) if _MARK not in line]

    def adding_edges(self, step: Step, names: str) -> str:
        return f"# add to {step.manifest}:\n#   {printable(step.target)}: {names}"

    def graph(self) -> Graph:
        graph = Graph()
        for target, rule in self._makefile.rules.items():
            graph.add([self.node(target)], needs_of(self, rule), bool(rule.recipe))
        for pch, step in self.steps.items():
            if not step.declared:  # made by a rule that only make can read
                graph.wait_for_all(pch)
            header = os.path.basename(pch.partition(".gch")[0].removesuffix(".pch"))
            named = re.compile(rf"-include(?:-pch)? +\S*{re.escape(header)}")
            for command in filter(named.search, self._dry_run(step, [])):
                graph.add_user_command(pch, command)
        return graph

    def build_command(self, step: Step, origin: Origin | None = None) -> list[str]:
        variables = origin.tool_arguments if origin else ()
        return ["make", "-f", step.manifest, *variables, "--", step.target]

    def _dry_run(
        self,
        step: Step,
        goals: list[str],
        origin: Origin | None = None,
        may_run: bool = False,
        always: bool = False,
    ) -> list[str]:
        """What make would run if the PCH's header had just changed."""
        from pchwatch.system.process import run_for_tree, time_limit

        if not may_run and not self._is_safe_to_ask(step.manifest):
            return []
        # With a shell, -B would really remake every included file that has a rule, even under -n.
        headers = [*step.declared[:1], *self.read_depfile(step)[:1]]
        names = {name for path in headers for name in (path, os.path.relpath(path, self.root))}
        guesses = (step.target.partition(".gch")[0], step.target.removesuffix(".pch"))
        command = ["make", "-n", "--no-print-directory", "-f", step.manifest]
        command += ["-B"] if always else [f"--what-if={name}" for name in names or guesses]
        command += [
            *(origin.tool_arguments if origin else ()),
            *(() if may_run else _WITHOUT_A_SHELL),
        ]
        variables, limit = inherited_from(origin) or {}, time_limit(_ASK_SECONDS)
        try:
            done = run_for_tree(self.root, [*command, "--", *goals], self.root, variables, limit)
        except CannotRun:
            return []
        return done.stdout.replace("\\\n", " ").splitlines()

    def _is_safe_to_ask(self, makefile: str) -> bool:
        names: list[str | None] = [makefile]
        for name in names:
            if name is None or len(names) > _MAX_INCLUDED:
                return False
            text = read_if_present(os.path.join(self.root, name)) or b""
            if re.search(_NEEDS_NO_SHELL, text):
                return False
            names += [each for each in self._included_by(Makefile(text)) if each not in names]
        return True

    def _included_by(self, makefile: Makefile) -> Iterator[str | None]:
        """None stands for files that cannot be named. A compiler's depfiles are left out."""
        for line in makefile.includes:
            if not re.search(_DEPFILES, line):
                makefile.variables = self._makefile.variables | makefile.variables
                if (patterns := makefile.expand(line)) is None:
                    yield None
                for pattern in (patterns or "").split():
                    yield from glob.glob(pattern, root_dir=self.root)
