"""Hand on each call of a cache as it ends, while the build still waits for it.

A step may delete a file the moment after its compile, so this is the only time to look at it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pchwatch.model.record import Compile, Origin
from pchwatch.recording.call_logs import CallLogs
from pchwatch.recording.logs import kept_of
from pchwatch.system.descendants import Descendant
from pchwatch.util import harmless
from pchwatch.util.masking import without_credentials


class Ended(NamedTuple):
    call: Compile
    origin: Origin  # the same object for equal ones
    is_held: bool  # if not, the build has gone on, and may have used or changed its output


class Holding:
    def __init__(
        self,
        logs: CallLogs,
        record: Callable[[Sequence[Compile]], Sequence[Compile]],
        origin_in: Callable[[str], Origin],
        on_ended: Callable[[Sequence[Ended]], None],
    ) -> None:
        """`record` is given every call, and returns those of which `on_ended` is to hear."""
        self.withheld: set[str] = set()  # see `harmless.note_variables`
        self._logs, self._record = logs, record
        self._origin_in, self._on_ended = origin_in, on_ended
        self._origins: dict[str, Origin] = {}
        self._told: set[int] = set()  # the held processes whose logs have been read

    def look(self, top: int, reads_all: bool) -> None:
        """`top` is the step's process. `reads_all` also takes those that are not held."""
        gate = self._logs.gate
        if gate:
            gate.take_arrivals(top)
        exiting = gate.exiting() if gate else []
        ended = self._as_ended(self._logs.read_some() if reads_all else ())
        for process in exiting:
            if process.pid not in self._told:
                ended += self._as_ended(self._logs.read_beside(process))
            if process.pid not in self._told:
                ended += self._as_ended(self._logs.read_all())
        if ended:
            self._on_ended(ended)
        if gate:
            for process in exiting:
                gate.release(process.pid)
            self._told &= gate.held.keys()

    def _as_ended(self, calls: Iterable[Compile]) -> list[Ended]:
        calls = self._record(list(calls))
        held = self._logs.gate.held.values() if self._logs.gate and calls else ()
        waiting = {(e.cwd, _spelled(e.arguments)): e for e in held if e.pid not in self._told}
        return [self._with(e, waiting.pop((e.cwd, " ".join(e.words[1:])), None)) for e in calls]

    def _with(self, call: Compile, process: Descendant | None) -> Ended:
        """The process shows its own variables, and where each of its words ends."""
        if process is None:
            origin = self._origin_in(call.cwd)
            return Ended(call, self._origins.setdefault(repr(origin), origin), False)
        self._told.add(process.pid)
        origin = Origin("", kept_of(process.environment))
        if repr(origin) not in self._origins:
            self.withheld |= harmless.note_variables(process.environment)
        if " ".join(process.arguments) == " ".join(call.words[1:]):
            call = call._replace(words=[call.words[0], *process.arguments], is_exact=True)
        return Ended(call, self._origins.setdefault(repr(origin), origin), True)


def _spelled(arguments: Sequence[str]) -> str:
    """As a call's record has them."""
    text = " ".join(arguments)
    has_store = "://" in text or "_storage=" in text
    return " ".join(map(without_credentials, arguments)) if has_store else text
