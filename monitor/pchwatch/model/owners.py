"""Whom to tell about a worker."""

import re

MAX_LABEL = 200


def owners_in(admin: str) -> str:
    """Buildbot's info/admin as the label `bot_owner`, for the agent and the hub alike."""
    owners = (" ".join(each.split()) for each in re.split(r"[,\r\n]", admin))
    # A new worker's file holds a placeholder.
    return ", ".join(each for each in owners if each and "youraddress.invalid" not in each)[
        :MAX_LABEL
    ]
