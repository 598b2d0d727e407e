"""The arguments with which clang and GCC make and find compiled C++20 modules."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from pchwatch.compilers import gnu_arguments
from pchwatch.formats import module_map
from pchwatch.model.command import CompileCommand, Modules
from pchwatch.util.errors import CannotRun
from pchwatch.util.files import canonical, read_bytes, read_if_present

_OUTPUT, _MAPPER = "-fmodule-output", "-fmodule-mapper="
_GCC_REPOSITORY = "gcm.cache"
# What makes a source an interface or a partition, and so gives it a compiled module.
_DECLARATION = rb"(?m)^[ \t]*(export[ \t]+)?module[ \t]+([\w.]+)[ \t]*(?::[ \t]*([\w.]+))?"
_IMPORT = rb"(?m)^[ \t]*(?:export[ \t]+)?import[ \t]*(:?)[ \t]*([\w.]+)[ \t]*;"


class Moved(NamedTuple):
    flags: list[str]
    paths: Mapping[str, str]


def modules(command: CompileCommand) -> Modules:
    if _is_gcc(command):
        name, imported = _declared(command)
        known = _mapped(command)
        paths = (known[each] for each in (known if _mapper(command) else imported) if each in known)
        made = known.get(name) if name else None
        return Modules(made, tuple(each for each in paths if each != made))
    made, found = gnu_arguments.outputs(command).get("module"), []
    for word in command.flat_arguments:
        flag, _, value = word.partition("=")
        if flag == _OUTPUT:
            beside = gnu_arguments.outputs(command).get("object", "")
            made = value or f"{os.path.splitext(beside)[0]}.pcm"
        elif flag == "-fmodule-file":
            found.append(value.split("=", 1)[-1])
        elif flag == "-fprebuilt-module-path":
            names = (f"{value}/{each.replace(':', '-')}.pcm" for each in _declared(command)[1])
            found += [each for each in names if os.path.exists(os.path.join(command.cwd, each))]
    found += [
        each for each in gnu_arguments.sources(command.flat_arguments) if each.endswith(".pcm")
    ]
    made = made and _absolute(command, made)
    imported_paths = (_absolute(command, each) for each in found)
    return Modules(made, tuple(each for each in imported_paths if each != made))


def elsewhere(command: CompileCommand, directory: str) -> tuple[list[str], Moved]:
    """The arguments that stay, and those that have any module written in this directory."""
    made = modules(command).made
    paths = {made: f"{directory}/{os.path.basename(made)}"} if made else {}
    if not _is_gcc(command):
        kept = [each for each in command.flat_arguments if not each.startswith(_OUTPUT)]
        is_beside = made and len(kept) < len(command.flat_arguments)
        flags = [f"{_OUTPUT}={each}" for each in paths.values() if is_beside]
        return kept, Moved(flags, paths)
    with open(f"{directory}/mapper", "wb") as file:
        file.write(_mapper_for(command, directory, paths))
        os.fchmod(file.fileno(), 0o644)
    switches = ("-fmodules-ts", "-fmodules")
    given = [each for each in command.flat_arguments if each in switches]
    kept = [e for e in command.flat_arguments if e not in switches and not e.startswith(_MAPPER)]
    return kept, Moved([*given, f"{_MAPPER}{directory}/mapper"], paths)


def _mapper_for(command: CompileCommand, directory: str, moved: Mapping[str, str]) -> bytes:
    """GCC writes a module to where this text says. The first line for a name wins."""
    known = _mapped(command)
    lines = [f"{name} {moved[path]}" for name, path in known.items() if path in moved]
    if not lines:  # should it declare one after all, GCC renames that over one of these links
        for name, path in known.items():
            os.symlink(path, f"{directory}/{len(lines)}.link")
            lines.append(f"{name} {directory}/{len(lines)}.link")
    elif mapper := _mapper(command):  # a module holds its imports' paths as they are spelled
        lines.append(os.fsdecode(read_bytes(os.path.join(command.cwd, mapper))))
    else:
        lines += [f"$root {_GCC_REPOSITORY}", *(f"{n} {os.path.basename(known[n])}" for n in known)]
    return os.fsencode("\n".join([*lines, ""]))


def _is_gcc(command: CompileCommand) -> bool:
    """To clang, -fmodules means another kind of module, which it builds in a cache of its own."""
    is_clang = "clang" in os.path.basename(os.path.realpath(command.compiler))
    return not is_clang and not {"-fmodules-ts", "-fmodules"}.isdisjoint(command.flat_arguments)


def _mapper(command: CompileCommand) -> str | None:
    return gnu_arguments.value_of(command.flat_arguments, _MAPPER)


def _mapped(command: CompileCommand) -> dict[str, str]:
    """Each module that GCC can find, by name."""
    if mapper := _mapper(command):
        if (data := read_if_present(os.path.join(command.cwd, mapper))) is None:
            raise CannotRun("its module mapper is no file")
        return {name: _absolute(command, path) for name, path in module_map.parse(data).items()}
    top = os.path.join(command.cwd, _GCC_REPOSITORY)
    names = sorted(os.listdir(top)) if os.path.isdir(top) else []
    if own := _declared(command)[0]:  # a hit may have left it out
        names.append(f"{own.replace(':', '-')}.gcm")
    return {
        name.removesuffix(".gcm").replace("-", ":"): canonical(f"{top}/{name}")
        for name in names
        if name.endswith(".gcm")
    }


def _declared(command: CompileCommand) -> tuple[str | None, list[str]]:
    """The module that the source provides, and those that it imports itself."""
    source = ["", *gnu_arguments.sources(command.flat_arguments)][-1]
    path = os.path.join(command.cwd, source)
    text = (os.path.isfile(path) and not source.endswith(".pcm") and read_if_present(path)) or b""
    declared = set(re.findall(_DECLARATION, text))
    is_exported, module, part = map(
        os.fsdecode, declared.pop() if len(declared) == 1 else [b""] * 3
    )
    imported = [
        (f"{module}:" if colon else "") + os.fsdecode(name)
        for colon, name in re.findall(_IMPORT, text)
    ]
    if part or is_exported:
        return f"{module}:{part}" if part else module, imported
    return None, [*imported, *filter(None, [module])]


def _absolute(command: CompileCommand, path: str) -> str:
    return canonical(os.path.join(command.cwd, path))
