"""The audit log: commands, tokens and silences, newest last."""

import re

from pchwatch.protocol import codec
from pchwatch_hub.rules.records import AuditEntry
from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis

MAX_ENTRIES = 100_000
POSITION = re.compile(r"\d{1,18}-\d{1,18}", re.ASCII)


def write(redis: Redis, entry: AuditEntry) -> None:
    body = codec.dumps(entry, clip=True)
    redis.xadd(keys.AUDIT, {"entry": body}, maxlen=MAX_ENTRIES, approximate=True)


def read(redis: Redis, limit: int, before: str | None) -> tuple[list[AuditEntry], str | None]:
    """Entries newest first, and the position to go on from."""
    found = redis.xrevrange(keys.AUDIT, f"({before}" if before else "+", "-", count=limit)
    entries = [codec.loads(AuditEntry, fields[b"entry"]) for _, fields in found]
    return entries, found[-1][0].decode() if len(found) == limit else None
