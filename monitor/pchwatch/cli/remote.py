"""`pchwatch invalidate --hub` and `pchwatch status --hub`."""

import argparse
import time
from collections import Counter

from pchwatch.hub_client.client import Client, HubError
from pchwatch.model.settings import AgentSettings
from pchwatch.protocol import codec, wire
from pchwatch.protocol.views import Command, Fleet, Invalidation, Plan
from pchwatch.util.console import print_json, progress, say, warn
from pchwatch.util.errors import FOUND, OK, UNCERTAIN, PchwatchError
from pchwatch.util.text import plural

_UNFINISHED = ("queued", "delivered")
_COLOURS = {
    **dict.fromkeys(("ok", "repaired"), "green"),
    **dict.fromkeys(("stale", "failed", "refused", "expired"), "red"),
    **dict.fromkeys(("silent", "behind", "suspect", "unknown", "unverified", "deferred"), "yellow"),
}


def add_invalidate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--incident",
        type=int,
        metavar="ID",
        help="with --hub: this incident's PCH, on every worker that has it",
    )


def invalidate(args: argparse.Namespace, settings: AgentSettings) -> int:
    if not settings.hub:
        raise PchwatchError("give a build directory, or --hub URL for a remote worker")
    if not (args.worker or args.builder) and args.incident is None:
        raise PchwatchError("with --hub, give --worker, --builder or --incident")
    client = Client(settings)
    pchs = tuple(map(str, args.pch or ()))
    wanted = Invalidation(args.worker, args.builder, args.incident, pchs, args.all, args.dry_run)
    plan = client.call(f"{wire.API}/invalidations", Plan, codec.dumps(wanted))
    waiting = args.wait and not args.dry_run
    if waiting:
        plan = plan._replace(commands=_wait(client, plan.commands, args.timeout))
    if args.json:
        print_json(**codec.to_data(plan, every_field=True))
    else:
        for command in plan.commands:
            _print_command(command)
        for worker, reason in plan.skipped:
            _line("skipped", f"{worker}: {reason}")
    statuses = {_exit_status(command) for command in plan.commands} if waiting else set()
    if plan.skipped:
        statuses.add(UNCERTAIN)
    return FOUND if FOUND in statuses else max(statuses, default=OK)


def status(args: argparse.Namespace, settings: AgentSettings) -> int:
    client = Client(settings)
    fleet = client.call(f"{wire.API}/fleet", Fleet)
    if args.json:
        print_json(**codec.to_data(fleet, every_field=True))
    else:
        _print_fleet(fleet, client.url)
    healths = {worker.health for worker in fleet.workers}
    return FOUND if "stale" in healths else UNCERTAIN if healths - {"ok", "empty"} else OK


def _wait(client: Client, commands: tuple[Command, ...], timeout: float) -> tuple[Command, ...]:
    """Rides out a hub that restarts meanwhile: the commands are in Redis."""
    deadline = time.monotonic() + timeout
    latest = {command.id: command for command in commands}
    pause, trouble = 0.1, None
    while waiting := [each for each in latest.values() if each.state in _UNFINISHED]:
        if (left := deadline - time.monotonic()) <= 0:
            progress("")
            warn(
                f"no result after {timeout:g} s; {trouble or 'the command stands until it expires'}"
            )
            break
        progress(f"waiting for {', '.join(sorted({each.worker for each in waiting}))}")
        time.sleep(min(pause, left))
        pause = min(pause * 1.3, 2.0)
        try:
            for command in waiting:
                latest[command.id] = client.call(f"{wire.API}/commands/{command.id}", Command)
            trouble = None
        except HubError as error:
            if not error.may_pass:
                raise
            trouble = str(error)
    progress("")
    return tuple(latest.values())


def _exit_status(command: Command) -> int:
    outcomes = {each.outcome for each in command.repairs}
    if command.state in _UNFINISHED:
        return UNCERTAIN
    if command.state != "done" or outcomes & {"failed", "deferred"}:
        return FOUND
    if outcomes - {"repaired"}:  # unverified, or one that only a newer agent knows
        return UNCERTAIN
    return FOUND if command.still_open else OK


def _print_command(command: Command) -> None:
    where = f"{command.worker}: {command.tree}"
    if command.state != "done":
        what = ", ".join(command.pchs) or ("every PCH" if command.everything else "stale PCHs")
        note = "" if command.state == "planned" else f" (command {command.id})"
        _line(command.state, f"{where}: {command.message or what}{note}")
        return
    for repair in command.repairs:
        _line(repair.outcome, f"{command.worker}: {repair.pch}: {repair.message}")
    if not command.repairs:
        _line("done", f"{where}: the agent found no PCH to repair")
    for incident in command.still_open:
        _line("stale", f"{where}: incident {incident} stays open until its cure is proven")


def _print_fleet(fleet: Fleet, url: str) -> None:
    for worker in fleet.workers:
        seen = "no agent"
        if worker.last_report is not None:
            seen = f"reported {max(fleet.now - worker.last_report, 0):.0f} s ago"
        blind = f", {plural(worker.blind_spots, 'blind spot')}" if worker.blind_spots else ""
        _line(worker.health, f"{worker.worker} ({worker.bot_owner or 'no owner'}), {seen}{blind}")
        if worker.name_clash:
            _line("", "  name clash: two agents report as this worker; give each its own name")
        for builder in worker.builders:
            counts = ", ".join(f"{n} {name}" for name, n in builder.verdicts.items() if n)
            objects = f"; {builder.in_words()}" if builder.objects else ""
            _line("", f"  {builder.builder}: {counts or 'no PCH now'}{objects}")
        for each in worker.incidents:
            _line("", f"  {each.cause}, impact {each.impact}: {url}/incidents/{each.id}")
    tally = Counter(worker.health for worker in fleet.workers)
    counts = ", ".join(f"{count} {health}" for health, count in tally.items())
    say(f"{plural(len(fleet.workers), 'worker')}: {counts}" if tally else "no worker has reported")


def _line(label: str, text: str) -> None:
    say(text, f"{label:11}", _COLOURS.get(label))
