"""Turn what the ledger stores by position back into records, and notice damage on the way."""

from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

_T = TypeVar("_T")


def restored(record: type[_T], stored: object) -> _T:
    """Raises TypeError unless every value is of the type that the named tuple gives it."""
    found: _T = _as(record, stored)
    return found


def _as(wanted: Any, value: Any) -> Any:
    if type(value) is wanted or (wanted is float and type(value) is int):
        return value
    kind, parts = get_origin(wanted), get_args(wanted)
    if kind in (Union, UnionType):
        if type(value) in parts:
            return value
        return _as(next(each for each in parts if each is not NoneType), value)
    if kind is Literal and isinstance(value, str):
        return value
    if kind is Mapping and isinstance(value, dict):
        return {key: _as(parts[1], each) for key, each in value.items()}
    if kind in (Sequence, tuple) and isinstance(value, list | tuple):
        return (tuple if kind is tuple else list)(_as(parts[0], each) for each in value)
    if hasattr(wanted, "_fields") and isinstance(value, list | tuple):
        return wanted(*map(_as, wanted.__annotations__.values(), value))
    raise TypeError(f"a stored value of type {type(value).__name__} is out of place")
