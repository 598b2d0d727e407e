"""Named tuples <-> JSON, driven by their annotations, so a new field needs no code here.

A field that has its default is left out, and an unknown key is ignored. So a released default
must never change. An enumeration takes any short word, since the sender may be newer. Pydantic
would do this, but it is slow to import and refuses the lone surrogates that stand for a path's
non-UTF-8 bytes.
"""

import json
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pchwatch.util.errors import FormatError

MAX_TEXT = 4096  # PATH_MAX
MAX_ITEMS = 2000
_MAX_KEYS = 32
_MAX_WORD = 64
_NEWER = "newer"  # under which a spool of an earlier release holds some fields' true values
_MAX_NUMBER = 2**64
_NUMBERS_AND_NULL = frozenset((int, float, bool, NoneType))
_SCALARS = _NUMBERS_AND_NULL | {str}
_ABSENT = object()
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

T = TypeVar("T")
Reader = Callable[[Any], Any]


class _Mismatch(Exception):
    def __init__(self, wanted: str) -> None:
        self.wanted = wanted
        self.where: list[str | int] = []


def to_data(value: Any, *, every_field: bool = False, clip: bool = False) -> Any:
    """Plain dicts and lists. `clip` cuts text to the length that `loads` accepts."""

    plain = _NUMBERS_AND_NULL if clip else _SCALARS

    def walk(item: Any) -> Any:
        kind: Any = type(item)
        if (fields := _fields_of(kind, every_field)) is None:
            if isinstance(item, str):
                return item[:MAX_TEXT] if clip else item
            if item is None or isinstance(item, (int, float)):
                return item
            if kind is not tuple and isinstance(item, Mapping):
                return {key: walk(each) for key, each in item.items()}
            return [walk(each) for each in item]
        return {
            name: each if type(each) in plain else walk(each)
            for (name, default), each in zip(fields, item, strict=False)
            if each != default
        }

    return walk(value)


@cache
def _fields_of(kind: Any, every_field: bool) -> list[tuple[str, object]] | None:
    """Each with the value at which it is left out. None: it is no named tuple."""
    if not hasattr(kind, "_fields"):
        return None
    defaults = {} if every_field else kind._field_defaults
    return [(name, defaults.get(name, _ABSENT)) for name in kind._fields]


def dumps(value: Any, *, every_field: bool = False, clip: bool = False) -> bytes:
    data = to_data(value, every_field=every_field, clip=clip)
    return _encode(data).encode()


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
        return _text(1, _MAX_WORD, wanted)
    if get_origin(kind) is tuple:
        return _sequence(_reader(arguments[0], bounded), bounded)
    if get_origin(kind) is Mapping:
        return _mapping(_reader(arguments[1], bounded), bounded)
    if kind is str and bounded:
        return _text(0, MAX_TEXT, f"text of at most {MAX_TEXT} characters")
    if kind is str:
        return _scalar(lambda data: type(data) is str, "text")
    if kind is bool:
        return _scalar(lambda data: type(data) is bool, "true or false")
    if kind is int:
        return _number((int,), "an integer")
    if kind is float:
        return _number((int, float), "a number")
    return _record(kind, bounded)


def _scalar(fits: Callable[[Any], bool], wanted: str) -> Reader:
    def read(data: Any) -> Any:
        if fits(data):
            return data
        raise _Mismatch(wanted)

    return read


def _text(shortest: int, longest: int, wanted: str) -> Reader:
    def read(data: Any) -> Any:
        if type(data) is str and shortest <= len(data) <= longest:
            return data
        raise _Mismatch(wanted)

    return read


def _number(types: tuple[type, ...], wanted: str) -> Reader:
    def read(data: Any) -> Any:
        if type(data) in types and abs(data) <= _MAX_NUMBER:  # NaN fails the comparison too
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


def _types_without_limits(kind: Any, bounded: bool) -> set[type]:
    """Most of what the hub reads has one of these, and is spared a call."""
    options = get_args(kind) if is_union(kind) else (kind,)
    return {each for each in options if each in (bool, NoneType) or (each is str and not bounded)}


def _record(kind: Any, bounded: bool) -> Reader:
    fields = {
        name: (place, _types_without_limits(hint, bounded), _reader(hint, bounded))
        for place, (name, hint) in enumerate(get_type_hints(kind).items())
    }
    required = fields.keys() - kind._field_defaults.keys()
    defaults = [kind._field_defaults.get(name) for name in kind._fields]

    def read(data: Any) -> Any:
        if type(data) is not dict:
            raise _Mismatch("an object")
        if not required <= data.keys():
            raise _Mismatch(f"an object with the key {min(required - data.keys())!r}")
        if type(newer := data.get(_NEWER)) is dict:
            data = data | newer
        values = defaults.copy()
        try:
            for name, each in data.items():
                if field := fields.get(name):
                    place, unlimited, read_field = field
                    values[place] = each if type(each) in unlimited else read_field(each)
        except _Mismatch as error:
            error.where.append(name)
            raise
        return tuple.__new__(kind, values)

    return read
