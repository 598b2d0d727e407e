"""What the doctor looks at, and what it says."""

import json
import os
import shlex
from typing import Literal, NamedTuple

from pchwatch.builds.base import Step, Tree
from pchwatch.builds.generators import cmake_setting
from pchwatch.builds.shell import CompileCommand
from pchwatch.builds.toolchain import Toolchain
from pchwatch.checks.observation import Observation
from pchwatch.compilers.gnu_flags import language
from pchwatch.util.files import read_if_present


class Finding(NamedTuple):
    id: str
    severity: Literal["error", "unknown", "warning", "note"]  # an error means exposed
    message: str
    fix: str | None = None  # shell lines; what a person has to edit is a comment
    pchs: tuple[str, ...] = ()


class Subject(NamedTuple):
    """One PCH of a tree."""

    tree: Tree
    step: Step
    command: CompileCommand
    tools: Toolchain
    observation: Observation | None
    consumers: list[CompileCommand]

    @property
    def is_clang(self) -> bool:
        if self.observation and self.observation.evidence.compiler:
            return self.observation.evidence.compiler == "clang"
        real = os.path.realpath(self.tools.compiler or self.command.compiler)
        return "clang" in os.path.basename(real) or "-Xclang" in self.command.arguments

    @property
    def is_cmake(self) -> bool:
        return os.path.exists(f"{self.tree.root}/CMakeCache.txt")

    def adding_flags(self, flags: list[str]) -> str:
        """The line that adds compiler flags to this tree's configuration."""
        root = self.tree.root
        is_c = language(self.command.compiler, self.command.arguments) == "c"
        if self.is_cmake:
            name = "CMAKE_C_FLAGS" if is_c else "CMAKE_CXX_FLAGS"
            value = " ".join(filter(None, [cmake_setting(root, name), *flags]))
            return shlex.join(["cmake", f"-D{name}={value}", root])
        if options := read_if_present(f"{root}/meson-info/intro-buildoptions.json"):
            name = "c_args" if is_c else "cpp_args"
            present: list[str] = next(
                (each["value"] for each in json.loads(options) if each["name"] == name), []
            )
            return shlex.join(
                ["meson", "configure", root, f"-D{name}={shlex.join(present + flags)}"]
            )
        return f"# add to {'CFLAGS' if is_c else 'CXXFLAGS'}: {' '.join(flags)}"
