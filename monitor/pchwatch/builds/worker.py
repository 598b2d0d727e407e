"""Whose machine this is: the worker, its owner and each tree's builder, from Buildbot's files."""

import os
import re
import warnings
from typing import NamedTuple

from pchwatch.builds.ci import job_in
from pchwatch.model.owners import owners_in
from pchwatch.system.endpoints import open_without_waiting
from pchwatch.system.users import host_name
from pchwatch.util.text import decode_saved

_MAX_NAME = 200
_MAX_FILE_BYTES = 1 << 20
_TAC = "buildbot.tac"
_OBJECT_DIRECTORY = re.compile(r"build|_build|builddir|out|obj|llvm\.obj|stage\d.*")


class Identity(NamedTuple):
    worker: str
    owner: str


def identify(directories: list[str], worker: str | None, owner: str | None) -> Identity:
    """Settings first, then the first Buildbot worker that holds one of the directories."""
    if base := next(filter(None, map(worker_base, directories)), None):
        worker = worker or _worker_name(_text_of(f"{base}/{_TAC}"))
        owner = owner or owners_in(_text_of(f"{base}/info/admin"))
    return Identity(worker or host_name(), owner or "")


def worker_base(directory: str) -> str | None:
    while not os.path.exists(f"{directory}/{_TAC}"):
        if directory == "/":
            return None
        directory = os.path.dirname(directory)
    return directory


def builder_of(root: str) -> str:
    """The builder's directory on a Buildbot worker; elsewhere the tree's name, or its parent's."""
    if (base := worker_base(root)) and base != root:
        return os.path.relpath(root, base).partition("/")[0]
    parent, name = os.path.split(root)
    return (_OBJECT_DIRECTORY.fullmatch(name) and os.path.basename(parent)) or name or root


def job_of(root: str) -> str:
    """The name of the CI job that builds this tree. Empty outside of a CI."""
    named = os.environ.get("PCHWATCH_BUILDER") or job_in(os.environ).builder
    return (named or (builder_of(root) if worker_base(root) else ""))[:_MAX_NAME]


def _text_of(path: str) -> str:
    try:
        with open_without_waiting(path) as file:
            data = file.read(_MAX_FILE_BYTES) or b""
    except OSError:  # buildbot.tac is often readable by the worker's user alone
        return ""
    return decode_saved(data, "replace")


def _worker_name(tac: str) -> str | None:
    """buildbot.tac is Python and holds a password: it is parsed, and only this literal is kept."""
    import ast

    try:
        with warnings.catch_warnings(action="ignore"):  # a warning would quote a line
            module = ast.parse(tac)
    except (SyntaxError, ValueError):
        return None
    name = None
    for node in module.body:
        match node:
            case ast.Assign([ast.Name("workername" | "slavename")], value):
                is_text = isinstance(value, ast.Constant) and isinstance(value.value, str)
                name = str(ast.literal_eval(value))[:_MAX_NAME] if is_text else None
    return name
