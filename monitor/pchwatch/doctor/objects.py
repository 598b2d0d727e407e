"""The holes through which a tree's caches can serve a wrong object, and what closes each."""

import shlex
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache, partial
from typing import Literal

from pchwatch.builds.base import Tree
from pchwatch.caches.base import Cache, Hole, Workload
from pchwatch.checks.audit import Audit
from pchwatch.checks.scope import Scope
from pchwatch.checks.set_ups import searches_for_modules
from pchwatch.checks.signs import Signs
from pchwatch.formats import includes
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.findings import MAX_NAMED, Finding
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.verdict import judge
from pchwatch.system.paths import is_system
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import read_if_present

_RUN = "# put `pchwatch run --` in front of the build, which finds and heals this"
_KEEP_RUN = "# keep `pchwatch run --` in front of the build: it finds and heals this"
# Every cache that is fast has the first, and `run` makes up for it. So that is only a note.
_HOLES: dict[Hole, tuple[str, Literal["error", "warning", "note"], str]] = {
    "new-header": (
        "new-headers-unseen",
        "note",
        "{cache} knows which headers a compile read, but not which ones it tried and did not find. "
        "When a new header hides an old one, or satisfies a __has_include, it serves the old "
        "object.",
    ),
    "script-compiler": (
        "script-compiler",
        "warning",
        "The compiler is a script. When a file or a program behind it changes, {cache} may not "
        "notice, and then serves the old objects.",
    ),
    "embed": (
        "embed-unseen",
        "error",
        "{cache} does not see the files that #embed reads. After one changes, it serves the old "
        "object.",
    ),
    "assembler": (
        "assembler-input-unseen",
        "warning",
        "A source seems to have the assembler read a file, by .incbin or .include, in a way that "
        "{cache} does not recognise. After that file changes, it serves the old object.",
    ),
    "module": (
        "modules-unseen",
        "error",
        "{cache} leaves imported modules out of its key. After a module changes, it serves the "
        "importer that was compiled against the old one.",
    ),
}


def examine(tree: Tree, ledger: Ledger) -> tuple[list[Finding], int]:
    """With the number of objects and modules that are built. It compiles nothing."""
    audit = Audit(tree, (), ledger.audits, Scope(may_guess=True))
    caches: dict[int, Cache] = {}

    @cache
    def closing(key: int, hole: Hole, files: tuple[str, ...]) -> str | None:
        return caches[key].advisor.closing(hole, files)

    paths: dict[Finding, list[str]] = {}
    users: dict[int, list[Signs]] = {}
    for each in audit.screened.values():
        if each.set_up is None or each.set_up.tools.cache is None:
            continue
        tools, command = each.set_up.tools, each.set_up.command
        key = hash(
            (tools.cache_program, *command.variables.items(), *command.cache_settings.items())
        )
        found = caches.setdefault(key, tools.open_cache(tree.root, command))
        users.setdefault(key, []).append(each)
        for hole, files in _holes_near(each):
            try:
                fix = closing(key, hole, files)
                if fix is None and hole == "module" and searches_for_modules(command):
                    fix = "# name each module by -fmodule-file=, not by -fprebuilt-module-path"
                if fix is None:
                    continue
                finding = _finding(hole, found, fix, _KEEP_RUN if audit.steps else _RUN)
            except PchwatchError as error:
                finding = Finding("not-examined", "unknown", f"Cannot tell: {describe(error)}.")
            paths.setdefault(finding, []).append(each.unit.output)
    findings = [each._replace(pchs=tuple(named[:MAX_NAMED])) for each, named in paths.items()]
    for key, signs in users.items():
        findings += _of_settings(caches[key], signs, audit.screen.files_read)
    return [*findings, *_present_state(audit, ledger)], len(audit.artefacts)


def file_that_uses_the_time(tree: Tree, ledger: Ledger) -> str | None:
    """Among the project's files that its objects were compiled from."""
    return with_the_time(Audit(tree, (), ledger.audits, Scope(may_guess=True)).screen.files_read)


def with_the_time(read: Iterable[str]) -> str | None:
    own = (each for each in sorted(read) if not is_system(each))
    return next((each for each in own if includes.uses_time(read_if_present(each) or b"")), None)


def _of_settings(found: Cache, users: Sequence[Signs], read: Set[str]) -> list[Finding]:
    set_ups = {id(each.set_up): each.set_up for each in users if each.set_up}.values()
    listings = {each.compiler.syntax.listing(each.command) for each in set_ups}
    work = Workload(
        {flag for each in set_ups for flag in each.command.flat_arguments},
        read if listings == {"all"} else None,
        listings,
        any(each.installed.is_script for each in set_ups),
        partial(with_the_time, read),
        assembles_files=any(each.assembling for each in users),
    )
    named = tuple(each.unit.output for each in users[:MAX_NAMED])
    try:
        return [each._replace(pchs=named) for each in found.advisor.on_settings(work)]
    except PchwatchError as error:
        return [Finding("not-examined", "unknown", f"Cannot tell: {describe(error)}.", None, named)]


def _holes_near(signs: Signs) -> Iterator[tuple[Hole, tuple[str, ...]]]:
    assert signs.set_up
    yield "new-header", ()
    present: Sequence[tuple[Hole, tuple[str, ...]]] = (
        ("script-compiler", signs.set_up.installed.scripted),
        ("embed", signs.embedded),
        ("assembler", signs.assembling),
        ("module", signs.modules.imported),
    )
    yield from (each for each in present if each[1])


def _finding(hole: Hole, found: Cache, fix: str, run: str) -> Finding:
    name, severity, message = _HOLES[hole]
    if found.name == "unknown":  # there may be no cache at all
        return Finding(name, "note", message.format(cache="a cache behind the launcher"), run)
    lines = [run, fix] if hole == "new-header" or not fix else [fix]
    text, fix = message.format(cache=found.name), "\n".join(filter(None, lines))
    return Finding(name, severity, text, fix, (), found.advisor.changes_in(fix))


def _present_state(audit: Audit, ledger: Ledger) -> Iterator[Finding]:
    root = audit.tree.root
    failures = (each for each in ledger.audits.failures(root) if each.is_current)
    wrong = [each.evidence for each in failures if judge(each.evidence).verdict == "stale"]
    if wrong:
        message = f"Wrong now: {in_one_line(report_of(wrong[0]))}."
        fix = shlex.join(["pchwatch", "audit", root, "--repair"])
        yield Finding(
            "wrong", "error", message, fix, tuple(each.path for each in wrong[:MAX_NAMED])
        )
    elif flagged := [output for output, each in audit.screened.items() if each.is_flagged]:
        message = "There is a sign that this file is wrong now. An audit compiles it again to tell."
        fix = shlex.join(["pchwatch", "audit", root])
        yield Finding("flagged", "note", message, fix, tuple(flagged[:MAX_NAMED]))
