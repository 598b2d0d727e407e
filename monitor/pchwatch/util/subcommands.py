"""A command made of subcommands. Each is a module with `configure(parser)` and `run(args)`."""

import argparse
import gc
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import NamedTuple

from pchwatch import __version__
from pchwatch.util.console import open_closed_streams
from pchwatch.util.errors import BAD_INPUT, PchwatchError, describe
from pchwatch.util.text import printable

_IS_LINUX = sys.platform == "linux"
_OBJECTS_PER_COLLECTION = 20_000


class Subcommand(NamedTuple):
    summary: str
    examples: Sequence[str] = ()  # each the words that follow the subcommand's name
    elsewhere: str | None = None  # its module on systems other than Linux. None: it refuses there


class Program:
    def __init__(
        self,
        name: str,
        package: str,
        groups: Mapping[str, Mapping[str, Subcommand]],
        description: str,
        epilog: str = "",
    ) -> None:
        self._name = name
        self._package = package
        self._groups = groups
        self._commands = {name: each for group in groups.values() for name, each in group.items()}
        self._description = description
        self._epilog = epilog

    def make_parser(self, load: Collection[str] | None = None) -> argparse.ArgumentParser:
        """Only the subcommands in `load` are imported, which keeps `check` quick to start."""
        loaded = [name for name in self._commands if load is None or name in load]
        more = f"`{self._name} COMMAND --help` gives its flags, and examples."
        parser = argparse.ArgumentParser(
            self._name,
            description=self._overview(),
            epilog=f"{self._epilog}\n\n{more}".lstrip(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("--version", action="version", version=f"{self._name} {__version__}")
        commands = parser.add_subparsers(
            dest="subcommand", metavar="COMMAND", required=True, help="one of those above"
        )
        # With none to load, all are listed, for the error.
        for name in loaded or self._commands:
            summary, examples, elsewhere = self._commands[name]
            lines = "".join(f"\n  {self._name} {name} {each}".rstrip() for each in examples)
            command = commands.add_parser(
                name,
                description=f"{summary[0].upper()}{summary[1:]}.",
                epilog=lines and f"examples:{lines}",
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
            if loaded:
                module = import_module(f"{self._package}.{name if _IS_LINUX else elsewhere}")
                module.configure(command)
                command.set_defaults(handler=module.run)
        return parser

    def _overview(self) -> str:
        """Argparse cannot put subcommands under headings."""
        width = max(map(len, self._commands))
        parts = [self._description]
        for heading, group in self._groups.items():
            rows = (f"\n    {name:{width}}  {each.summary}" for name, each in group.items())
            parts.append(heading + "".join(rows))
        return "\n\n".join(parts)

    def main(self, argv: Sequence[str] | None = None) -> int:
        open_closed_streams()
        words = sys.argv[1:] if argv is None else list(argv)
        command = self._commands.get(words[0]) if words else None
        if command and not (_IS_LINUX or command.elsewhere):
            return self.fail(f"`{words[0]}` works only on Linux")
        # Without this, `check` and a `run` with nothing to do miss their targets for time.
        gc.disable()  # importing makes many objects and no garbage
        args = self.make_parser(load=words[:1]).parse_args(words)
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.enable()
        try:
            status: int = args.handler(args)
            sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (PchwatchError, OSError) as error:
            return self.fail(describe(error))
        except KeyboardInterrupt:
            return 130
        gc.freeze()  # spares the collection at exit, which is a noticeable part of a `check`
        return status

    def fail(self, message: str) -> int:
        print(f"{self._name}: {printable(message)}", file=sys.stderr)
        return BAD_INPUT
