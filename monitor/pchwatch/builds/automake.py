"""What automake and libtool do with a compile's outputs. Their Makefiles are read as any other."""

import contextlib
import os

from pchwatch.model.command import Variables

_LIBTOOL_SUFFIX = ".lo"
_LIBTOOL_DIRECTORIES = (".libs", "_libs")


def is_libtool_object(path: str) -> bool:
    """Such a file is a text that names the real objects."""
    with contextlib.suppress(OSError):
        if path.endswith(_LIBTOOL_SUFFIX):
            with open(path, "rb") as file:
                return b"libtool object file" in file.readline(1000)
    return False


def libtool_object_of(output: str) -> str | None:
    """The file that make watches in place of this object."""
    directory, name = os.path.split(output)
    if os.path.basename(directory) in _LIBTOOL_DIRECTORIES:
        directory = os.path.dirname(directory)
    path = os.path.join(directory, os.path.splitext(name)[0] + _LIBTOOL_SUFFIX)
    return path if is_libtool_object(path) else None


def kept_depfile(named: str | None, output: str) -> str | None:
    """Where the depfile that a compile names is afterwards. Automake's rules rename it."""
    if named is None or not named.endswith(".Tpo"):
        return named
    stem = named.removesuffix(".Tpo")
    kept = f"{stem}.Plo" if libtool_object_of(output) else f"{stem}.Po"
    return kept if os.path.exists(kept) else named


def as_libtool_passes(variables: Variables) -> Variables:
    """libtool sets LC_ALL for itself, and puts back only one that was set. A cache hashes it."""
    is_unset = "LC_ALL" in variables and variables["LC_ALL"] is None
    return {**variables, "LC_ALL": "C"} if is_unset else variables
