"""The earlier compiles that receipts tell of, whoever made them."""

import contextlib
from collections.abc import Iterator
from functools import partial

from pchwatch.misses.earlier import Shelved
from pchwatch.model.misses import Given, Whose
from pchwatch.model.receipt import Asker
from pchwatch.receipts.compare import SELF_CONTRADICTION
from pchwatch.receipts.project import Found
from pchwatch.receipts.requests import THIS_RUN, Asked


def shelved_near(own: Found) -> list[Shelved]:
    """`own` is the receipt that a compile has just earned."""
    asked = own.asked()
    return list(_shelved(own, asked.asker)) if asked else []


def _shelved(own: Found, we: Asker) -> Iterator[Shelved]:
    project = own.opened.project
    for found in project.namesakes_of(own):
        with contextlib.suppress(*SELF_CONTRADICTION):
            if (asked := found.asked()) and asked.asker.run != THIS_RUN:
                whose = _whose(found, asked.asker, we)
                yield Shelved(
                    entry=found.opened.requests.entry(asked, found.receipt, we.cache),
                    is_this_projects=project.has_served
                    and found.receipt.source == own.receipt.source,
                    is_elsewhere=whose.is_elsewhere,
                    has_our_flags=_flags_of(found) == _flags_of(own),
                    is_of_our_job=whose.job == we.job,
                    given=partial(_given, found, asked, whose),
                )


def _whose(found: Found, they: Asker, we: Asker) -> Whose:
    """A CI job is set up as it is meant to be, so it is never told to be like another machine."""
    is_other = (they.machine, they.cache, they.job) != (we.machine, we.cache, we.job)
    is_elsewhere = is_other and not we.job
    return Whose(they.machine, they.job, found.receipt.made_at, they.stores, is_elsewhere)


def _flags_of(found: Found) -> tuple[str, str]:
    """Wherever its checkout lies."""
    recipe = found.opened.pack.recipes[found.receipt.recipe]
    return recipe.flags, recipe.preprocessing


def _given(found: Found, asked: Asked, whose: Whose, new: Given) -> Given | None:
    with contextlib.suppress(*SELF_CONTRADICTION):
        return found.opened.requests.given(asked, found.receipt, whose, new)
    return None
