"""What the agent asks of the process that audits or cures a tree for it, and what that answers."""

from collections.abc import Mapping
from typing import NamedTuple

from pchwatch.model.state import RepairResult


class Request(NamedTuple):
    root: str
    state_dir: str
    builder: str
    may_repair: bool = False
    shares_receipts: bool = True
    seconds: float = 0.0  # for proofs beyond what is flagged
    pchs: tuple[str, ...] = ()  # to cure. With these, no object is looked at
    is_forced: bool = False  # they are rebuilt whatever their verdict
    objects: tuple[str, ...] = ()  # these alone, flagged or not
    spared: tuple[str, ...] = ()  # not to be repaired now


class Answer(NamedTuple):
    wrong: tuple[str, ...] = ()  # a line for each object or module
    repairs: tuple[RepairResult, ...] = ()
    undone: tuple[str, ...] = ()  # PCHs whose killed repair it has cleared up
    has_more: bool = False  # to prove, given time
    is_busy: bool = False  # a build kept it from its work
    trouble: str | None = None
    undecided: Mapping[str, str] = {}  # why, for each named file that is neither right nor wrong
