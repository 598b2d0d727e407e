"""The audit log: commands, tokens and silences, newest last."""

import re

from pchwatch.protocol import codec
from pchwatch_hub.rules.filters import AuditFilter
from pchwatch_hub.rules.records import AuditEntry
from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis

ACTIONS = (
    *(f"invalidate-{step}" for step in ("asked", "planned", "done", "refused", "expired")),
    *("incident-acknowledged", "token-added", "token-revoked"),
    *("agent-silent", "agent-back", "worker-forgotten"),
)
MAX_ENTRIES = 100_000
_MOST_SEARCHED = 10_000  # for one page
POSITION = re.compile(r"\d{1,18}-\d{1,18}", re.ASCII)


def write(redis: Redis, entry: AuditEntry) -> None:
    body = codec.dumps(entry, clip=True)
    redis.xadd(keys.AUDIT, {"entry": body}, maxlen=MAX_ENTRIES, approximate=True)


def read(
    redis: Redis, wanted: AuditFilter, limit: int, before: str | None
) -> tuple[list[AuditEntry], str | None]:
    """Entries newest first, and the position to go on from, even if none was found so far."""
    entries: list[AuditEntry] = []
    for _ in range(_MOST_SEARCHED // limit):
        found = redis.xrevrange(keys.AUDIT, f"({before}" if before else "+", "-", count=limit)
        for position, fields in found:
            before = position.decode()
            entries += filter(wanted.admits, [codec.loads(AuditEntry, fields[b"entry"])])
            if len(entries) == limit:
                return entries, before
        if len(found) < limit:
            return entries, None
    return entries, before
