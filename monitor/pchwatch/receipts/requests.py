"""Put what a compile asked its cache for into a pack, and read it back as a `Given`.

That is all that a later miss is compared with, on whatever machine.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from pchwatch.builds.worker import job_of
from pchwatch.model.misses import HASH_DIGITS, UNKNOWN_HASH, Entry, Given, Toolchain, Whose
from pchwatch.model.receipt import Asker, CompileReceipt, Pack, Request, Requests
from pchwatch.protocol import codec
from pchwatch.receipts.asking import Logged, hash_of_flags
from pchwatch.receipts.packed import unpacked
from pchwatch.receipts.places import Places
from pchwatch.system.users import host_name
from pchwatch.util.errors import FormatError
from pchwatch.util.harmless import fingerprint
from pchwatch.util.masking import MASK, masked_flag, masked_value
from pchwatch.util.memo import Memo

THIS_RUN = os.urandom(8).hex()


class Asked(NamedTuple):
    """A request before it has its place in a pack."""

    asker: Asker
    request: Request


class Askers:
    """Those of one tree, in the form in which they may be shared."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._known: dict[object, tuple[Asker, Toolchain]] = {}  # which keeps its id taken
        self._flags = Memo(_shared_flag)

    def asked(self, logged: Logged, given: Given) -> Asked:
        call, entry, tools = logged.call, given.entry, given.toolchain
        stores = tuple(e.store for e in call.stores if e.hits or "write stored" in e.operations)
        if (
            key := (entry.cwd, entry.cache, entry.flags_hash, stores, id(tools))
        ) not in self._known:
            keyed = {name: _shared_value(name, value) for name, value in tools.keyed.items()}
            asker = Asker(
                run=THIS_RUN,
                machine=host_name(),
                job=job_of(self._root),
                root=self._root,
                cwd=entry.cwd,
                cache=entry.cache,
                stores=stores,
                flags=tuple(map(self._flags.__getitem__, given.flags)),
                toolchain=tools._replace(keyed=keyed),
            )
            self._known[key] = asker, tools
        keys, names = (call.key, call.entry), (call.source, logged.spelled_output)
        request = Request(0, call.started_at, *keys, *names, given.bases, given.made)
        return Asked(self._known[key][0], request)


class _Files(NamedTuple):
    """A pack's, in one tree. See `Given`."""

    items: list[str]
    stamps: Mapping[str, Sequence[str]]


class PackRequests:
    """Raises one of SELF_CONTRADICTION for a pack that no pchwatch has made."""

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self._files = Memo(self._files_in)

    def asked(self, at: int) -> Asked | None:
        """Of the receipt at that place."""
        askers, requests = self._requests
        if (request := requests[at] if at < len(requests) else None) is None:
            return None
        asker = askers[request.asker]
        if not (os.path.isabs(asker.root) and os.path.isabs(asker.cwd)):
            raise FormatError("a request's directories are not absolute")
        return Asked(asker, request)

    def with_inputs(self, given: Given, receipt: CompileReceipt, root: str) -> Given:
        """The receipt's, as they lie in the tree at `root`."""
        files = self._files[root]
        inputs = list(map(files.items.__getitem__, unpacked(receipt.inputs)))
        source = self._pack.files.get(receipt.source, UNKNOWN_HASH)[:HASH_DIGITS]
        return given._replace(
            entry=given.entry._replace(source_hash=source),
            inputs=[each for each in inputs if not each.startswith(source)],
            stamps=files.stamps,
            is_exact=receipt.is_exact,
        )

    def entry(self, asked: Asked, receipt: CompileReceipt, cache: str) -> Entry:
        """In `cache`, since that is where its receipt was found."""
        asker, request = asked
        source, output = (
            os.path.normpath(os.path.join(asker.cwd, each))
            for each in (request.source, request.output)
        )
        digest = self._pack.files.get(receipt.source, UNKNOWN_HASH)[:HASH_DIGITS]
        keys = (request.key, request.result_key)
        return Entry(cache, *keys, asker.cwd, source, output, digest, hash_of_flags(asker.flags))

    def given(self, asked: Asked, receipt: CompileReceipt, whose: Whose, new: Given) -> Given:
        """Of its hidden values, those that `new` has too are revealed."""
        asker, request = asked
        keyed = asker.toolchain.keyed
        keyed = dict(
            zip(keyed, _revealed(keyed.values(), new.toolchain.keyed.values()), strict=True)
        )
        old = Given(
            self.entry(asked, receipt, new.entry.cache),
            asker.toolchain._replace(keyed=keyed),
            request.source,
            _revealed(asker.flags, new.flags),
            None,
            {},
            request.bases,
            request.made,
            whose=whose,
        )
        return self.with_inputs(old, receipt, asker.root)

    @cached_property
    def _requests(self) -> Requests:
        return codec.loads(Requests, self._pack.requests.encode())

    def _files_in(self, root: str) -> _Files:
        places, pack = Places(root), self._pack
        paths = {each: os.path.normpath(places.placed(each)) for each in pack.files}
        items = [f"{digest[:HASH_DIGITS]} {paths[each]}" for each, digest in pack.files.items()]
        return _Files(items, {paths[each]: found for each, found in pack.stamps.items()})


def _shared_flag(flag: str) -> str:
    """A hidden one keeps its name, and ends in stars and a digest."""
    masked = masked_flag(flag)
    return flag if masked == flag else masked.partition(MASK)[0] + _hidden(flag)


def _shared_value(name: str, value: str) -> str:
    return value if masked_value(name, value) == value else _hidden(value)


def _hidden(text: str) -> str:
    return MASK + fingerprint(text)


def _revealed(shared: Collection[str], known: Iterable[str]) -> list[str]:
    if not any(MASK in each for each in shared):
        return list(shared)
    by_digest = {_hidden(each): each for each in known}
    return [by_digest.get(each[each.find(MASK) :], each) for each in shared]
