"""What the fleet has seen of one PCH with one set of inputs, and how that pair is named."""

import hashlib
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from pchwatch.model.evidence import Evidence


class Standing(IntEnum):
    """What is known of a PCH with one set of inputs. A higher one replaces a lower."""

    SEEN = 0
    PROVEN = 1
    BAD = 2


class Sighting(NamedTuple):
    standing: Standing
    first_seen: float
    worker: str  # who gave it this standing


@lru_cache(maxsize=4096)
def short(reported_hash: str) -> str:
    """An agent's hash in a fixed size and alphabet, fit to be part of a key."""
    return hashlib.blake2b(reported_hash.encode(errors="surrogatepass"), digest_size=10).hexdigest()


def pair_of(evidence: Evidence) -> str | None:
    if evidence.pch_hash and evidence.inputs_hash:
        return f"{short(evidence.pch_hash)}/{short(evidence.inputs_hash)}"
    return None
