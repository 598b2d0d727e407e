"""compile_commands.json. It gives the commands of a tree whose build system is not known."""

import os
import shlex
from collections.abc import Iterator, Sequence

from pchwatch.builds.base import Step
from pchwatch.builds.loose import LooseFiles
from pchwatch.builds.recorded import makes
from pchwatch.builds.shell import parse
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Origin
from pchwatch.util.errors import FormatError, describe
from pchwatch.util.files import read_if_present
from pchwatch.util.text import decode_saved

_NAME = "compile_commands.json"


class CompdbTree(LooseFiles):
    def __init__(self, root: str, pchs: Sequence[str]) -> None:
        super().__init__(root, pchs)
        self.note_manifest(_NAME)
        self._commands = _commands_for(root, pchs)
        self.has_build = bool(self._commands)

    def command(
        self, step: Step, origin: Origin | None = None, may_run: bool = False
    ) -> CompileCommand | None:
        return self._commands.get(step.output)


def command_for(root: str, pch: str) -> CompileCommand | None:
    """For a tree that has another source of commands, where a damaged file is no matter."""
    try:
        return _commands_for(root, [pch]).get(pch)
    except (FormatError, OSError):
        return None


def all_commands(root: str) -> list[str]:
    """Each as a shell command that starts in `root`."""
    listed = entries(read_if_present(os.path.join(root, _NAME)) or b"[]")
    return [f"cd {shlex.quote(os.path.join(root, place))} && {text}" for place, text in listed]


def _commands_for(root: str, pchs: Sequence[str]) -> dict[str, CompileCommand]:
    found = {}
    for text in all_commands(root):
        for pch in (each for each in pchs if os.path.basename(each).partition(".gch")[0] in text):
            if (command := parse(text, root)) and makes(command, pch):
                found[pch] = command
    return found


def entries(data: bytes) -> Iterator[tuple[str, str]]:
    """The directory and the shell command of each compile. No shell expands what it lists."""
    import json

    try:
        for each in json.loads(decode_saved(data, "surrogateescape")):
            words = each["arguments"] if "arguments" in each else shlex.split(each["command"])
            yield os.fspath(each["directory"]), shlex.join(words)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"{_NAME} is not a list of compile commands: {describe(error)}") from None
