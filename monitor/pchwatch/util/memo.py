"""A function's answers as a dict, from which single ones can be dropped."""

from collections.abc import Callable
from typing import TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class Memo(dict[_K, _V]):
    def __init__(self, answer: Callable[[_K], _V]) -> None:
        self._answer = answer

    def __missing__(self, key: _K) -> _V:
        self[key] = found = self._answer(key)
        return found
