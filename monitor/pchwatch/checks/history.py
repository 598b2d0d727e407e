"""Add to a look at a PCH what earlier looks have put on record."""

from typing import Protocol

from pchwatch.checks.observation import Observation
from pchwatch.model.evidence import Difference, Evidence
from pchwatch.model.record import Doubt, Origin, Recalled
from pchwatch.system import traces
from pchwatch.util.files import Stamp, hash_file


class History(Protocol):
    def hash_of(self, path: str, stamp: Stamp) -> str: ...

    def origin(self, pch: str, stamp: Stamp) -> Origin | None: ...

    def doubt_about(self, pch: str, stamp: Stamp | None) -> Doubt | None: ...

    def recall(self, evidence: Evidence) -> Recalled: ...


class NoHistory:
    """Hashes files, and remembers nothing."""

    def hash_of(self, path: str, stamp: Stamp) -> str:
        return hash_file(path)

    def origin(self, pch: str, stamp: Stamp) -> Origin | None:
        return None

    def doubt_about(self, pch: str, stamp: Stamp | None) -> Doubt | None:
        return None

    def recall(self, evidence: Evidence) -> Recalled:
        return Recalled()


def with_history(observation: Observation, history: History) -> Observation:
    pch, built = observation.path, observation.stamps.get(observation.path)
    doubt = history.doubt_about(pch, built)
    proof, before = history.recall(observation.evidence)
    why = (doubt and doubt.why) or traces.doubt_about(pch, built)
    observation = observation.with_evidence(cache_doubt=why, deep=proof)
    if before is None:
        return observation
    changed = [
        Difference(path, "hash", old, new[: len(old)])
        for path, old, new in zip(observation.inputs, before, observation.hashes, strict=False)
        if not new.startswith(old) and len(before) == len(observation.hashes)
    ]
    return observation.with_evidence(
        seen_with_other_inputs=True, changed_since_seen=observation.explain(changed)
    )
