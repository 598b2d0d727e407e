"""`pchwatch-hub token`"""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator

from pchwatch.protocol import codec
from pchwatch.protocol.wire import MAX_LABEL, checked_name
from pchwatch.system.locks import locked
from pchwatch.util.atomic import replacing
from pchwatch.util.console import print_json, say
from pchwatch.util.errors import OK, PchwatchError
from pchwatch_hub.cli import settings as hub_settings
from pchwatch_hub.rules.records import ROLES, Token
from pchwatch_hub.store import connection, tokens
from pchwatch_hub.store.connection import Connection


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    add = actions.add_parser("add", help="make a token, and print it once")
    add.add_argument("name", metavar="NAME", help="for an agent, its worker's name")
    add.add_argument("--role", choices=ROLES, required=True)
    add.add_argument(
        "--worker",
        action="append",
        default=[],
        metavar="NAME",
        help="a worker that an operator may invalidate (repeatable); an agent's, if not NAME",
    )
    add.add_argument("--owner", metavar="NAME", help="an agent's owner, whatever it reports")
    listing = actions.add_parser("list", help="show the tokens in force, without their secrets")
    listing.add_argument("--json", action="store_true", help="print one JSON object")
    revoke = actions.add_parser("revoke", help="revoke a token at once")
    revoke.add_argument("name", metavar="NAME")
    export = actions.add_parser("export", help="print the tokens' hashes, for --tokens-file")
    for each, action in ((add, _add), (listing, _list), (revoke, _revoke), (export, _export)):
        hub_settings.add_flags(each, "tokens_file")
        each.set_defaults(action=action)


def run(args: argparse.Namespace) -> int:
    settings = hub_settings.resolve(args)
    with connection.session(settings) as redis:
        if settings.tokens_file:
            tokens.restore(redis, tokens.read_backup(settings.tokens_file))
        args.action(redis, args, settings.tokens_file)
    return OK


def _add(redis: Connection, args: argparse.Namespace, backup: str | None) -> None:
    name = checked_name(args.name, "a token's name")
    workers = tuple(dict.fromkeys(map(checked_name, args.worker)))
    if args.role == "agent" and len(workers) > 1:
        raise PchwatchError("an agent's token speaks for one worker")
    if args.role == "operator" and not workers:
        raise PchwatchError("an operator needs --worker, once for each worker it may invalidate")
    if args.role in ("viewer", "admin") and workers:
        raise PchwatchError(f"--worker does not narrow the role {args.role}; leave it out")
    if args.owner is not None and (args.role != "agent" or not 0 < len(args.owner) <= MAX_LABEL):
        raise PchwatchError(f"--owner is for an agent, and takes 1 to {MAX_LABEL} characters")
    if args.role == "agent":
        workers = workers or (name,)
    with _backing_up(redis, backup):
        print(tokens.add(redis, Token(name, args.role, time.time(), workers, args.owner)))


def _revoke(redis: Connection, args: argparse.Namespace, backup: str | None) -> None:
    with _backing_up(redis, backup):
        tokens.revoke(redis, args.name)


def _list(redis: Connection, args: argparse.Namespace, _: str | None) -> None:
    in_force = sorted(each for each in tokens.every(redis).values() if each.revoked_at is None)
    if args.json:
        print_json(tokens=codec.to_data(in_force, every_field=True))
        return
    width = max((len(each.name) for each in in_force), default=0)
    for each in in_force:
        day = time.strftime("%Y-%m-%d", time.gmtime(each.created_at))
        say(f"{each.name:{width}}  {each.role:8}  {day}  {', '.join(each.workers)}".rstrip())


def _export(redis: Connection, *_: object) -> None:
    sys.stdout.buffer.write(tokens.export(redis))


@contextlib.contextmanager
def _backing_up(redis: Connection, path: str | None) -> Iterator[None]:
    """Rewrite the backup after a change. A file that cannot be written stops the change."""
    if path is None:
        yield
        return
    with locked(os.path.dirname(path), wait=True), replacing(path) as stream:
        yield
        stream.write(tokens.export(redis))
