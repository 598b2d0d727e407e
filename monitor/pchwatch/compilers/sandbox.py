"""Run a build's compiler in a scratch directory, past any cache."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from pchwatch.compilers.syntax import Syntax
from pchwatch.formats import includes
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.evidence import Difference
from pchwatch.system.process import Finished, Supervisor, run_for_tree
from pchwatch.util.errors import Inconclusive
from pchwatch.util.files import read_bytes
from pchwatch.util.masking import masked_definition, masked_message

_DEFINITION = re.compile(r"^#define ([^\s(]+)(.*?) ?$", re.M)
_DEFINED_NAME = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.M)
_MAX_SHOWN = 200
_LONGEST_NAME = 255
_NAME_A_FILE_TO_WRITE = (
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "CC_LOG_DIAGNOSTICS"),
    *("CC_PRINT_HEADERS", "CC_PRINT_OPTIONS", "CC_PRINT_PROC_STAT"),
)


class Sandbox:
    """A scratch directory, and the compile command to run in it."""

    # 26 hours apart, so that __DATE__, __TIME__ and __TIMESTAMP__ all differ between two compiles.
    TIME_ZONES = ("WEST+12", "EAST-14")
    inputs: Sequence[str] = ()
    listed: Sequence[str] = ()  # the inputs that the build says were read
    prefix: Sequence[str] = ()  # in front of the compiler. It may be the project's own code
    is_known_stale = False
    supervisor: Supervisor | None = None
    background = False

    def __init__(
        self,
        root: str,
        scratch: str,
        command: CompileCommand,
        compiler: str,
        bypass: Variables,
        path_rewriter: Callable[[str], tuple[Sequence[str], Variables] | None],
        depends_on_path: bool,
    ) -> None:
        self.root = root  # the tree, as whose owner everything runs
        self.scratch = scratch
        self.command = command
        self.compiler = compiler  # the real program, behind any cache
        self.bypass = bypass  # these switch off a cache that hides in that program
        # A launcher, and its variables, that changes paths as the build's cache does.
        self.path_rewriter = path_rewriter
        self.depends_on_path = depends_on_path  # the build's PATH may have led to another compiler
        self.cpu_seconds = 0.0
        self.variables: dict[str, str | None] = {
            **self.command.variables,
            **self.bypass,
            **dict.fromkeys(_NAME_A_FILE_TO_WRITE),
            "LC_ALL": "C",
            "SOURCE_DATE_EPOCH": None,
            "TMPDIR": self.scratch,
            "TZ": self.TIME_ZONES[0],
        }

    def run(
        self,
        arguments: Sequence[str],
        variables: Variables | None = None,
        launcher: Sequence[str] = (),
    ) -> Finished:
        done = run_for_tree(
            self.root,
            [*(launcher or self.prefix), self.compiler, *arguments],
            self.command.cwd,
            {**self.variables, **(variables or {})},
            self.supervisor,
            self.background,
            is_long=True,
        )
        self.cpu_seconds += done.cpu_seconds
        return done

    def must_run(
        self,
        arguments: Sequence[str],
        variables: Variables | None = None,
        launcher: Sequence[str] = (),
    ) -> Finished:
        done = self.run(arguments, variables, launcher)
        if done.status:
            raise Inconclusive(f"the compiler failed: {done.complaint}")
        return done

    def scratch_spelled_in(self, length: int, launcher: Sequence[str]) -> tuple[str, Sequence[str]]:
        """A path of the scratch directory, that long if it can be, and the launcher for it."""
        path = "/dev/fd/9"
        while len(path) < length:
            link = "d" * min(max(length - len(path) - 1, 1), _LONGEST_NAME)
            with contextlib.suppress(FileExistsError):
                os.symlink(".", os.path.join(self.scratch, link))
            path += f"/{link}"
        return path, ("/bin/sh", "-c", 'exec "$@" 9<"$0"', self.scratch, *(launcher or self.prefix))

    def precompile_nothing(self, language: str, *flags: str) -> str:
        """A PCH of an empty header, which still names its compiler."""
        header, pch = self.write("empty.h", ""), os.path.join(self.scratch, "empty.gch")
        self.must_run([*flags, "-x", f"{language}-header", "-c", header, "-o", pch])
        return pch

    def refusal(self, theirs: Sequence[str], own: Sequence[str]) -> str | None:
        """Why the first arguments fail, if the second do not."""
        done = self.run(theirs)
        if not done.status or self.run(own).status:
            return None
        why = re.search(r"(?:error: |\.gch: )(.*)", done.stderr)
        return masked_message(why[1]) if why else done.complaint

    def make_directory(self, name: str) -> str:
        """One that the tree's owner can write to, as to the scratch directory itself."""
        path, like = os.path.join(self.scratch, name), os.stat(self.scratch)
        os.mkdir(path)
        os.chown(path, -1, like.st_gid)
        os.chmod(path, like.st_mode)
        return path

    def write(self, name: str, text: str) -> str:
        path = os.path.join(self.scratch, name)
        with open(path, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(os.fsencode(text))
        return path

    def macros(self, arguments: Sequence[str]) -> dict[str, str]:
        """What arguments with -dM print: each macro's name, and the rest of its #define."""
        return dict(_DEFINITION.findall(self.must_run(arguments).stdout))

    def files_read(self, syntax: Syntax) -> list[str]:
        """The files that the command reads when it is run now. Their paths are real."""
        printed = os.fsencode(self.must_run(syntax.preprocess(self.command)).stdout)
        paths = (os.path.join(self.command.cwd, name) for name in includes.entered_in(printed))
        return list(dict.fromkeys(os.path.realpath(p) for p in paths if os.path.isfile(p)))

    def macro_differences(
        self, names: Iterable[str], recorded: Mapping[str, str], actual: Mapping[str, str]
    ) -> tuple[Difference, ...]:
        """A difference for each macro, in each input that defines it."""
        wanted = {os.fsencode(name): name for name in sorted(names)}
        homes: dict[str, list[str | None]] = {}
        for path in self.inputs if wanted else ():
            for name in wanted.keys() & set(_DEFINED_NAME.findall(read_bytes(path))):
                homes.setdefault(wanted[name], []).append(path)

        def shown(name: str, macros: Mapping[str, str]) -> str | None:
            if name not in macros:
                return None
            return masked_definition(f"#define {name}{macros[name]}")[:_MAX_SHOWN]

        return tuple(
            Difference(home, "macro", shown(name, recorded), shown(name, actual))
            for name in wanted.values()
            for home in homes.get(name) or [None]
        )
