"""`pchwatch-hub`. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import os
import sys
from collections.abc import Collection, Sequence
from importlib import import_module

from pchwatch import __version__
from pchwatch.util.errors import BAD_INPUT, PchwatchError, describe
from pchwatch.util.text import printable

_COMMANDS = {
    "serve": "serve the API, the pages and /metrics",
    "worker": "run the Celery worker that judges reports",
    "token": "add, list, revoke and export tokens",
    "forget": "drop all that is known of a retired worker",
    "alertmanager": "generate Alertmanager routing from an owners file",
}
_EXTRA = set("celery fastapi jinja2 kombu markupsafe redis starlette uvicorn yaml".split())  # noqa: SIM905


def make_parser(load: Collection[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Only the commands in `load` are imported."""
    parser = argparse.ArgumentParser(prog="pchwatch-hub", description="A fleet's pchwatch hub.")
    parser.add_argument("--version", action="version", version=f"pchwatch-hub {__version__}")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in load:
            module = import_module(f"pchwatch_hub.cli.{name}")
            module.configure(command)
            command.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    try:
        args = make_parser(load=words[:1]).parse_args(words)
        status: int = args.handler(args)
        sys.stdout.flush()
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        return _fail(f"needs {error.name}: install pchwatch with its extra, as 'pchwatch[hub]'")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (PchwatchError, OSError) as error:
        return _fail(describe(error))
    except KeyboardInterrupt:
        return 130
    return status


def _fail(message: str) -> int:
    print(f"pchwatch-hub: {printable(message)}", file=sys.stderr)
    return BAD_INPUT
