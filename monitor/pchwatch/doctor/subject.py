"""What the doctor looks at."""

from typing import Any, NamedTuple

from pchwatch.builds.base import Step, Tree
from pchwatch.builds.generators import Generator
from pchwatch.checks.observation import Observation
from pchwatch.compilers.base import Compiler
from pchwatch.model.command import CompileCommand


class Subject(NamedTuple):
    """One PCH of a tree."""

    tree: Tree
    step: Step
    command: CompileCommand
    compiler: Compiler[Any]
    generator: Generator
    observation: Observation | None
    consumers: list[CompileCommand]
