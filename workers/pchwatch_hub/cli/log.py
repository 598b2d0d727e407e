"""The log of the commands that keep running."""

import logging


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("pchwatch_hub").setLevel(logging.INFO)
