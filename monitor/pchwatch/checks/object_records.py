"""The observation of an object or a module, from what its build and the screen know of it."""

from collections.abc import Iterator, Sequence

from pchwatch.builds.base import BuildPlan
from pchwatch.builds.units import Units
from pchwatch.checks.observation import Observation
from pchwatch.checks.signs import Signs
from pchwatch.util.files import Snapshot, canonical

_PLANNED_AT_ONCE = 256


def observed(units: Units, chosen: Sequence[Signs]) -> Iterator[Observation]:
    """Reading a unit's command and plan takes time, so only the chosen ones are observed."""
    for at in range(0, len(chosen), _PLANNED_AT_ONCE):
        part = chosen[at : at + _PLANNED_AT_ONCE]
        own = [each.unit for each in part]
        plans = units.plans(own, Snapshot())
        listed = {unit.output: names for unit, names in units.listed(own)}
        for each, unit in zip(part, own, strict=True):
            command, origin, names = units.command(unit), units.origin(unit), listed[unit.output]
            plan = _plan_despite_losses(units, each, names) if each.lost else plans[unit.output]
            blank = each.blank_evidence(units.tree.root)
            observation = Observation(blank[0], units.tree, unit.step(), {}, command)._replace(
                tracked=plan.tracked, origin=origin, signs=each, listed=names
            )
            yield observation.with_outputs(blank).with_evidence(rebuild=plan.rebuild)


def _plan_despite_losses(units: Units, signs: Signs, listed: Sequence[str]) -> BuildPlan:
    """A lost input has every build compile again, but the cache then serves the same file."""
    files, unit = Snapshot(), signs.unit
    for path in units.tree.absolute(listed):
        if canonical(path) in signs.lost:
            files[path] = files[unit.output]
    return units.plans([unit], files)[unit.output]
