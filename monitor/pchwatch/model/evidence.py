"""The plain data that a verdict is made from. It is also what an agent sends to the hub.

Named tuples, because importing dataclasses would cost `check` a tenth of its time.
"""

from typing import Literal, NamedTuple, get_args

from pchwatch.model.command import Kind

Strength = Literal["content", "size+mtime", "size"]
Field = Literal[
    "size",
    "mtime",
    "hash",
    "missing",
    "macro",
    "compiler",
    "shadowed",
    "new",
    "checkout",
    "untracked",
    "module",
    "damaged",
    "processor",
    "output",
]
DeepOutcome = Literal["same", "differs", "inconclusive"]

# A newer agent may send a value that is not among these.
STRENGTHS: tuple[Strength, ...] = get_args(Strength)
FIELDS: tuple[Field, ...] = get_args(Field)
DEEP_OUTCOMES: tuple[DeepOutcome, ...] = get_args(DeepOutcome)

# A toolchain upgrade changes every system header at once; the first few tell the story.
MAX_DIFFERENCES = 50


class Difference(NamedTuple):
    """One way in which a file on disk is not what the PCH recorded."""

    input: str | None
    field: Field
    recorded: int | str | None
    actual: int | str | None
    generated: bool = False
    tracked: bool = True  # the build system lists the file as an input of the PCH
    changed_later: bool = False  # by ctime, which a backdated mtime cannot hide
    system: bool = False  # belongs to the toolchain or the operating system


class DeepResult(NamedTuple):
    """How a PCH compared with a fresh compile of the same inputs."""

    outcome: DeepOutcome
    reason: str | None = None
    macros_differ: bool | None = None  # None: they could not be compared
    differences: tuple[Difference, ...] = ()
    keyed_by_old_pch: bool = False  # the cache may have looked it up by the PCH that it replaced


class Fault(NamedTuple):
    """What has spoiled some objects and modules of one tree. The evidence of one stands for all."""

    name: str  # equal in every ledger. Empty for an incident that an earlier release opened
    files: int = 1
    left: int = 0  # those that are not proven to be cured
    paths: tuple[str, ...] = ()  # the first of those


class Evidence(NamedTuple):
    """All that is known of one PCH at one moment, or of an object or module that was audited."""

    path: str
    tree: str | None = None
    compiler: str | None = None  # its name in the registry
    written_at: float | None = None  # by the build machine's clock
    in_flux: bool = False  # it is being written, or it or an input changed while we looked
    error: str | None = None  # why it cannot be read, or its inputs listed
    rebuild: str | None = None  # why the next build will make it again
    recorded: Strength | None = None  # what the PCH itself holds about its inputs
    input_count: int = 0
    unlisted_count: int = 0  # files that a PCH read, but that its own records cannot vouch for
    differences: tuple[Difference, ...] = ()
    once_only_differs: bool = False  # a header that differs has `#pragma once` (GCC)
    rejection_is_error: bool = False  # a PCH that the compiler refuses fails the build
    cache: str | None = None  # its name in the registry, or unknown if the command may hide one
    pch_hash: str | None = None
    inputs_hash: str | None = None  # of every input's hash, in the PCH's own order
    seen_with_other_inputs: bool = False
    deep: DeepResult | None = None  # for this very pair of hashes
    changed_since_seen: tuple[Difference, ...] = ()  # the other inputs, where history names them
    # The habits of the tools. None, as in what the first release stored: go by their names.
    paths_recorded: bool | None = None  # the PCH says which path each of its inputs had
    rejects_changed_inputs: bool | None = None  # the compiler checks sizes and mtimes itself
    keyed_by_text: bool | None = None  # the cache looks a PCH up by its preprocessed text
    cache_doubt: str | None = None  # a repair made this file, and why that may not be a cure
    is_twin: bool = False  # it was built from another checkout, but one that is alike in all ways
    kind: Kind = "pch"
    # What an agent has in mind for it, should its content not have been compared.
    proof_plan: Literal["due", "off"] | None = None
    fault: Fault | None = None  # only in a worker's state

    @property
    def stands_for(self) -> set[str]:
        return {self.path, *(self.fault.paths if self.fault else ())}
