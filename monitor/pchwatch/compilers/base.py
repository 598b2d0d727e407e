"""What every compiler answers. The defaults suit one whose PCH cannot be read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, NamedTuple, Protocol, TypeVar

from pchwatch.compilers.syntax import Syntax
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import DeepResult, Difference, Strength
from pchwatch.model.findings import Finding, Project
from pchwatch.util.errors import FormatError
from pchwatch.util.files import Snapshot

if TYPE_CHECKING:
    from pchwatch.compilers.sandbox import Sandbox


class Records(Protocol):
    """What a PCH recorded. The rest is for its own compiler to read."""

    @property
    def identity(self) -> str: ...


class UnreadablePch(FormatError):
    def __init__(self, message: str, compiler: Compiler[Any] | None) -> None:
        super().__init__(message)
        self.compiler = compiler


class Comparison(NamedTuple):
    inputs: list[str]  # absolute
    strength: Strength
    differences: list[Difference]
    unlisted_count: int = 0
    once_only_differs: bool = False


R = TypeVar("R", bound=Records)


class Compiler(ABC, Generic[R]):
    name: str
    syntax: Syntax
    is_readable = True
    paths_recorded = False
    rejects_changed_inputs = False
    # For a compiler that finds its PCH on the include path: these put it in the users' depfiles.
    flags_to_list_pch: Sequence[str] = ()

    @abstractmethod
    def read(self, stream: BinaryIO, size: int) -> R:
        """Raises FormatError."""

    def recorded_inputs(
        self, records: R, find_inputs: Callable[[], Sequence[str]]
    ) -> list[dict[str, Any]]:
        """What `inspect` shows: the path, size, mtime and hash of each input."""
        raise self._unreadable()

    def inputs(
        self,
        records: R,
        command: CompileCommand | None,
        directory: str,
        listed: Sequence[str],
        files: Snapshot,
    ) -> list[str]:
        """Absolute paths. The compile ran in `directory`, and the build says it read `listed`."""
        raise self._unreadable()

    def compare(
        self, records: R, inputs: list[str], command: CompileCommand | None, files: Snapshot
    ) -> Comparison:
        """Hold the records against the files on disk. It runs no program."""
        raise self._unreadable()

    def probes_found(
        self, sandbox: Sandbox, path: str, records: R, askers: Mapping[str, str]
    ) -> Iterable[str]:
        """Of these files, each with the header that asks for it by `__has_include` alone, those
        that are proven to be found now, and not to have been when the PCH was compiled.
        """
        return ()

    def options_of(self, records: R) -> object:
        """The options that the PCH recorded, as far as they can be read. Only equality counts."""
        return None

    def refuses(self, sandbox: Sandbox, path: str) -> bool:
        """For options that only the compiler can read: whether the command's are not the PCH's."""
        return False

    def identity(self, sandbox: Sandbox, records: R) -> str | None:
        """What the sandbox's compiler would record of itself."""
        return None

    def compare_afresh(self, sandbox: Sandbox, path: str, records: R) -> DeepResult:
        """Hold the PCH against a fresh compile. Raises Inconclusive."""
        raise self._unreadable()

    def rejection(self, sandbox: Sandbox, pch: str, consumer: CompileCommand) -> str | None:
        """Why the compiler refuses the PCH under the consumer's flags, but not under its own."""
        return None

    def rejection_is_error(self, command: CompileCommand | None) -> bool:
        """Whether a refused PCH fails the compile, rather than being ignored."""
        return True

    def reads_old_pch(self, command: CompileCommand, pch: str) -> bool:
        """Whether the PCH's own command takes an earlier PCH in its place for an input."""
        return False

    def flags_to_keep_names(self, sandbox: Sandbox, output: str, directory: str) -> list[str]:
        """For a compile whose output goes to `directory`: these keep its place out of the code."""
        return []

    def lowering(self, compiled: bytes) -> Sequence[str]:
        """If this object holds code for link-time optimisation, flags that make machine code."""
        return ()

    def module_content(self, path: str) -> object:
        """What matters in a compiled module. Only equality counts. Raises FormatError."""
        raise FormatError(f"a module of {self.name} cannot be read")

    def advice(self, command: CompileCommand, cached: bool, project: Project) -> Iterable[Finding]:
        return ()

    def _unreadable(self) -> UnreadablePch:
        return UnreadablePch(f"a PCH of {self.name} cannot be read", self)
