"""`pchwatch-hub worker`"""

import argparse
import logging
import threading
import warnings

from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from pchwatch_hub.cli import settings as hub_settings
from pchwatch_hub.cli.log import start_logging
from pchwatch_hub.store.address import where
from pchwatch_hub.store.connection import connect
from pchwatch_hub.tasks.app import Tasks
from pchwatch_hub.tasks.buildbot import master_of

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    hub_settings.add_flags(
        parser,
        *("concurrency", "silent_after", "retention_days", "sightings"),
        *("buildbot_url", "buildbot_interval", "buildbot_rate"),
    )


def run(args: argparse.Namespace) -> int:
    settings = hub_settings.resolve(args)
    polling = f", and polling {master_of(settings).url}" if settings.buildbot_url else ""
    tasks = Tasks(connect(settings), settings)
    # Celery's warning about root is for those who accept pickles.
    warnings.simplefilter("ignore", SecurityWarning)
    # At each lost connection it would advise a setting that only late acknowledgement needs.
    warnings.simplefilter("ignore", CPendingDeprecationWarning)

    def on_ready(**_: object) -> None:
        log.info("judging reports from Redis at %s%s", where(settings), polling)
        threading.Thread(target=tasks.run_schedule, daemon=True).start()

    signals.setup_logging.connect(lambda **_: start_logging(), weak=False)
    signals.worker_ready.connect(on_ready, weak=False)
    worker = tasks.app.Worker(
        concurrency=settings.concurrency,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)
