"""CMake and Meson, which write a tree's manifests: what they chose, and how to change that."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence

from pchwatch.util.files import read_if_present
from pchwatch.util.masking import masked_text
from pchwatch.util.text import printable

PROGRAMS = frozenset({"cmake", "meson"})


class Generator:
    """Words the fixes for a tree that was written by hand. `language` is that of the PCH."""

    def __init__(self, root: str, language: str) -> None:
        self._root = root
        self._is_c = language == "c"

    def adding_flags(self, flags: Sequence[str]) -> str:
        return f"# add to {'CFLAGS' if self._is_c else 'CXXFLAGS'}: {' '.join(flags)}"

    def adding_a_launcher(self, name: str) -> str:
        return f'# put it in front of the compilers, as in CC="{name} cc" CXX="{name} c++"'

    def adding_edges(self, target: str, names: str) -> str | None:
        """None: the manifest itself has to change."""
        return None

    def disabling_pchs(self) -> str | None:
        return None

    def skipping_pch(self, name: str) -> str:
        return f"# or build {name} without the PCH"


class CMake(Generator):
    def adding_flags(self, flags: Sequence[str]) -> str:
        name = "CMAKE_C_FLAGS" if self._is_c else "CMAKE_CXX_FLAGS"
        present = cmake_setting(self._root, name) or ""
        if masked_text(present) == present:
            value = " ".join(filter(None, [present, *flags]))
            return shlex.join(["cmake", f"-D{name}={value}", self._root])
        # The line reads the present flags itself, since one may be secret.
        reading = shlex.join(["sed", "-n", f"s/^{name}:[A-Z]*=//p", f"{self._root}/CMakeCache.txt"])
        return f'cmake -D{name}="$({reading}) {" ".join(flags)}" {shlex.quote(self._root)}'

    def adding_edges(self, target: str, names: str) -> str | None:
        if not (owner := re.search(r"CMakeFiles/([^/]+)\.dir/", printable(target))):
            return None
        return (
            f"# in CMakeLists.txt, with GENERATOR the target that makes {names}:\n"
            f"#   add_dependencies({owner[1]} GENERATOR)"
        )

    def adding_a_launcher(self, name: str) -> str:
        options = (f"-DCMAKE_{each}_COMPILER_LAUNCHER={name}" for each in ("C", "CXX"))
        return shlex.join(["cmake", *options, self._root])

    def disabling_pchs(self) -> str:
        return shlex.join(["cmake", "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON", self._root])

    def skipping_pch(self, name: str) -> str:
        return f"{super().skipping_pch(name)} (the source property SKIP_PRECOMPILE_HEADERS)"


class Meson(Generator):
    def adding_flags(self, flags: Sequence[str]) -> str:
        import json

        stored = read_if_present(f"{self._root}/meson-info/intro-buildoptions.json") or b"[]"
        name = "c_args" if self._is_c else "cpp_args"
        values = {each["name"]: each["value"] for each in json.loads(stored)}
        value = shlex.join([*values.get(name, ()), *flags])
        if masked_text(value) != value:
            return f"# with `meson configure`, add to the option {name}: {' '.join(flags)}"
        return shlex.join(["meson", "configure", self._root, f"-D{name}={value}"])

    def adding_edges(self, target: str, names: str) -> str:
        return f"# in meson.build, add the custom_target that makes {names} to the target's sources"


def generator_of(root: str, language: str) -> Generator:
    if os.path.exists(f"{root}/CMakeCache.txt"):
        return CMake(root, language)
    return (Meson if os.path.isdir(f"{root}/meson-private") else Generator)(root, language)


def is_out_of_source(root: str) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(os.path.join(root, name))

    return has("meson-private") or (has("CMakeCache.txt") and not has("CMakeLists.txt"))


def source_directory(root: str) -> str | None:
    """That from which the tree was generated."""
    if stored := read_if_present(f"{root}/meson-info/meson-info.json"):
        import json

        with contextlib.suppress(ValueError, LookupError, TypeError):
            return str(json.loads(stored)["directories"]["source"])
    return cmake_setting(root, "CMAKE_HOME_DIRECTORY")


def is_of_a_probe(directory: str) -> bool:
    """A generator tries the compiler out in a directory with a new name each time."""
    return bool(re.search(r"/CMakeFiles/(CMakeScratch|CMakeTmp)\b|/meson-private/tmp", directory))


def directories_named(program: str, arguments: Sequence[str]) -> list[str]:
    """`cmake -B DIR` and `cmake --build DIR` stay in the directory that they started in."""
    return [word.removeprefix("-B") for word in arguments] if program == "cmake" else []


def configured_tool(root: str) -> str | None:
    """The ninja or make that CMake chose. Another ninja version may discard the build log."""
    tool = cmake_setting(root, "CMAKE_MAKE_PROGRAM")
    return tool if tool and os.path.exists(tool) else None


def cmake_setting(root: str, name: str) -> str | None:
    cache = os.fsdecode(read_if_present(os.path.join(root, "CMakeCache.txt")) or b"")
    found = re.search(rf"^{name}:\w+=(.*?)\r?$", cache, re.M)
    return found[1] if found else None
