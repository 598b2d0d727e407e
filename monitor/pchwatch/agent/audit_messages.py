"""What the agent asks of the process that audits a tree for it, and what that answers."""

from collections.abc import Mapping
from typing import NamedTuple

from pchwatch.model.state import RepairResult


class Request(NamedTuple):
    root: str
    state_dir: str
    builder: str
    seconds: float = 0.0  # for proofs beyond what is flagged
    repair: bool = False
    only: tuple[str, ...] = ()


class Answer(NamedTuple):
    wrong: tuple[str, ...] = ()  # a line for each
    repairs: tuple[RepairResult, ...] = ()
    has_more: bool = False  # to prove, given time
    is_busy: bool = False  # a build kept it from its work
    trouble: str | None = None
    undecided: Mapping[str, str] = {}  # why, for each of `only` that is neither right nor wrong
