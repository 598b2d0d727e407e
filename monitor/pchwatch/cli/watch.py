"""pchwatch watch"""

import argparse
import logging
import os

from pchwatch.agent import exporter
from pchwatch.agent.loop import Agent
from pchwatch.builds.worker import identify
from pchwatch.cli import settings
from pchwatch.ledger.database import NewerLedger
from pchwatch.ledger.statedir import claimed_by_agent, open_ledger
from pchwatch.model.settings import AgentSettings
from pchwatch.protocol.wire import checked_name
from pchwatch.system.signals import on_end_in_thread
from pchwatch.util.errors import OK, PchwatchError
from pchwatch.util.text import printable

log = logging.getLogger("pchwatch")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directories",
        nargs="*",
        metavar="DIR",
        help="a build tree, a directory of them, or a Buildbot worker's base directory",
    )
    settings.add_flags(
        parser, *(each.name for each in settings.AGENT_SETTINGS if each.name != "dirs")
    )


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def run(args: argparse.Namespace) -> int:
    config = settings.resolve(args)
    directories = [os.path.abspath(each) for each in args.directories] or list(config.dirs)
    if not directories:
        raise PchwatchError("watch needs a DIR, or the setting `dirs`")
    for directory in directories:
        if os.path.exists(directory) and not os.path.isdir(directory):
            raise PchwatchError(f"{directory} is not a directory")
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    with claimed_by_agent(config.state_dir):
        _watch(directories, config)
    return OK


def _watch(directories: list[str], config: AgentSettings) -> None:
    identity = identify(list(map(os.path.realpath, directories)), config.worker, config.owner)
    ledger = open_ledger(config.state_dir)
    if isinstance(ledger.database.failure, NewerLedger):
        raise ledger.database.failure
    agent = Agent(directories, identity, ledger, config)
    url = exporter.serve(config.metrics, lambda: agent.view) if config.metrics else None
    uplink = None
    if config.hub:
        from pchwatch.hub_client.uplink import Uplink

        checked_name(identity.worker)
        uplink = Uplink(config, agent)
        agent.on_publish = uplink.publish
        uplink.start()
    on_end_in_thread(agent.stop)

    def announce() -> None:
        for directory in directories:
            absent = "" if os.path.isdir(directory) else ", which does not exist yet"
            log.info("watching %s%s", directory, absent)
        log.info("ready as worker %s%s", identity.worker, f"; metrics at {url}" if url else "")

    try:
        agent.run(announce)
    finally:
        if uplink:
            uplink.stop()
