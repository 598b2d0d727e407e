"""What an output was made from. docs/receipts.md describes the format in which these are stored.

A path is *portable*: where it lies below the tree's root or a directory above that, `<N>` stands
for the Nth such directory. Flags appear only as digests.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from pchwatch.model.evidence import Difference
from pchwatch.model.misses import Given, Toolchain

# In which an artefact is verified. "text" is a proof for which the preprocessor was enough.
Way = Literal["compile", "receipt", "text", "proof"]


class Recipe(NamedTuple):
    """What the compiles share whose commands differ only in the names of their own files."""

    flags: str  # a digest of the directory, and of the flags that outlast the preprocessor
    preprocessing: str  # a digest of the other flags, and of the whole search path
    compiler: str  # its path
    toolchain: str  # a digest of what the compiler says that it runs
    processor: str  # a digest of what "native" means. Empty if no flag says that
    programs: tuple[str, ...]  # the files of the toolchain
    files: tuple[str, ...]  # that an option names
    directories: tuple[str, ...]  # in which it may look for a header


class CompileReceipt(NamedTuple):
    output: str  # a digest of all its outputs
    source: str
    recipe: int  # in the pack
    inputs: str  # their places among the pack's files, packed
    bases: Mapping[str, str] = {}  # the digest of each PCH and module that it was compiled on
    entry: str = ""  # how the cache's key for its preprocessed text begins
    seconds: float = 0.0  # that the compile took
    made_at: float = 0.0
    made_on: str = ""  # the machine
    is_exact: bool = False  # if not, `inputs` may also hold files that it did not read
    probes_unseen: bool = False  # for headers that no table can list. Only its text can verify it
    epoch: str = ""  # a digest of SOURCE_DATE_EPOCH, if an input names __DATE__ or the like


class Asker(NamedTuple):
    """What many requests share. A value that may be secret stands as a digest."""

    run: str  # tells one process of pchwatch from another
    machine: str
    job: str  # its name in the CI, if it has one
    root: str  # absolute, like the next two
    cwd: str
    cache: str
    stores: tuple[str, ...]  # the remote ones that took or served the result
    flags: tuple[str, ...]
    toolchain: Toolchain


class Request(NamedTuple):
    """How a receipt's compile asked the cache. A later miss is compared with that."""

    asker: int  # in the pack
    at: float  # by the clock of the cache's log
    key: str
    result_key: str
    source: str  # as the call spelled it, like the output
    output: str
    bases: Mapping[str, str] = {}  # see `Given`, also for the next one
    made: str = ""


class Requests(NamedTuple):
    askers: tuple[Asker, ...] = ()
    by_receipt: tuple[Request | None, ...] = ()


class Pack(NamedTuple):
    """Receipts that all held for one state of the disk."""

    files: Mapping[str, str]  # the digest of each input, program and named file
    names: tuple[str, ...]  # by which any input asks for a header
    asked: Mapping[
        str, tuple[int, ...]
    ]  # by directory: the names that its own files look for in it
    found: Mapping[str, tuple[int, ...]]  # by directory: the names that were files there
    recipes: tuple[Recipe, ...]
    receipts: tuple[CompileReceipt, ...]
    stamps: Mapping[str, tuple[str, ...]] = {}  # see `Given`
    requests: str = "{}"  # `Requests` as JSON, which is parsed only to explain a miss


class Held(Protocol):
    """A stored receipt."""

    @property
    def receipt(self) -> CompileReceipt: ...

    def with_inputs(self, given: Given) -> Given:
        """Those that it records, as they lie in the tree in which it was found."""


class Vouching(NamedTuple):
    """What the receipts say of one output."""

    is_verified: bool = False
    has_receipt: bool = False
    differences: tuple[Difference, ...] = ()  # from the nearest, as far as they can be named
    seconds: float = 0.0  # that its compile took
    matching: Held | None = None
    # It is right if the key for its present text begins as one of these.
    entries: tuple[str, ...] = ()
    bases: tuple[str, ...] = ()  # the PCHs and modules of the receipt that matches

    @property
    def output(self) -> str:
        """The digest by which a stored receipt knows it, if one matches."""
        return self.matching.receipt.output if self.matching else ""
