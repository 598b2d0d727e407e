"""`pchwatch-hub forget`"""

import argparse
import time

from pchwatch.protocol.wire import checked_name
from pchwatch.util.console import say
from pchwatch.util.errors import OK, PchwatchError
from pchwatch_hub.cli import settings as hub_settings
from pchwatch_hub.rules.records import AuditEntry, InboxItem
from pchwatch_hub.store import audit, connection, inbox, workers


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="WORKER")
    hub_settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    worker, now = checked_name(args.name), time.time()
    with (
        connection.session(hub_settings.resolve(args)) as redis,
        connection.transaction(redis) as transaction,
    ):
        if workers.record(redis, worker) is None:
            raise PchwatchError(f"no worker {worker!r} has reported")
        inbox.post_within(transaction, worker, InboxItem(now, forget=True))
        audit.write(transaction, AuditEntry(now, "pchwatch-hub", "worker-forgotten", worker=worker))
    say(f"{worker} will be forgotten in a moment; it comes back if it reports again")
    return OK
