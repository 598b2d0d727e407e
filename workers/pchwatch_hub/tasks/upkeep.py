"""The periodic task: resend lost tasks, notice silent agents, and expire old data."""

import logging

from pchwatch_hub.rules.records import InboxItem
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.store import buildbot, commands, inbox, listening, schedule, workers
from pchwatch_hub.store.connection import Connection

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 2.0
_TASK_LOST_SECONDS = 5.0


def tidy(redis: Connection, settings: HubSettings, now: float, sent_at: float) -> list[str]:
    """Returns the workers that need a judging task.

    A task counts as lost only if it was sent well before this one, which queued behind it. Going
    by the clock instead would double every task of a hub that is merely behind.
    """
    since = listening.silent_before(redis, settings.silent_after, now)
    for worker in workers.notice_silence(redis, now, since):
        log.warning("the agent of %r has fallen silent", worker)
    commands.expire(redis, now)
    due = [
        each for each in workers.claim_upkeep(redis, now) if inbox.post(redis, each, InboxItem(now))
    ]
    overdue = inbox.claim_overdue(redis, sent_at - _TASK_LOST_SECONDS, now)
    buildbot.expect_polls(redis, bool(settings.buildbot_url))
    schedule.note_run(redis, now)
    return due + overdue
