"""`doctor --fix`: change a cache's own settings file, and see that each finding is gone."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from pchwatch.model.findings import Change, Finding
from pchwatch.system.scratch import scratch_directory
from pchwatch.system.users import as_owner_of, is_read_only, may_run_for
from pchwatch.util.errors import CannotRun, PchwatchError, describe
from pchwatch.util.files import read_bytes


class Fixed(NamedTuple):
    id: str  # of the finding
    outcome: Literal["fixed", "planned", "held-back", "failed"]
    message: str
    changes: Sequence[Change]


def planned(findings: Sequence[Finding]) -> Iterator[Fixed]:
    """A setting holds for the whole cache, so what stands against it in one place stops it."""
    changes = [change for each in findings for change in each.changes]
    obstacles = {(each.place, each.key): each.obstacle for each in changes if each.obstacle}
    for finding in (each for each in findings if each.changes):
        found = (obstacles.get((e.place, e.key)) or _why_not_written(e) for e in finding.changes)
        if obstacle := next(filter(None, found), None):
            yield Fixed(finding.id, "held-back", obstacle, finding.changes)
        else:
            yield Fixed(finding.id, "planned", "", finding.changes)


def fix_all(
    findings: list[Finding], examine: Callable[[], list[Finding]]
) -> tuple[list[Fixed], list[Finding]]:
    """With the findings that remain. One at a time, since two may add to the same setting."""
    done: dict[tuple[str, ...], Fixed] = {}
    while plan := next(
        (e for e in planned(findings) if e.outcome == "planned" and _name(e) not in done), None
    ):
        done[_name(plan)], findings = _fix(plan, findings, examine)
    left = (each for each in planned(findings) if _name(each) not in done)
    return [*done.values(), *{_name(each): each for each in left}.values()], findings


def _name(plan: Fixed) -> tuple[str, ...]:
    return (plan.id, *(f"{each.place} {each.key}" for each in plan.changes))


def _fix(
    plan: Fixed, before: list[Finding], examine: Callable[[], list[Finding]]
) -> tuple[Fixed, list[Finding]]:
    try:
        with contextlib.ExitStack() as undoing:
            for change in plan.changes:
                _set(change, undoing)
            with scratch_directory(plan.changes[0].root) as scratch:
                plan.changes[0].editor.try_compile(scratch)
            after = examine()
            errors = [{e.id for e in each if e.severity == "error"} for each in (before, after)]
            if new := errors[1] - errors[0]:
                raise PchwatchError(f"it would have caused {min(new)}")
            if _name(plan) in map(_name, planned(after)):
                raise PchwatchError("the finding stayed, as when another settings file wins")
            undoing.pop_all()
    except (PchwatchError, OSError) as error:
        message = f"{describe(error)}; the change is undone"
        return plan._replace(outcome="failed", message=message), before
    return plan._replace(outcome="fixed", message="the finding is gone"), after


def _why_not_written(change: Change) -> str | None:
    with contextlib.suppress(PchwatchError, OSError):  # the attempt then says what is wrong
        file = change.editor.file()
        with as_owner_of(change.root):
            return f"{file} is read-only" if is_read_only(file) else None
    return None


def _set(change: Change, undoing: contextlib.ExitStack) -> None:
    """The cache would replace the file, and so lose its mode, owner and links. It gets a copy."""
    root = change.root
    if not may_run_for(root):
        raise CannotRun(f"{root} belongs to another user")
    if not os.path.exists(file := os.path.realpath(change.editor.file())):
        undoing.callback(_remove, root, file)
        change.editor.set_in(file, change.key, change.new)
        return
    if not os.path.isfile(file):
        raise CannotRun(f"{file} is no regular file")
    with scratch_directory(root) as scratch:
        copy = f"{scratch}/private/{os.path.basename(file)}"
        with as_owner_of(root):
            old = read_bytes(file)
            os.mkdir(os.path.dirname(copy), 0o700)
            with open(copy, "xb") as stream:
                stream.write(old)
        change.editor.set_in(copy, change.key, change.new)
        with as_owner_of(root):
            new = read_bytes(copy)
    undoing.callback(_overwrite, root, file, old)
    _overwrite(root, file, new)


def _overwrite(root: str, file: str, text: bytes) -> None:
    """In one write that covers all the old text, since a build may be reading it."""
    with as_owner_of(root), open(file, "r+b") as stream:
        stream.write(text.ljust(os.fstat(stream.fileno()).st_size, b"\n"))
        stream.truncate(len(text))


def _remove(root: str, file: str) -> None:
    with as_owner_of(root), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(file)
