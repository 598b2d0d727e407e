"""The `Cache` of a command that uses none."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from pchwatch.caches.base import Advisor, Cache, Hole, Overwriter, Usage
from pchwatch.model.findings import Finding, Project


class NoCache(Cache):
    name = "none"

    @cached_property
    def overwriter(self) -> Overwriter:
        return Overwriter()

    @cached_property
    def advisor(self) -> Advisor:
        return _NoAdvice(self.command)

    def holds_pchs(self) -> bool:
        return False

    def overlooks_modules(self) -> bool:
        return False

    def key_covers_output(self) -> bool:
        return False


class _NoAdvice(Advisor):
    def on_pchs(self, usage: Usage, project: Project) -> Iterable[Finding]:
        return ()

    def closing(self, hole: Hole, files: Sequence[str]) -> str | None:
        return None
