"""Undo a repair that was killed, and keep what it knew."""

import os

from pchwatch.builds.base import Tree
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.record import Doubt
from pchwatch.repair.backup import Backup
from pchwatch.repair.users import renew
from pchwatch.system import traces
from pchwatch.util.files import hash_file, stamp_or_none


def cut_short_in(tree: Tree) -> list[str]:
    """The PCHs whose repair is unfinished. With the tree's turn in hand, those were killed."""
    return list(filter(traces.is_under_repair, tree.steps))


def recover(tree: Tree, ledger: Ledger) -> list[str]:
    """The caller has the turn to repair. Returns the PCHs whose repair has to be done again."""
    if not (pchs := cut_short_in(tree)):
        return []
    for pch in list(pchs):
        backup = Backup(tree.steps[pch])
        old, entry = stamp_or_none(backup.path), backup.known_entry()
        backup.put_back(is_idle=True)
        left = stamp_or_none(pch)
        if old and left and left.identity == old.identity:
            ledger.record_doubt(pch, old, Doubt("", entry))
        elif traces.mark_of(left) and not entry:
            pchs.remove(pch)
        elif old and left:
            if mark := traces.mark_of(left):
                renew(pch, mark)  # a build may have had the old PCH open as this one came
                ledger.carry_over(pch, [old, left], stamp_or_none(pch))
            doubt = Doubt(traces.CUT_SHORT, entry or hash_file(backup.path))
            ledger.record_doubt(pch, stamp_or_none(pch), doubt)
        backup.drop(is_idle=True)
    return list(filter(os.path.exists, pchs))
