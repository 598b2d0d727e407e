"""What every family of compilers answers about its arguments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from pchwatch.model.command import CompileCommand, Kind, Listing, Modules, Option

DEPFILE = "inputs.d"
Redirected = Mapping[str, str]  # from the real path of each output to its new one


class Sorted(NamedTuple):
    """A command's options, by what they make its output depend on. Paths are absolute."""

    compiling: list[Option]
    preprocessing: list[Option]  # whose whole effect shows in the preprocessed text
    directories: list[str]  # that those add to the search path
    forced: list[str]  # headers that those include, as they spell them
    files: list[str]  # that the others name
    for_the_probe: list[str]  # arguments that may bear on which programs run, and where they search
    gaps: list[str]  # flags under which a compile may read what nothing lists


class Syntax(Protocol):
    """How a family of compilers spells its arguments. A module of functions is one."""

    FLAGS_TO_LIST_INPUTS: Sequence[str]

    def options(self, arguments: Sequence[str]) -> Iterator[Option]:
        """Each flag with its value, and each source alone."""

    def sources(self, arguments: Sequence[str]) -> list[str]:
        """As the arguments spell them."""

    def keyed_options(self, command: CompileCommand) -> list[Option]:
        """All but its sources, and those that say where its outputs go."""

    def listing(self, command: CompileCommand) -> Listing: ...

    def search_path(self, command: CompileCommand) -> tuple[list[str], list[str]]:
        """The directories for `"quoted"` headers alone, then those for all. No built-in one."""

    def preprocess(self, command: CompileCommand, *flags: str) -> list[str]:
        """Arguments that print the preprocessed source. `flags` are spelled as for GCC."""

    def probe(self, command: CompileCommand, source: str, *flags: str) -> list[str]:
        """Arguments for another source in the command's language, with no forced header."""

    def outputs(self, command: CompileCommand) -> Mapping[Kind, str]:
        """The absolute path of each thing that the command makes."""

    def redirect(self, command: CompileCommand, pch: str) -> list[str]:
        """Arguments that write this PCH, and nothing outside its directory. Raises CannotRun."""

    def elsewhere(self, command: CompileCommand, directory: str) -> tuple[list[str], Redirected]:
        """Arguments for an object or a module that write only in this directory. Raises CannotRun.

        The files that they read are listed in DEPFILE there.
        """

    def modules(self, command: CompileCommand) -> Modules: ...

    def toolchain_probe(self, command: CompileCommand) -> list[str]:
        """Arguments that print the compiler's version and its built-in search path."""

    def sorted_options(self, command: CompileCommand) -> Sorted: ...

    def holds_its_path(self, arguments: Sequence[str]) -> bool:
        """Whether the program depends on where the object is written, as for its coverage data."""

    def without_own_files(self, words: Sequence[str], source: str) -> tuple[str, ...]:
        """Equal for two commands if they differ only in their source and their outputs."""

    def depfile(self, command: CompileCommand) -> str | None:
        """The absolute path at which the command lists its inputs."""

    def moved(
        self,
        command: CompileCommand,
        output: Callable[[str], str | None],
        depfile: Callable[[str], str],
    ) -> Mapping[int, Sequence[str]] | None:
        """New words for some arguments, so that these two files get other paths.

        None if that cannot be done, or would change the output or a cache's key for it.
        """

    def language(self, command: CompileCommand) -> str:
        """As GCC's -x names it."""

    def shaping_options(self, command: CompileCommand) -> set[Option]:
        """Those that a PCH and its users should share. A macro is `("-DNAME=VALUE",)`."""
