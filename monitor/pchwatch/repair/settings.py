"""`doctor --fix`: change a cache's own settings file, and see that each finding is gone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from pchwatch.model.findings import Change, Finding
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.system.users import may_run_for
from pchwatch.util.errors import CannotRun, PchwatchError, describe

_SECONDS = 10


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
        found = (obstacles.get((each.place, each.key)) for each in finding.changes)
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
    made: list[Change] = []
    try:
        for change in plan.changes:
            _set(change, change.new)
            made.append(change)
        after = examine()
        errors = [{e.id for e in each if e.severity == "error"} for each in (before, after)]
        if new := errors[1] - errors[0]:
            raise PchwatchError(f"it would have caused {min(new)}")
        if _name(plan) in map(_name, planned(after)):
            raise PchwatchError("the finding stayed, as when another settings file wins")
    except (PchwatchError, OSError) as error:
        for change in reversed(made):
            _set(change, change.old)
        return plan._replace(
            outcome="failed", message=f"{describe(error)}; nothing is changed"
        ), before
    return plan._replace(outcome="fixed", message="the finding is gone"), after


def _set(change: Change, value: str) -> None:
    if not may_run_for(change.root):
        raise CannotRun(f"{change.root} belongs to another user")
    command = [*change.command, f"{change.key}={value}"]
    done = run_for_tree(change.root, command, "/", dict(change.variables), time_limit(_SECONDS))
    if done.status:
        raise CannotRun(f"{change.key} could not be set: {done.complaint}")
