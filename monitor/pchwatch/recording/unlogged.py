"""What can be known of the compiles that no log tells of: their files, and the cache's totals."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pchwatch.builds.base import Tree
from pchwatch.builds.recorded import objects_since
from pchwatch.builds.toolchain import identify
from pchwatch.caches import registry as caches
from pchwatch.caches.base import Cache
from pchwatch.checks.audit import Audit
from pchwatch.model.misses import Counts, Reason
from pchwatch.recording.step import RecordedStep
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import is_within_any, read_if_present, stamp_or_none

_LOOKED_UP = ("hit", "miss", "unknown")


class Use(NamedTuple):
    """Files that the step has made through one cache, with no log of their compiles."""

    cache: Cache
    outputs: list[str]


class UnloggedWork:
    def __init__(
        self, step: RecordedStep, trees: Sequence[Tree], audits: Sequence[Audit], ours: Counter[str]
    ) -> None:
        """`trees` are all that the step has built, whether or not they have anything to audit.

        `ours` are the hits, by cache, with which repairs proved their cures while it ran.
        """
        self._ours = ours
        self._step, self._audits = step, audits
        self._hand_written = [each for each in trees if not each.lists_users]
        generated = [each.root for each in trees if each.lists_users]
        # Whether a compile through a cache could have come and gone without our knowing.
        self.has_unknown_commands = (
            not trees
            or bool(self._hand_written)
            or not all(is_within_any(each, generated) for each in step.tool_directories)
        )
        self.logged = step.tally.results()
        self.uses = [*self._by_commands(), *self._by_mention()]

    def possible_hits(self, settled: Collection[str]) -> Counter[str]:
        """By cache, the most that may have been hits. `settled` files have had their proof."""
        found: Counter[str] = Counter()
        for name in (*caches.CACHES, caches.UNKNOWN):
            uses = [e for e in self.uses if e.cache.name == name and not refusal_of(e.cache)]
            outputs = [path for each in uses for path in each.outputs]
            found[name] = left = sum(path not in settled for path in outputs)
            counts = self._counted_beyond_the_log(name)
            if counts is None or not (outputs or (counts.hits and self._may_be_the_steps(name))):
                continue
            lookups = counts.hits + counts.misses
            if lookups + sum(counts.refusals.values()) >= len(outputs):  # it has counted them all
                found[name] = min(counts.hits, left + max(0, lookups - len(outputs)))
        return +found

    def _by_commands(self) -> Iterator[Use]:
        for audit in self._audits:
            root, uses = audit.tree.root, dict[object, Use]()
            for output, each in audit.screened.items():
                if each.set_up and each.set_up.tools.cache and self._is_unlogged(output):
                    tools, command = each.set_up.tools, each.set_up.command
                    key = (tools.cache, tools.cache_program, *command.variables.items())
                    if key not in uses:
                        uses[key] = Use(tools.open_cache(root, command), [])
                    uses[key].outputs.append(output)
            yield from uses.values()
            for path, pch in audit.pchs.items():
                if pch.evidence.cache and pch.command and self._is_unlogged(path):
                    yield Use(identify(pch.command).open_cache(root, pch.command), [path])

    def _by_mention(self) -> Iterator[Use]:
        """In a hand-written tree with no log at all, any object may have come from its cache."""
        for tree in self._hand_written:
            if self._step.tally.objects_in(tree.root) or not self._strays[tree.root]:
                continue
            origin = self._step.origin_in(tree.root)
            compilers = [(origin.variables or {}).get(name, "") for name in ("CC", "CXX")]
            texts = [os.fsdecode(read_if_present(each) or b"") for each in tree.manifests]
            words = [*self._step.command, *self._step.caches_seen, *origin.tool_arguments]
            named = re.findall(r"\b\w+\b(?![/.])", " ".join([*words, *compilers, *texts]))
            if name := next((each for each in named if each in caches.CACHES), None):
                yield Use(self._step.caches[name], self._strays[tree.root])

    def _counted_beyond_the_log(self, name: str) -> Counts | None:
        """A call whose result is not known is on record already, as one that may have hit."""
        for cache, before, after, _ in sorted(self._step.counted, key=lambda e: not e.is_seen):
            if cache.name == name and after:
                counts, logged = after.since(before), self._step.tally.results_by_cache
                hits, misses, unknown = (logged[name, after.name, each] for each in _LOOKED_UP)
                hits += self._ours[name]
                hits, misses = max(0, counts.hits - hits), max(0, counts.misses - misses)
                beyond = max(0, hits + misses - unknown)
                return counts._replace(hits=min(hits, beyond), misses=beyond - min(hits, beyond))
        return None

    def _may_be_the_steps(self, name: str) -> bool:
        """Other builds move a cache's totals too, so they count only where our record has a gap."""
        step = self._step
        if not self.has_unknown_commands:
            return False
        if step.troubles or any(self._strays.values()):
            return True
        is_seen = any(each.is_seen and each.cache.name == name for each in step.counted)
        would_show = caches.kind_of(name).logs or name not in step.caches_seen
        if is_seen or (would_show and step.tally.compiles.results):
            return False
        trees = self._hand_written
        return name in step.caches_seen or not trees or any(map(self._has_changed, trees))

    @cached_property
    def _strays(self) -> dict[str, list[str]]:
        """By hand-written tree: the objects that the step has made there, and nothing explains."""
        taken = {*self.logged, *(path for each in self._audits for path in each.screened)}
        found = {}
        for root in sorted((each.root for each in self._hand_written), key=len):  # some are nested
            found[root] = sorted(set(objects_since(root, self._step.started_ns)) - taken)
            taken.update(found[root])
        return found

    def _has_changed(self, tree: Tree) -> bool:
        """A file that came and went still shows in the time of its directory."""
        stamps = (stamp_or_none(place) for place, _, _ in os.walk(tree.root))
        return any(each and each.mtime_ns >= self._step.started_ns for each in stamps)

    def _is_unlogged(self, output: str) -> bool:
        return output not in self.logged and self._step.has_made(output)


def refusal_of(cache: Cache) -> Reason | None:
    try:
        return cache.silent_refusal()
    except (PchwatchError, OSError):
        return None
