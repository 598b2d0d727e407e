"""The caches that are known. Each is imported when it is first needed."""

from collections.abc import Collection
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Compile

if TYPE_CHECKING:  # `check` needs the names alone
    from pchwatch.caches.base import Cache, Logs
    from pchwatch.caches.lookup import Lookup

# The name of the program, and of its module: whether it looks a PCH up by its preprocessed text.
CACHES = {"ccache": True, "sccache": True}
UNKNOWN = "unknown"


def is_keyed_by_text(name: str | None) -> bool:
    return CACHES.get(name or "", False)


def open_cache(
    name: str | None, root: str, command: CompileCommand, program: str | None = None
) -> "Cache":
    from pchwatch.caches.none import NoCache
    from pchwatch.caches.unknown import UnknownCache

    if name is None:
        return NoCache(root, command, None)
    if name not in CACHES:
        return UnknownCache(root, command, kinds())
    return kind_of(name)(root, command, program)


def kept_variables(names: Collection[str], only: str | None = None) -> list[str]:
    """Of these variables, those that are settings of a cache, or of the one that is named."""
    prefixes = {name: f"{name.upper()}_" for name in CACHES if only in (None, name)}
    present = (name for name in prefixes if any(each.startswith(prefixes[name]) for each in names))
    return [each for name in present for each in kind_of(name).kept_variables(names)]


def kinds() -> "list[type[Cache]]":
    return list(map(kind_of, CACHES))


@cache
def logs() -> "dict[str, Logs]":
    """Of the caches whose calls write logs themselves, by name."""
    return {kind.name: kind.logs for kind in kinds() if kind.logs}


def lookup_of(call: Compile) -> "Lookup":
    return kind_of(call.cache).lookup_of(call)


@cache
def kind_of(name: str) -> "type[Cache]":
    kind: type[Cache] = import_module(f"{__package__}.{name}").CACHE
    return kind
