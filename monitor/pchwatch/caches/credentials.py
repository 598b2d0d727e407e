"""The variables that a replay needs whole, though the build record holds them masked."""

import os
import re

from pchwatch.util.masking import MASK, store_names, without_credentials

_seen: dict[str, set[str]] = {}  # by name. They stay in this process


def note(name: str, value: str) -> None:
    """A variable of a step's. Newer caches mask a store in their log, and that is of no use."""
    if MASK not in value and masked(name, value) != value:
        _seen.setdefault(name, set()).add(value)


def masked(name: str, value: str) -> str:
    return without_credentials(f"{name}={value}").partition("=")[2]


def unmasked(name: str, kept: str) -> str | None:
    """The step's own value, or else ours, if it stands for the same.

    A cache spells a store's attributes in its own way, so there the addresses decide.
    """
    values = [*sorted(_seen.get(name, ())), os.environ.get(name, "")]
    exact = [each for each in values if masked(name, each) == kept]
    is_a_store = name.endswith("_STORAGE")
    alike = [each for each in values if is_a_store and _addresses(each) == _addresses(kept)]
    return next(iter(exact + alike), None)


def _addresses(stores: str) -> list[str]:
    """Newer versions of ccache log `file:///a` as `file:/a`."""
    return [re.sub("^file:/+", "file:/", each) for each in store_names(stores)]
