"""The trees that an audit looks at: also those with no PCH, which no survey would find."""

import os
from collections.abc import Collection, Iterable

from pchwatch.builds.base import Tree
from pchwatch.builds.discover import Location, hand_written_kind, open_tree, relocate
from pchwatch.builds.registry import RECORDED


def with_plain_trees(trees: Iterable[Tree], roots: Collection[str]) -> list[Tree]:
    """Add a tree for each directory in which objects are known, or said, to be compiled."""
    found = {tree.root: tree for tree in trees}
    for root in sorted(filter(os.path.isdir, roots)):
        if root not in found:
            plain = Location(root, hand_written_kind(root) or RECORDED)
            found[root] = open_tree(relocate(plain) or plain)
    return list(found.values())
