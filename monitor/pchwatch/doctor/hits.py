"""What has cost the recorded builds of the last week their hits, where that can be avoided."""

import time
from collections.abc import Iterator

from pchwatch.builds import toolchain
from pchwatch.builds.base import Step, Tree
from pchwatch.builds.recorded import command_of
from pchwatch.caches import registry as caches
from pchwatch.caches.base import Wasted
from pchwatch.ledger.entries import WEEK_SECONDS
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.findings import Finding
from pchwatch.model.limits import MAX_PAST_TREES
from pchwatch.model.misses import NOT_USED, Losses
from pchwatch.model.stores import health_of, in_words
from pchwatch.util.errors import PchwatchError, describe

_MOST_NOTES = 3


def examine(directory: str, ledger: Ledger) -> Iterator[Finding]:
    since = time.time() - WEEK_SECONDS
    builds = [each for each in ledger.lost_hits.since(since) if each.is_in(directory)]
    avoidable = [cause for each in builds for cause in each.losses.causes if cause.avoidable]
    is_reinstalled = any(each.id == "compiler-changed" for each in avoidable)
    for root, (origin, _) in ledger.lost_hits.examples(MAX_PAST_TREES) if avoidable else ():
        if not origin.compile or root not in builds[-1].trees:
            continue
        if command := command_of(Tree(root), Step("", "", "", None), origin):
            place, tools = caches.lookup_of(origin.compile).place, toolchain.identify(command)
            evicted = sum(each.evicted.get(place, 0) for each in builds)
            used = ledger.entries.used_bytes().get(place, 0)
            wasted = Wasted(is_reinstalled, toolchain.is_script(tools.compiler), evicted, used)
            try:
                yield from tools.open_cache(root, command).advisor.on_hits(wasted)
            except PchwatchError as error:
                yield Finding("not-examined", "unknown", f"Cannot tell: {describe(error)}.")
    if builds:
        yield from _of_the_last(builds[-1].losses)


def _of_the_last(losses: Losses) -> Iterator[Finding]:
    ailing = {health.detail: (use, health) for use in losses.stores if (health := health_of(use))}
    for use, health in ailing.values():
        message = f"In the last build, {in_words(use)}."
        yield Finding(f"store-{health.ailment}", "warning", message, health.fix)
    causes = [e for e in losses.causes if e.avoidable and e.detail not in ailing]
    for cause in (each for each in causes if each.detail.startswith(NOT_USED)):
        yield Finding("cache-not-used", "warning", f"In the last build, {cause.detail}.", cause.fix)
    told = (e for e in causes if e.id not in ("compiler-changed", "evicted"))
    for cause in [e for e in told if not e.detail.startswith(NOT_USED)][:_MOST_NOTES]:
        message = f"The last build lost hits ({cause.cost_in_words}): {cause.detail}."
        yield Finding("lost-hits", "note", message, cause.fix)
