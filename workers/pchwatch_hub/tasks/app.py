"""The Celery application: its settings, its tasks, and the schedule of the periodic ones."""

import logging
import os
import time

from celery import Celery
from kombu.exceptions import KombuError

from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.store import inbox, schedule
from pchwatch_hub.store.connection import Connection, StoreError, celery_broker
from pchwatch_hub.tasks import buildbot, trends, upkeep
from pchwatch_hub.tasks.judging import judge_inboxes

log = logging.getLogger(__name__)

JUDGE = "pchwatch.judge"
TIDY = "pchwatch.tidy"
POLL_BUILDBOT = "pchwatch.poll_buildbot"

_WORKERS_A_TASK = 200  # a Celery message costs more than judging a report does


class Tasks:
    def __init__(self, redis: Connection, settings: HubSettings) -> None:
        self._redis = redis
        self._settings = settings
        # Celery lets these beat its configuration, and they belong to some other application.
        for name in [each for each in os.environ if each.startswith("CELERY_")]:
            del os.environ[name]
        self.app = Celery("pchwatch", set_as_current=False)
        self.app.conf.update(
            **celery_broker(settings),
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            accept_content=["json"],
            task_serializer="json",
            task_default_queue="tasks",
            task_ignore_result=True,
            task_publish_retry=False,
            task_time_limit=1800,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_prefetch_multiplier=8,
        )
        bodies = {JUDGE: self._judge, TIDY: self._tidy, POLL_BUILDBOT: self._poll_buildbot}
        for name, body in bodies.items():
            # Redis being away is no bug: log a line, and let the periodic task make up for it.
            self.app.task(name=name, shared=False, throws=(StoreError,))(body)

    def judge_soon(self, workers: list[str]) -> None:
        """A failure is no loss: the inbox is in Redis, and the periodic task finds it."""
        try:
            for start in range(0, len(workers), _WORKERS_A_TASK):
                some = workers[start : start + _WORKERS_A_TASK]
                self.app.send_task(JUDGE, some, ignore_result=True)
        except (KombuError, StoreError, OSError) as error:
            log.warning("cannot send a task: %s", error)

    def run_schedule(self) -> None:
        """Every replica runs this for ever; a lease in Redis picks one to send each task."""
        intervals = {TIDY: upkeep.INTERVAL_SECONDS}
        if self._settings.buildbot_url:
            intervals[POLL_BUILDBOT] = self._settings.buildbot_interval
        while True:
            try:
                for name, seconds in intervals.items():
                    if schedule.claim_turn(self._redis, name, seconds):
                        self.app.send_task(name, [time.time()], ignore_result=True)
            except Exception as error:  # the consumer logs an outage already
                log.debug("cannot send a periodic task: %s", error)
            time.sleep(0.5)

    def _judge(self, *workers: str) -> None:
        """Whichever task runs next takes the bad news, however many wait before its own."""
        urgent = inbox.claim_urgent(self._redis, _WORKERS_A_TASK)
        for some in (urgent, [each for each in dict.fromkeys(workers) if each not in urgent]):
            if some:
                self.judge_soon(judge_inboxes(self._redis, self._settings, some, time.time()))
        trends.count_builds(self._redis, time.time())

    def _tidy(self, sent_at: float) -> None:
        self.judge_soon(upkeep.tidy(self._redis, self._settings, time.time(), sent_at))
        trends.count_builds(self._redis, time.time())
        trends.forget_old(self._redis, self._settings, time.time())

    def _poll_buildbot(self, _sent_at: float) -> None:
        if self._settings.buildbot_url:  # another replica may have been configured otherwise
            buildbot.poll(self._redis, buildbot.master_of(self._settings))
