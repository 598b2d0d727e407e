"""What every route works with: the settings, Redis and the task queue."""

import time
from collections.abc import Callable
from typing import TypeVar

from fastapi import Request

from pchwatch_hub.api.dispatcher import Dispatcher
from pchwatch_hub.api.gatherer import Gatherer
from pchwatch_hub.api.notifier import CommandNotifier
from pchwatch_hub.api.overload import Overload
from pchwatch_hub.api.threads import RedisThreads
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.services.exposition import Exposition
from pchwatch_hub.store.connection import connect
from pchwatch_hub.tasks.app import Tasks

T = TypeVar("T")


class Hub:
    """Agents, scrapes and people each have their own threads, so that none waits for another."""

    def __init__(self, settings: HubSettings) -> None:
        self.settings = settings
        self.redis = connect(settings)
        self.dispatcher = Dispatcher(Tasks(self.redis, settings))
        self.notifier = CommandNotifier(self.redis)
        self.call = RedisThreads(self.redis, 3).call  # more only fight over the GIL
        self.call_for_scrape = RedisThreads(self.redis, 1).call
        self.exposition = Exposition()
        self.gatherer = Gatherer(RedisThreads(self.redis, 1), settings, self.dispatcher)
        self.overload = Overload(RedisThreads(self.redis, 1), self.gatherer)

    async def look(self, view: Callable[..., T], *arguments: object) -> T:
        """For a view that says who is silent, and so takes that limit and the time."""
        return await self.call(view, *arguments, self.settings.silent_after, time.time())

    def start(self) -> None:
        self.notifier.start()
        self.dispatcher.start()
        self.gatherer.start()
        self.overload.start()


def hub_of(request: Request) -> Hub:
    hub: Hub = request.app.state.hub
    return hub
