"""What a cache answers about one logged compile, so that a lost hit can be explained."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from pchwatch.model.misses import Reason


class Moved(NamedTuple):
    """A compile that ran in another checkout before."""

    top: str  # holds both checkouts, or just ours if the other lies on another machine
    ours: str  # holds our sources and our build
    has_pchs: bool
    flags: Sequence[str]
    their_top: str | None = None  # where that machine's cache does not rewrite paths yet


class Lookup(Protocol):
    """A fix is shell lines, in which what a person has to edit is a comment."""

    @property
    def place(self) -> str:
        """The cache's directory."""

    @property
    def stores(self) -> tuple[str, ...]:
        """The names of its remote ones."""

    @property
    def limit_bytes(self) -> int | None: ...

    @property
    def is_kept(self) -> bool:
        """Whether the cache held the result afterwards."""

    @property
    def is_only_local(self) -> bool:
        """Whether the cache has no remote store, and the call was free to change it."""

    @property
    def is_direct_hit(self) -> bool:
        """Whether it found the result by the very contents of the inputs."""

    @property
    def keys_by_positions(self) -> bool:
        """Whether the key of its result covers the file and the line of each token."""

    @property
    def files(self) -> Sequence[str]:
        """Those of the cache's own that hold the result."""

    @property
    def extra_inputs(self) -> Sequence[str]:
        """The files that its settings add to every key."""

    def refusal(self) -> Reason | None:
        """Why it did not look the compile up at all."""

    def remote_failure(self) -> Reason | None: ...

    def without_a_writer(self) -> Reason | None:
        """For a build that it has served nothing, if this call could not write to it either."""

    @property
    def has_asked_by_result_key(self) -> bool:
        """Whether this miss proves that it no longer holds the result."""

    def passed_over(self, name_of: Callable[[str], str]) -> Reason | None:
        """Why it would not serve a result for the same contents, even if it held one."""

    def time_macro(self, suspects: Iterable[str] = ()) -> tuple[str, str] | None:
        """One that it has found, and the file that holds it. It may look in the `suspects`."""

    def fix_for_the_time(self, macro: str, name: str) -> str: ...

    def keyed(self, variables: Mapping[str, str] | None) -> dict[str, str]:
        """The settings that shape its key, and the variables that do, if they are known."""

    def listed_inputs(self, root: str) -> list[str]:
        """Ask the cache what the compile has read. Raises PchwatchError."""

    def rewrites(self, path: str, flag: str = "") -> bool:
        """Whether it leaves this directory out of its key, where that flag names it."""

    def keys_by_directory(self, flags: Sequence[str]) -> bool:
        """Whether the compile's working directory is part of the key."""

    def keys_by_compiler_time(self) -> bool: ...

    def fix_for_a_reinstall(self, is_script: bool) -> str: ...

    def fix_for_a_move(self, move: Moved) -> str: ...

    def is_seldom_keyed(self, name: str) -> bool:
        """Whether a difference in this one of `keyed` mostly costs no hit."""

    def fix_to_match(self, name: str, value: str) -> str:
        """To give one of `keyed` the value of another machine's, as that may be shown."""

    def fix_for_a_setting(self, name: str, old: str) -> str | None:
        """None if such a change costs only the one build. `old` is as it may be shown."""

    def fix_for_size(self, used_bytes: int) -> str: ...
