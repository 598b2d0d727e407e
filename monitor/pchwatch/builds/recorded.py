"""Trees and commands as the build record saw them. It beats what build files say."""

import os
import shlex
from collections.abc import Sequence
from itertools import pairwise

from pchwatch.builds import generators, toolchain
from pchwatch.builds.base import OBJECT_SUFFIXES, Step, Tree
from pchwatch.builds.loose import LooseFiles
from pchwatch.builds.registry import is_generated
from pchwatch.builds.shell import parse
from pchwatch.caches import registry as caches
from pchwatch.caches.credentials import unmasked
from pchwatch.compilers import registry as compilers
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.record import COMPILE_VARIABLES, Compile, Origin
from pchwatch.system import traces
from pchwatch.util.files import canonical, stamp_or_none
from pchwatch.util.masking import MASK, without_credentials


class RecordedTree(LooseFiles):
    """PCHs that only the build record explains, as when a script compiles them."""

    has_build = True


def command_of(
    tree: Tree, step: Step, origin: Origin | None, may_run: bool = False
) -> CompileCommand | None:
    planned = tree.command(step, origin, may_run)
    command = as_recorded(origin.compile, planned) if origin and origin.compile else None
    command = command or planned
    if command is None or origin is None:
        return command
    command = command._replace(inherited=inherited_from(origin))
    may_be_bare = command is not planned and not command.cache
    if origin.compile and may_be_bare and not toolchain.identify(command).cache:
        # The cache posed as the compiler, on a PATH that we did not get to see.
        call = origin.compile._replace(words=[origin.compile.cache, *origin.compile.words])
        named = as_recorded(call, None)
        return named and named._replace(inherited=command.inherited)
    return command


def inherited_from(origin: Origin | None) -> Variables | None:
    """What turns our own environment into the build's, as far as that was kept."""
    if origin is None or (origin.variables is None and origin.compile is None):
        return None
    kept = dict(origin.variables or {})
    absent = [*COMPILE_VARIABLES] if origin.variables is not None else []
    absent += caches.kept_variables(os.environ)
    if call := origin.compile:  # its own settings have the last word
        own = caches.kept_variables(kept, call.cache)
        kept = {name: value for name, value in kept.items() if name not in own}
        kept |= {name: value for name, value in call.variables.items() if name != "PWD"}
    variables: dict[str, str | None] = {**dict.fromkeys(absent), **kept}
    return variables | {name: unmasked(name, kept[name]) for name in kept if MASK in kept[name]}


def recorded_users(origin: Origin | None) -> list[CompileCommand]:
    found = (
        (parse(shlex.join(words), cwd) for cwd, *words in origin.user_commands) if origin else ()
    )
    return list(filter(None, found))


def pch_made_by(call: Compile) -> str | None:
    flag = compilers.SIDE_EFFECT_FLAG.decode()
    if call.output.endswith(OBJECT_SUFFIXES) and flag not in "".join(call.words):
        return None
    if traces.DRAFTS_PREFIX in call.output:
        return None
    command = as_recorded(call, None)
    made = compilers.by_command(command).syntax.outputs(command) if command else {}
    return canonical(made["pch"]) if "pch" in made else None


def output_of(call: Compile) -> str | None:
    """The object or module, as the call spells it. A cache logs none where it cannot cache."""
    if call.output or {"-c", "/c", "--precompile"}.isdisjoint(call.words):
        return call.output or None
    command = as_recorded(call, None)
    made = compilers.by_command(command).syntax.outputs(command) if command else {}
    return made.get("object") or made.get("module")


def source_of(call: Compile) -> str | None:
    """As the call spells it. A cache may give up before it logs that."""
    command = None if call.source else as_recorded(call, None)
    found = compilers.by_command(command).syntax.sources(command.flat_arguments) if command else []
    return call.source or (found[0] if len(found) == 1 else None)


def is_a_probe(call: Compile) -> bool:
    """Whether it only tries the compiler out, as configure, CMake, Meson and Kbuild do."""
    if generators.is_of_a_probe(call.cwd) or "autoconf_test" in call.events:
        return True
    is_a_test = os.path.basename(call.source).startswith("conftest.")
    is_void = (
        word == os.devnull and flag[:2] not in ("-M", "-i") for flag, word in pairwise(call.words)
    )
    return is_a_test or (os.devnull in call.words and any(is_void))


def could_have_hit(call: Compile) -> bool:
    return call.result == "hit" or not (call.result in ("failed", "unknown") or is_a_probe(call))


def objects_since(root: str, time_ns: int) -> list[str]:
    """Those of a tree that does not list its own. A generated tree inside it is another's."""
    found = []
    for place, directories, names in os.walk(root):
        if place != root and is_generated(place):
            directories.clear()
        else:
            found += [f"{place}/{name}" for name in names if name.endswith(OBJECT_SUFFIXES)]
    return [path for path in found if (at := stamp_or_none(path)) and at.mtime_ns >= time_ns]


def makes(command: CompileCommand, path: str) -> bool:
    made = compilers.by_command(command).syntax.outputs(command).values()
    return os.path.realpath(path) in map(os.path.realpath, made)


def as_recorded(call: Compile, planned: CompileCommand | None) -> CompileCommand | None:
    words, is_exact = list(call.words), call.is_exact
    if planned and planned.needs_shell:
        planned = None
    if planned:
        known = [planned.compiler, *planned.arguments]
        settings = map("=".join, planned.cache_settings.items())
        known[:0] = [words[0], *settings] if planned.cache else []
        if " ".join(map(without_credentials, known)) == " ".join(words):
            words, is_exact = known, True
    if not is_exact:
        words = _rejoined(call, words)
    if any(MASK in word for word in words):
        return None
    given = planned.environment if planned else {}
    if planned and given and toolchain.identify(planned).wrappers:  # they may have changed these
        given = {name: given[name] for name in given.keys() - caches.kept_variables(given)}
    prefix = ["env", *map("=".join, given.items())] if given else []
    directory = shlex.quote(call.variables.get("PWD", call.cwd))
    command = parse(f"cd {directory} && {shlex.join(prefix + words)}", call.cwd)
    return command and command._replace(is_observed=is_exact)


def _rejoined(call: Compile, words: Sequence[str]) -> list[str]:
    """Undo the splitting of words that held a space.

    A cache takes one source only, so any other word that is no option is the rest of the word
    before it. A repair still holds the result against the build's key and the old PCH's options.
    """
    joined: list[str] = []
    for word in words:
        last = joined[-1] if joined else ""
        is_inside = last.count('"') % 2 or any(
            f"{name} ".startswith(f"{last} {word} ") for name in (call.source, call.output)
        )
        joined[-1:] = [f"{last} {word}"] if is_inside else [*joined[-1:], word]
    if not (command := parse(shlex.join(joined), call.cwd)):
        return joined
    syntax = compilers.by_command(command).syntax
    compiled = syntax.sources(command.arguments)
    if len(compiled) < 2:
        return joined
    result = joined[: len(joined) - len(command.arguments)]
    source = os.path.realpath(os.path.join(call.cwd, call.source))
    for option in syntax.options(command.arguments):
        starts_source = f"{source} ".startswith(
            f"{os.path.realpath(os.path.join(call.cwd, option[0]))} "
        )
        if option[0] in compiled and not starts_source:
            result[-1] += f" {option[0]}"
        else:
            result += option
    return result
