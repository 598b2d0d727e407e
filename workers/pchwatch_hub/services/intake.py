"""Take in many agents' requests at once: a few round trips to Redis serve them all."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pchwatch.protocol import wire
from pchwatch.protocol.builds import BuildReceipt
from pchwatch.protocol.wire import Orders, Receipt
from pchwatch_hub.rules.records import InboxItem, Token
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.services import access, messages
from pchwatch_hub.services.builds import as_arrived
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import builds, commands, inbox
from pchwatch_hub.store.connection import Connection

Kind = Literal["reports", "snapshots", "builds", "orders"]
KINDS_OF_RUN: tuple[Kind, ...] = ("snapshots", "builds")

# A field at its default is left out, so these words mean a fault, a cure or a command's result.
_URGENT = re.compile(rb'"(?:differences|differs|failures|results|incidents|urgent)"')
# One worker may be a whole pool of runners, each of which sends once or twice.
_TIMES_THE_RATE: dict[Kind, int] = {"reports": 1, "orders": 4, "snapshots": 50, "builds": 50}
_OUTCOMES: dict[str, inbox.Outcome] = {
    "invalid": "invalid",
    "newer-schema": "invalid",
    "too-large": "too-large",
    "throttled": "throttled",
}


class Arrival(NamedTuple):
    kind: Kind
    worker: str
    secret: str | None
    body: bytes = b""
    is_urgent: bool = False
    is_pooled: bool = False  # the worker is only the machine's name, and the token's comes first


class Polled(NamedTuple):
    poll: wire.Poll
    found: Orders


Answer = Receipt | BuildReceipt | Polled | Problem


def is_urgent(body: bytes) -> bool:
    """By a glance at the bytes, since under overload there is no time to decode the rest."""
    return _URGENT.search(body) is not None


def under_its_worker(arrival: Arrival, token: Token | None) -> Arrival:
    if arrival.is_pooled and token and token.role == "agent" and not token.reaches(arrival.worker):
        return arrival._replace(worker=token.workers[0])
    return arrival


def take(
    redis: Connection, settings: HubSettings, arrivals: Sequence[Arrival]
) -> tuple[list[Answer], list[str]]:
    """The answer to each, and the workers that need a judging task."""
    intake = _Intake(redis, arrivals)
    admitted = intake.admit(settings)
    for kind, serve in (
        ("reports", intake.store_batches),
        ("snapshots", intake.store_snapshots),
        ("builds", intake.store_builds),
        ("orders", intake.answer_polls),
    ):
        if some := {n: token for n, token in admitted.items() if arrivals[n].kind == kind}:
            serve(some)
    answers = [intake.answers[number] for number in range(len(arrivals))]
    pairs = zip(arrivals, answers, strict=True)
    count_refusals(redis, [a for e, a in pairs if e.kind != "orders" and isinstance(a, Problem)])
    return answers, intake.to_judge


def count_refusals(redis: Connection, problems: Sequence[Problem]) -> None:
    for code, amount in Counter(each.body.error for each in problems).items():
        if outcome := _OUTCOMES.get(code):
            inbox.count(redis, outcome, amount)


class _Intake:
    """Arrivals go by their numbers. One that is refused gets its answer, and goes no further."""

    def __init__(self, redis: Connection, arrivals: Sequence[Arrival]) -> None:
        self.answers: dict[int, Answer] = {}
        self.to_judge: list[str] = []
        self._redis = redis
        self._arrivals = list(arrivals)

    def admit(self, settings: HubSettings) -> dict[int, Token]:
        found = access.identify_each(self._redis, settings, [e.secret for e in self._arrivals])
        allowed: dict[int, Token] = {}
        limits = []
        for number, (each, token) in enumerate(zip(self._arrivals, found, strict=True)):
            self._arrivals[number] = each = under_its_worker(each, token)
            try:
                allowed[number] = access.as_agent(token, each.secret, each.worker)
            except Problem as problem:
                self.answers[number] = problem
            else:
                per_minute = settings.report_rate * _TIMES_THE_RATE[each.kind]
                limits.append((f"{each.kind}:{each.worker}", per_minute))
        waits = inbox.throttle(self._redis, limits) if limits else []
        for number, (_, per_minute), wait in zip(list(allowed), limits, waits, strict=True):
            if wait:
                message = f"over the limit of {per_minute} requests a minute"
                self.answers[number] = Problem("throttled", message, wait)
                del allowed[number]
        return allowed

    def store_batches(self, admitted: dict[int, Token]) -> None:
        deliveries = {}
        for number, token in admitted.items():
            _, worker, _, body, urgent, _ = self._arrivals[number]
            try:
                batch = messages.batch_in(body)
                deliveries[number] = inbox.Delivery(worker, batch, token.owner, urgent)
            except Problem as problem:
                self.answers[number] = problem
        acceptances = inbox.accept(self._redis, list(deliveries.values()), time.time())
        for (number, delivery), taken in zip(deliveries.items(), acceptances, strict=True):
            self.answers[number] = taken.receipt if taken else _backlog()
            if taken and taken.needs_task:
                self.to_judge.append(delivery.worker)

    def store_snapshots(self, admitted: dict[int, Token]) -> None:
        deliveries, now = {}, time.time()
        for number, token in admitted.items():
            _, worker, _, body, urgent, _ = self._arrivals[number]
            try:
                sent = messages.snapshot_in(body)
                item = InboxItem(now, snapshot=sent.state, owner=token.owner, details=sent.details)
                deliveries[number] = inbox.SnapshotDelivery(worker, item, urgent)
            except Problem as problem:
                self.answers[number] = problem
        taken = inbox.accept_snapshots(self._redis, list(deliveries.values()))
        for (number, delivery), needs_task in zip(deliveries.items(), taken, strict=True):
            self._answer(number, delivery.worker, Receipt(1), needs_task)

    def store_builds(self, admitted: dict[int, Token]) -> None:
        arrived, now = {}, time.time()
        for number, token in admitted.items():
            arrival = self._arrivals[number]
            try:
                report = messages.build_in(arrival.body)
                arrived[number] = as_arrived(report, arrival.worker, token, now)
            except Problem as problem:
                self.answers[number] = problem
        taken = builds.accept(self._redis, list(arrived.values()), now)
        for (number, each), needs_task in zip(arrived.items(), taken, strict=True):
            self._answer(number, each.build.worker, BuildReceipt(each.build.id), needs_task)

    def _answer(self, number: int, worker: str, receipt: Answer, needs_task: bool | None) -> None:
        self.answers[number] = _backlog() if needs_task is None else receipt
        if needs_task:
            self.to_judge.append(worker)

    def answer_polls(self, admitted: dict[int, Token]) -> None:
        polls = [self._arrivals[number] for number in admitted]
        busy = commands.have_unfinished(self._redis, [each.worker for each in polls])
        for number, arrival, has_commands in zip(admitted, polls, busy, strict=True):
            try:
                poll, found = messages.decode(wire.Poll, arrival.body), Orders((), ())
            except Problem as problem:
                self.answers[number] = problem
                continue
            if has_commands:
                found = commands.deliver(self._redis, arrival.worker, set(poll.taken), time.time())
            self.answers[number] = Polled(poll, found)


def _backlog() -> Problem:
    return Problem("throttled", "too many of this worker's reports wait to be judged", 30)
