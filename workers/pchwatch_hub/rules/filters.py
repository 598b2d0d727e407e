"""What a person wants to see of a list. Pure.

Each field of a filter has the name of its parameter in a URL. An empty one admits all.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from pchwatch_hub.rules.pipelines import Pipeline
from pchwatch_hub.rules.records import AuditEntry

UNHEALTHY = "unhealthy"  # stands for each state of a worker but `ok` and `empty`
INCIDENT_STATES = ("open", "closed", "expired")
PIPELINE_STATES = ("fallen",)


class Filter(NamedTuple):
    """Of workers, or of incidents."""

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
        return (
            (not self.q or _has_words(self.q, worker, bot_owner, *builders, *more_texts))
            and self.worker in ("", worker)
            and (not self.owner or self.owner.casefold() in _names_in(bot_owner))
            and (not self.builder or self.builder in builders)
            and (not self.state or self.state in states)
        )


class BuildFilter(NamedTuple):
    project: str = ""
    builder: str = ""
    branch: str = ""
    worker: str = ""

    def admits(self, project: str, builder: str) -> bool:
        return self.project in ("", project) and self.builder in ("", builder)


class PipelineFilter(NamedTuple):
    q: str = ""
    project: str = ""
    state: str = ""

    def admits(self, pipeline: Pipeline) -> bool:
        is_named = self.project in ("", pipeline.project) and _has_words(self.q, pipeline.name)
        return is_named and (not self.state or pipeline.fall is not None)


class OnePipeline(NamedTuple):
    project: str = ""
    builder: str = ""
    branch: str = ""  # of the builds that are listed


class AuditFilter(NamedTuple):
    q: str = ""
    actor: str = ""
    action: str = ""
    worker: str = ""
    incident: str = ""

    def admits(self, entry: AuditEntry) -> bool:
        return (
            self.actor in ("", entry.actor)
            and self.action in ("", entry.action)
            and self.worker in ("", entry.worker)
            and self.incident in ("", *map(str, entry.incidents))
            and _has_words(self.q, entry.actor, entry.action, entry.worker or "", entry.detail)
        )


def _has_words(words: str, *texts: str) -> bool:
    text = "\n".join(texts).casefold()
    return all(word in text for word in words.casefold().split())


def owners_of(bot_owner: str) -> list[str]:
    return [each.strip() for each in bot_owner.split(",") if each.strip()]


@lru_cache(maxsize=4096)
def _names_in(bot_owner: str) -> set[str]:
    """As for alerts: one of its owners whole, or that one's name or address, in any case."""
    whole = owners_of(bot_owner.casefold())
    parts = (part.strip(" >") for each in whole for part in each.split("<"))
    return {bot_owner.casefold(), *whole, *parts}
