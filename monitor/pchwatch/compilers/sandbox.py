"""Where a deep check runs the build's compiler: its arguments, a scratch directory, no cache."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from pchwatch.builds import toolchain
from pchwatch.builds.resolve import resolved_command
from pchwatch.checks.observation import Observation
from pchwatch.compilers.gnu_flags import without_outputs
from pchwatch.model.evidence import Difference
from pchwatch.system.process import CannotRun, Finished, Supervisor, run_for_tree
from pchwatch.util.files import read_bytes

# 26 hours apart, so that __DATE__, __TIME__ and __TIMESTAMP__ all differ between two compiles.
TIME_ZONES = ("WEST+12", "EAST-14")
_DEFINITION = re.compile(r"^#define ([^\s(]+)(.*?) ?$", re.M)
_DEFINED_NAME = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.M)
_MAX_SHOWN = 200


class Inconclusive(Exception):
    pass


class Sandbox:
    def __init__(
        self,
        observation: Observation,
        scratch: str,
        supervisor: Supervisor | None,
        background: bool,
    ) -> None:
        command = resolved_command(observation.tree, observation.step)
        if command is None:
            raise CannotRun("the command that builds it is not known")
        self.observation = observation
        self.scratch = scratch
        self.command = command
        self.toolchain = toolchain.identify(command)
        if self.toolchain.compiler is None:
            raise CannotRun(f"its compiler, {command.compiler}, is not found")
        self.compiler = self.toolchain.compiler
        self.arguments = without_outputs(command.flat_arguments())
        if {"-fmodules", "-fmodules-ts"} & set(self.arguments):
            raise CannotRun("a compile with modules would write to the build's module cache")
        self.variables: dict[str, str | None] = {
            **command.environment,
            "CCACHE_DISABLE": "1",
            "CCACHE_NODISABLE": None,
            "CCACHE_NOSTATS": "1",
            "DEPENDENCIES_OUTPUT": None,
            "LC_ALL": "C",
            "SOURCE_DATE_EPOCH": None,
            "TMPDIR": scratch,
            "TZ": TIME_ZONES[0],
        }
        self.cpu_seconds = 0.0
        self._supervisor = supervisor
        self._background = background

    def run(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str | None] = {},
        launcher: Sequence[str] = (),
    ) -> Finished:
        done = run_for_tree(
            self.observation.tree.root,
            [*launcher, self.compiler, *arguments],
            self.command.cwd,
            {**self.variables, **variables},
            self._supervisor,
            self._background,
        )
        self.cpu_seconds += done.cpu_seconds
        return done

    def must_run(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str | None] = {},
        launcher: Sequence[str] = (),
    ) -> Finished:
        done = self.run(arguments, variables, launcher)
        if done.status:
            raise Inconclusive(f"the compiler failed: {done.complaint}")
        return done

    def write(self, name: str, text: str) -> str:
        path = os.path.join(self.scratch, name)
        with open(path, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(os.fsencode(text))
        return path

    def macros(self, arguments: Sequence[str]) -> dict[str, str]:
        """Every macro at the end of preprocessing: its name, and the rest of its #define."""
        return dict(_DEFINITION.findall(self.must_run([*arguments, "-w", "-E", "-dM"]).stdout))

    def macro_differences(
        self, names: Iterable[str], recorded: Mapping[str, str], actual: Mapping[str, str]
    ) -> tuple[Difference, ...]:
        """Each macro, laid at the door of the inputs that define it."""
        wanted = {os.fsencode(name): name for name in sorted(names)}
        homes: dict[str, list[str | None]] = {}
        for path in self.observation.inputs if wanted else ():
            for name in wanted.keys() & set(_DEFINED_NAME.findall(read_bytes(path))):
                homes.setdefault(wanted[name], []).append(path)

        def shown(name: str, macros: Mapping[str, str]) -> str | None:
            return f"#define {name}{macros[name]}"[:_MAX_SHOWN] if name in macros else None

        return tuple(
            Difference(home, "macro", shown(name, recorded), shown(name, actual))
            for name in wanted.values()
            for home in homes.get(name) or [None]
        )
