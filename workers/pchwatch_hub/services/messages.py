"""Decode what a stranger has sent, and hold it to the limits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from pchwatch.model.details import Details
from pchwatch.model.state import MAX_STORES, Incident, TreeState, WorkerState
from pchwatch.protocol import codec, wire
from pchwatch.protocol.builds import MAX_BUILD_BYTES, MAX_FIGURE, NAMES, BuildReport
from pchwatch.protocol.wire import Batch, Snapshot
from pchwatch.util.errors import FormatError
from pchwatch_hub.services.problems import Problem

T = TypeVar("T")

_ID = re.compile(r"[0-9A-Za-z_-]{1,64}")
_MAX_SEQUENCE = 10**12  # Redis's Lua writes JSON numbers with 14 digits
_MOST_GROWTH = 6  # a byte that was sent raw may be stored as an escape


def decode(kind: type[T], body: bytes, *, strict: bool = False) -> T:
    """`strict` refuses unknown keys, where a misspelt one would widen what is done."""
    try:
        data = codec.parse(body)
        schema = data.get("schema", wire.SCHEMA) if isinstance(data, dict) else wire.SCHEMA
        if type(schema) is int and schema > wire.SCHEMA:
            message = f"this hub reads schema {wire.SCHEMA}, not {schema}: upgrade the hub"
            raise Problem("newer-schema", message[:200])
        if schema != wire.SCHEMA:
            raise FormatError(f"schema must be {wire.SCHEMA}")
        value: Any = codec.from_data(kind, data, bounded=True)
        if strict and (unknown := data.keys() - {"schema", *value._fields}):
            raise FormatError(f"unknown key {min(unknown)[:40]!r}")
    except FormatError as error:
        raise Problem("invalid", str(error)) from None
    return cast(T, value)


def batch_in(body: bytes) -> Batch:
    batch = decode(Batch, body)
    _at_most(len(batch.reports), wire.MAX_REPORTS, "reports in a batch")
    if batch.stream and not _ID.fullmatch(batch.stream):
        raise Problem("invalid", "stream must be like [0-9a-z]+")
    if batch.agent and not _ID.fullmatch(batch.agent):
        raise Problem("invalid", "agent must be like [0-9a-z]+")
    for report in batch.reports:
        if not _ID.fullmatch(report.stream) or not 0 < report.sequence < _MAX_SEQUENCE:
            raise Problem("invalid", "a report needs a stream like [0-9a-z]+ and a sequence from 1")
        if not all(_ID.fullmatch(result.command) for result in report.results):
            raise Problem("invalid", "a result needs the id of its command")
        if report.vitals and report.vitals.trees:
            raise Problem("invalid", "vitals must hold no trees")
        _check_limits(report.vitals, report.trees, len(body))
        _check_incidents(report.incidents)
        _check_details(report.details)
    return batch


def snapshot_in(body: bytes) -> Snapshot:
    snapshot = decode(Snapshot, body)
    _check_limits(snapshot.state, snapshot.state.trees, len(body))
    _check_details(snapshot.details)
    return snapshot


def build_in(body: bytes) -> BuildReport:
    report = decode(BuildReport, body)
    build, stores = report.build, report.use.stores
    if not (_ID.fullmatch(build.id) and build.builder.strip()):
        raise Problem("invalid", "a build needs a builder, and an id like [0-9a-z]+")
    names = [report.owner, *(getattr(build, name) for name in NAMES), *(e.store for e in stores)]
    _at_most(max(map(len, names)), wire.MAX_LABEL, "characters in a name")
    _at_most(len(stores), MAX_STORES, "stores")
    _at_most(len(codec.dumps(build)), MAX_BUILD_BYTES, "bytes of a build")
    # Hits that took longer than their compiles save less than nothing.
    figures = build._replace(wrong=(), seconds_saved=abs(build.seconds_saved)), report.use
    if not all(0 <= each <= MAX_FIGURE for each in _numbers_in(figures)):
        raise Problem("invalid", f"a build's figures must be from 0 to {MAX_FIGURE:g}")
    if build.losses.hits > build.losses.compiles:
        raise Problem("invalid", "a build cannot have more hits than compiles")
    return report


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, tuple | Mapping):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _numbers_in(each)
    elif isinstance(value, int | float):
        yield value


def _check_limits(vitals: WorkerState | None, trees: Sequence[TreeState], body_bytes: int) -> None:
    _at_most(len(trees), wire.MAX_TREES, "trees")
    _at_most(sum(len(tree.pchs) for tree in trees), wire.MAX_PCHS, "PCHs")
    labels = [tree.builder for tree in trees]
    if vitals:
        _at_most(len(vitals.caches), wire.MAX_CACHES, "caches")
        labels += [vitals.bot_owner, *(text for c in vitals.caches for text in (c.kind, c.name))]
    _at_most(max(map(len, labels), default=0), wire.MAX_LABEL, "characters in a name")
    if body_bytes * _MOST_GROWTH > wire.MAX_EVIDENCE_BYTES:
        sizes = [len(codec.dumps(evidence)) for tree in trees for evidence in tree.pchs]
        _at_most(max(sizes, default=0), wire.MAX_EVIDENCE_BYTES, "bytes of evidence for one PCH")
    if not all(tree.path for tree in trees):
        raise Problem("invalid", "a tree needs a path")


def _check_incidents(incidents: Sequence[Incident]) -> None:
    _at_most(len(incidents), wire.MAX_PCHS, "incidents")
    for each in incidents:
        _at_most(len(each.builder), wire.MAX_LABEL, "characters in a name")
        if not (each.tree and _ID.fullmatch(each.cause) and _ID.fullmatch(each.impact)):
            raise Problem("invalid", "an incident needs a tree, and a word for cause and impact")


def _check_details(details: Details | None) -> None:
    if details:
        _at_most(len(codec.dumps(details)), wire.MAX_DETAILS_BYTES, "bytes of builds and findings")


def _at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Problem("invalid", f"{count} {what} are over the limit of {limit}")
