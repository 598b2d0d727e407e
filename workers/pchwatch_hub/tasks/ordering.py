"""The part of judging a worker that ends its commands and gives it new ones."""

import secrets
from collections.abc import Sequence

from pchwatch.model.verdict import is_too_weak
from pchwatch.protocol import codec
from pchwatch.protocol.views import Command
from pchwatch.protocol.wire import CommandResult
from pchwatch_hub.rules import cures, suspicion, worker_state
from pchwatch_hub.rules.incidents import IncidentTracker
from pchwatch_hub.rules.records import Attempt, Cure, InboxItem, StoreCured, WorkerRecord
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.store import commands, plans
from pchwatch_hub.store.connection import Connection

_ASK_AGAIN_SECONDS = 3600.0
_MAX_PROOFS = 50  # asked of one worker at a time
# Of what one agent says, and every other worker of the plan is then sent.
_MAX_KEYS = codec.MAX_ITEMS
_MAX_KEY_LENGTH = 128


class Ordering:
    """Reads go to `redis` at once; writes are queued on `transaction`."""

    def __init__(
        self,
        redis: Connection,
        transaction: Connection,
        worker: str,
        incidents: IncidentTracker,
        now: float,
    ) -> None:
        self._redis = redis
        self._transaction = transaction
        self._worker = worker
        self._incidents = incidents
        self._now = now
        self._ended: dict[str, Command] = {}

    def end(self, result: CommandResult, at: float) -> None:
        command = self._command(result.command)
        if command is None or command.worker != self._worker:
            return
        if command.state in ("done", "refused"):
            return  # the agent was killed and restarted, and did it twice
        self._ended[command.id] = command = command._replace(
            state="refused" if result.refusal else "done",
            repairs=result.repairs,
            message=result.refusal,
            still_open=tuple(i.id for i in self._incidents.open if i.id in command.incidents),
        )
        commands.end(self._transaction, command, at)
        text = f"The repair that {command.requested_by} asked for: {commands.outcome(command)}"
        self._incidents.note(command.incidents, text, at, command.plan)
        cured = (each for each in result.repairs if each.outcome != "failed")
        keys = list(dict.fromkeys(key for each in cured for key in each.shared_keys))
        if keys and command.plan:
            news = StoreCured(
                command.plan, tuple(key[:_MAX_KEY_LENGTH] for key in keys[:_MAX_KEYS])
            )
            plans.announce(self._redis, self._transaction, news, self._worker, self._now)

    def ask_for_proofs(self, record: WorkerRecord) -> dict[str, float]:
        """For a suspect, and for a PCH whose sizes match where its incident took content."""
        proofs = {(each.tree, each.pch): each.proven_by for each in self._incidents.open}
        asked: dict[str, float] = {}
        for tree, evidence in worker_state.each_pch(record.state.trees):
            is_in_doubt = record.doubted or proofs or evidence.seen_with_other_inputs
            if evidence.deep or not is_in_doubt or tree.path in record.snapshots:
                continue
            judgement = suspicion.judge_in_fleet(evidence, record.doubted)
            unproven = is_too_weak(proofs.get((tree.path, evidence.path)), judgement)
            if (judgement.verdict != "suspect" and not unproven) or len(asked) >= _MAX_PROOFS:
                continue
            key = short(f"{evidence.path} {evidence.pch_hash} {evidence.inputs_hash}")
            asked[key] = record.asked.get(key, 0.0)
            if self._now - asked[key] > _ASK_AGAIN_SECONDS and self._has_room():
                asked[key] = self._now
                command = self._new_command(tree.builder, tree.path, "hub", _ASK_AGAIN_SECONDS)
                command = command._replace(kind="deep-check", pchs=(evidence.path,))
                commands.create(self._transaction, command)
        return asked

    def carry_out_cures(
        self, record: WorkerRecord, items: Sequence[InboxItem], agent_is_up: bool
    ) -> tuple[Cure, ...]:
        standing = cures.standing(record, items, self._now)
        if not (agent_is_up and record.accepts_invalidate):
            return tuple(standing)
        return tuple(self._advanced(record, each) for each in standing)

    def _advanced(self, record: WorkerRecord, cure: Cure) -> Cure:
        """One command at a time, so that a repair never loses the copy that proves its cache."""
        bad = list(cures.bad_files(record, cure, self._incidents.open))
        may_drop = cure.keys and any(each.stores for each in record.state.caches)
        if not (bad or may_drop) or len(cure.attempts) >= cures.MAX_ATTEMPTS:
            return cure
        earlier = [(each.on, c) for each in cure.attempts if (c := self._command(each.command))]
        if any(not command.is_finished for _, command in earlier):
            return cure
        tried = {on for on, command in earlier if command.state != "expired"}
        untried = [(tree, each) for tree, each in bad if cures.name_of(each) not in tried]
        is_mended = any(r.shared_keys for _, command in earlier for r in command.repairs)
        if untried:
            tree, evidence = untried[0]
            on, place = cures.name_of(evidence), (tree.path, evidence.path)
            command = self._new_command(tree.builder, tree.path, cure.requested_by, cure.ttl)
            incidents = tuple(i.id for i in self._incidents.open if (i.tree, i.pch) == place)
            command = command._replace(pchs=(evidence.path,), incidents=incidents)
        elif may_drop and not is_mended and cures.LOCAL_COPIES not in tried:
            on, command = cures.LOCAL_COPIES, self._new_command("", "", cure.requested_by, cure.ttl)
            command = command._replace(keys=cure.keys, incidents=cure.incidents)
        else:
            return cure
        if not self._has_room():
            return cure
        commands.create(self._transaction, command._replace(plan=cure.plan))
        return cure._replace(attempts=(*cure.attempts, Attempt(on, command.id)))

    def _new_command(self, builder: str, tree: str, by: str, ttl: float) -> Command:
        place, times = (self._worker, builder, tree), (self._now, self._now + ttl)
        return Command(secrets.token_hex(8), "invalidate", *place, by, *times)

    def _command(self, command_id: str) -> Command | None:
        return self._ended.get(command_id) or commands.get(self._redis, command_id)

    def _has_room(self) -> bool:
        return commands.count_unfinished(self._redis, self._worker) < commands.MAX_UNFINISHED // 2
