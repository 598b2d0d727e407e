"""Why an object differs from a fresh compile, and whether that is enough to accuse it."""

import os
from collections.abc import Iterator, Sequence, Set

from pchwatch.checks.recompile import Comparison
from pchwatch.checks.signs import Signs
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import Difference
from pchwatch.model.record import Origin
from pchwatch.system.paths import is_system
from pchwatch.util.errors import RECORD_IT
from pchwatch.util.files import Snapshot, read_if_present

_NO_SOURCES = (".gch", ".pch", ".gcm", ".pcm", ".modmap", ".link", "/mapper")


class Reading:
    """What the build's compile read, against what the fresh one did. Paths are real."""

    def __init__(self, listed: Set[str], fresh: Set[str]) -> None:
        self.listed = listed
        self.fresh = {each for each in fresh if not each.endswith(_NO_SOURCES)}
        self.new = sorted(self.fresh - listed) if listed else []
        self.gone = sorted(each for each in listed - fresh if not each.endswith(_NO_SOURCES))


def differences(
    signs: Signs,
    reading: Reading,
    comparison: Comparison,
    assembled: Sequence[str],
    overlooked: Sequence[str],
    files: Snapshot,
) -> list[Difference]:
    """The surest explanation that there is. `overlooked` are PCHs that its cache cannot see."""
    unseen = (*signs.embedded, *assembled)
    explanations = (
        (Difference(each, "damaged", None, None) for each in comparison.damaged),
        _of_the_search(signs, reading),
        _of_a_new_header(signs, reading),
        _of_another_compiler(signs, comparison),
        _of_a_checkout(reading),
        (Difference(each, "missing", None, None) for each in signs.lost),
        (Difference(each, "untracked", None, None) for each in unseen),
        (Difference(each, "module", None, None) for each in signs.modules.imported),
        _of_later_changes(signs, reading, files),
        (Difference(each, "untracked", None, None) for each in overlooked),
        signs.vouching.differences,
        (Difference(each, "untracked", None, None) for each in reading.new),
        _of_its_own_path(signs),
        _of_a_script(signs),
        _of_the_processor(signs),
    )
    return next(filter(None, (list(dict.fromkeys(each)) for each in explanations)), [])


def doubt(
    signs: Signs,
    command: CompileCommand,
    reading: Reading,
    comparison: Comparison,
    found: Sequence[Difference],
    origin: Origin | None,
) -> str | None:
    """Why the difference may come from our own compile, and not from the build's."""
    assert signs.set_up
    tools, compiler = signs.set_up.tools, signs.set_up.installed
    fields = {each.field for each in found}
    if not command.is_observed:
        return f"its command here may not be the build's; {RECORD_IT}"
    if "damaged" in fields:
        return None  # no compiler writes such a file, whatever its variables
    if tools.wrappers and not (origin and origin.compile):
        return f"{tools.wrappers[0]} may change its command; {RECORD_IT}"
    if tools.depends_on_path and len(set(comparison.signatures)) > 1:
        return f"the {command.compiler} on this PATH is not the compiler that made it; {RECORD_IT}"
    if fields & {"shadowed", "new", "missing"}:
        return None  # no variable of the build's could bring these about
    others = [*reading.gone, *reading.new]
    if len(set(comparison.signatures)) > 1:  # each compiler has headers of its own
        others = [each for each in others if not is_system(each)]
    if others and not knows_variables(origin):
        return f"only one of the two read {others[0]}, as when CPATH differs; {RECORD_IT}"
    if compiler.unknown_variables:
        names = ", ".join(compiler.unknown_variables)
        return f"its compiler is a script that uses {names}, and the build's values are not known"
    if comparison.names_other_sources and "checkout" not in fields:
        return "it names its sources by other paths, as when checkouts share a cache"
    if comparison.uses_time:
        return "it uses __TIME__ or the like, which may be all that differs"
    return None


def knows_variables(origin: Origin | None) -> bool:
    return origin is not None and origin.variables is not None


def _of_the_search(signs: Signs, reading: Reading) -> Iterator[Difference]:
    """GCC lists no file that was only asked for, so nothing can confirm such a one."""
    confirmed = [each for each in signs.candidates if each.found in reading.fresh]
    for each in (each for each in confirmed if each.hidden):
        yield Difference(each.found, "shadowed", each.hidden, None)
    probed = [e for e in confirmed or signs.candidates if not e.hidden]
    for each in probed:
        if each.found in reading.fresh or not is_system(each.found):
            yield Difference(each.found, "new", None, None)


def _of_a_new_header(signs: Signs, reading: Reading) -> Iterator[Difference]:
    """One that its receipt did not know, and that the fresh compile has read."""
    hidden = {os.path.basename(each): each for each in reading.gone}
    for each in (each for each in signs.vouching.differences if each.field == "new"):
        if (path := os.path.realpath(str(each.input))) in reading.fresh:
            other = hidden.get(os.path.basename(path))
            yield Difference(path, "shadowed" if other else "new", other, None)


def _of_the_processor(signs: Signs) -> Iterator[Difference]:
    """With no receipt, this is what is left where a flag asks for the machine's own."""
    if signs.set_up and any(
        each.endswith("=native") for each in signs.set_up.command.flat_arguments
    ):
        yield Difference(signs.set_up.tools.compiler, "processor", None, None)


def _of_its_own_path(signs: Signs) -> Iterator[Difference]:
    set_up, output = signs.set_up, signs.unit.output
    if set_up and set_up.compiler.syntax.holds_its_path(set_up.command.flat_arguments):
        own, held = f"{os.path.splitext(output)[0]}.gcda", read_if_present(output) or b""
        if b".gcda\0" in held and os.fsencode(own) not in held:
            yield Difference(own, "output", None, None)


def _of_a_checkout(reading: Reading) -> Iterator[Difference]:
    others = {os.path.basename(each): each for each in reading.gone}
    for path in reading.new:
        if other := others.get(os.path.basename(path)):
            yield Difference(path, "checkout", other, None)


def _of_another_compiler(signs: Signs, comparison: Comparison) -> Iterator[Difference]:
    old, new = comparison.signatures
    if signs.set_up and old != new:
        yield Difference(signs.set_up.tools.compiler, "compiler", old or None, new or None)


def _of_later_changes(signs: Signs, reading: Reading, files: Snapshot) -> Iterator[Difference]:
    built = files[signs.unit.output]
    for path in sorted(reading.fresh):
        if built and (found := files[path]) and found.ctime_ns > built.mtime_ns:
            is_untracked = found.mtime_ns > built.mtime_ns or path in reading.new
            yield Difference(path, "untracked" if is_untracked else "mtime", None, None)


def _of_a_script(signs: Signs) -> Iterator[Difference]:
    if signs.set_up is None:
        return
    compiler, earlier = signs.set_up.installed, signs.earlier
    has_changed = earlier and not earlier.surroundings.startswith(f"{compiler.fingerprint} ")
    for path in compiler.files if compiler.is_script or has_changed else ():
        yield Difference(path, "compiler", None, None)
