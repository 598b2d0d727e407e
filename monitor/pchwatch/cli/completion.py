"""pchwatch completion"""

import argparse

from pchwatch.util.errors import OK


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def run(args: argparse.Namespace) -> int:
    import shtab

    from pchwatch.cli import make_parser

    parser = make_parser()
    _mark_paths(parser, {"DIR": shtab.DIRECTORY}, shtab.FILE)
    print(shtab.complete(parser, args.shell))
    return OK


def _mark_paths(parser: argparse.ArgumentParser, special: dict[str, object], file: object) -> None:
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _mark_paths(command, special, file)
        elif any(word in str(action.metavar) for word in ("DIR", "FILE", "PCH", "PATH")):
            vars(action)["complete"] = special.get(str(action.metavar), file)
