"""What several subcommands need: a log, and a Redis whose failure is one line."""

import argparse
import contextlib
import logging
from collections.abc import Iterator

from redis import RedisError

from pchwatch.util.errors import PchwatchError
from pchwatch_hub.store.connection import Redis, connect, where


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("pchwatch_hub").setLevel(logging.INFO)


@contextlib.contextmanager
def redis_session(settings: argparse.Namespace) -> Iterator[Redis]:
    try:
        with connect(settings) as redis:
            yield redis
    except RedisError as error:
        raise PchwatchError(f"cannot use Redis at {where(settings)}: {error}") from None
