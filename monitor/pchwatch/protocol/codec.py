"""Named tuples <-> JSON, driven by their annotations, so a new field needs no code here.

A field that has its default is left out, and an unknown key is ignored. So a released default
must never change. An enumeration takes any short word, since the sender may be newer. Pydantic
would do this, but it is slow to import and refuses the lone surrogates that stand for a path's
non-UTF-8 bytes.
"""

import json
from collections.abc import Callable, Collection, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pchwatch.util.errors import FormatError

MAX_TEXT = 4096  # PATH_MAX
MAX_ITEMS = 2000
_MAX_KEYS = 32
_MAX_WORD = 64
_NEWER = "newer"  # the key that holds the values for which stand-ins were written
_MAX_NUMBER = 2**64

T = TypeVar("T")
Reader = Callable[[Any], Any]
# By record: a field, the values that every reader knows, and the one to write in place of others.
StandIns = Mapping[type, tuple[str, Collection[str | None], str]]


class _Mismatch(Exception):
    def __init__(self, wanted: str) -> None:
        self.wanted = wanted
        self.where: list[str | int] = []


def to_data(
    value: Any, *, every_field: bool = False, clip: bool = False, stand_ins: StandIns | None = None
) -> Any:
    """Plain dicts and lists. `clip` cuts text to the length that `loads` accepts."""

    def walk(item: Any) -> Any:
        if isinstance(item, str):
            return item[:MAX_TEXT] if clip else item
        if item is None or isinstance(item, (int, float)):
            return item
        if isinstance(item, Mapping):
            return {key: walk(each) for key, each in item.items()}
        if not hasattr(item, "_fields"):
            return [walk(each) for each in item]
        defaults = {} if every_field else item._field_defaults
        data = {
            name: walk(each)
            for name, each in zip(item._fields, item, strict=True)
            if name not in defaults or each != defaults[name]
        }
        if stand_ins and type(item) in stand_ins:
            name, known, stand_in = stand_ins[type(item)]
            if getattr(item, name) not in known:
                data |= {name: stand_in, _NEWER: {name: getattr(item, name)}}
        return data

    return walk(value)


def dumps(
    value: Any, *, every_field: bool = False, clip: bool = False, stand_ins: StandIns | None = None
) -> bytes:
    data = to_data(value, every_field=every_field, clip=clip, stand_ins=stand_ins)
    return json.dumps(data, separators=(",", ":")).encode()


def parse(text: bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise FormatError("not JSON: nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"not JSON: {error}") from None


def from_data(kind: type[T], data: Any, *, bounded: bool = False) -> T:
    """Check `data` against `kind`. `bounded` also limits lengths, for what a stranger sent."""
    try:
        value: T = _reader(kind, bounded)(data)  # type: ignore[arg-type]
    except _Mismatch as error:
        where = ".".join(str(step)[:40] for step in reversed(error.where)) or "the body"
        raise FormatError(f"{where} must be {error.wanted}") from None
    return value


def loads(kind: type[T], text: bytes, *, bounded: bool = False) -> T:
    return from_data(kind, parse(text), bounded=bounded)


def is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, UnionType)


@cache
def _reader(kind: Any, bounded: bool) -> Reader:
    arguments = get_args(kind)
    if is_union(kind):
        options = [_reader(each, bounded) for each in arguments if each is not NoneType]
        return _union(options, NoneType in arguments)
    if get_origin(kind) is Literal:
        wanted = f"one of {', '.join(arguments)}, or a newer word of at most {_MAX_WORD} characters"
        return _scalar(lambda data: type(data) is str and 0 < len(data) <= _MAX_WORD, wanted)
    if get_origin(kind) is tuple:
        return _sequence(_reader(arguments[0], bounded), bounded)
    if get_origin(kind) is Mapping:
        return _mapping(_reader(arguments[1], bounded), bounded)
    if kind is str and bounded:
        wanted = f"text of at most {MAX_TEXT} characters"
        return _scalar(lambda data: type(data) is str and len(data) <= MAX_TEXT, wanted)
    if kind is str:
        return _scalar(lambda data: type(data) is str, "text")
    if kind is bool:
        return _scalar(lambda data: type(data) is bool, "true or false")
    if kind is int:
        return _scalar(lambda data: type(data) is int and abs(data) <= _MAX_NUMBER, "an integer")
    if kind is float:  # NaN fails the comparison too
        return _scalar(
            lambda data: type(data) in (int, float) and abs(data) <= _MAX_NUMBER, "a number"
        )
    return _record(kind, bounded)


def _scalar(fits: Callable[[Any], bool], wanted: str) -> Reader:
    def read(data: Any) -> Any:
        if fits(data):
            return data
        raise _Mismatch(wanted)

    return read


def _union(options: list[Reader], optional: bool) -> Reader:
    def read(data: Any) -> Any:
        if data is None and optional:
            return None
        if len(options) == 1:
            return options[0](data)
        wanted = []
        for option in options:
            try:
                return option(data)
            except _Mismatch as error:
                wanted.append(error.wanted)
        raise _Mismatch(" or ".join(wanted))

    return read


def _sequence(item: Reader, bounded: bool) -> Reader:
    def read(data: Any) -> tuple[Any, ...]:
        if type(data) is not list or (bounded and len(data) > MAX_ITEMS):
            raise _Mismatch(f"a list of at most {MAX_ITEMS} items")
        items: list[Any] = []
        try:
            for each in data:
                items.append(item(each))
        except _Mismatch as error:
            error.where.append(len(items))
            raise
        return tuple(items)

    return read


def _mapping(item: Reader, bounded: bool) -> Reader:
    def read(data: Any) -> dict[str, Any]:
        if type(data) is not dict:
            raise _Mismatch("an object")
        if bounded and (len(data) > _MAX_KEYS or any(len(name) > _MAX_KEYS for name in data)):
            raise _Mismatch(f"an object of at most {_MAX_KEYS} short keys")
        items = {}
        for name, each in data.items():
            try:
                items[name] = item(each)
            except _Mismatch as error:
                error.where.append(name)
                raise
        return items

    return read


def _record(kind: Any, bounded: bool) -> Reader:
    readers = {name: _reader(hint, bounded) for name, hint in get_type_hints(kind).items()}
    required = readers.keys() - kind._field_defaults.keys()

    def read(data: Any) -> Any:
        if type(data) is not dict:
            raise _Mismatch("an object")
        if not required <= data.keys():
            raise _Mismatch(f"an object with the key {min(required - data.keys())!r}")
        if type(newer := data.get(_NEWER)) is dict:
            data = data | newer
        values = {}
        try:
            for name, each in data.items():
                if name in readers:
                    values[name] = readers[name](each)
        except _Mismatch as error:
            error.where.append(name)
            raise
        return kind(**values)

    return read
