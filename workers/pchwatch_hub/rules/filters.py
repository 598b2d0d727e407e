"""Which workers and incidents a person wants to see. Pure."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple


class Filter(NamedTuple):
    """Each field has the name of its parameter in a URL. An empty one admits all."""

    q: str = ""  # words, each of which some name or path must hold
    worker: str = ""
    owner: str = ""
    builder: str = ""
    state: str = ""

    def admits(
        self,
        worker: str,
        bot_owner: str,
        builders: Collection[str],
        states: Collection[str],
        more_texts: Iterable[str] = (),
    ) -> bool:
        if self.q:
            text = "\n".join((worker, bot_owner, *builders, *more_texts)).casefold()
            if not all(word in text for word in self.q.casefold().split()):
                return False
        return (
            self.worker in ("", worker)
            and (not self.owner or self.owner.casefold() in _names_in(bot_owner))
            and (not self.builder or self.builder in builders)
            and (not self.state or self.state in states)
        )


def owners_of(bot_owner: str) -> list[str]:
    return [each.strip() for each in bot_owner.split(",") if each.strip()]


@lru_cache(maxsize=4096)
def _names_in(bot_owner: str) -> set[str]:
    """As for alerts: one of its owners whole, or that one's name or address, in any case."""
    whole = owners_of(bot_owner.casefold())
    parts = (part.strip(" >") for each in whole for part in each.split("<"))
    return {bot_owner.casefold(), *whole, *parts}
