"""Find the build trees under a directory, or the tree that a PCH belongs to."""

import os
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from pchwatch.builds import registry
from pchwatch.builds.base import PCH_SUFFIXES, Tree, is_pch_name
from pchwatch.builds.registry import BUILD_SYSTEMS, LOOSE, MARKER_NAMES, RECORDED
from pchwatch.system import traces
from pchwatch.system.users import is_open_to_all
from pchwatch.util.errors import FormatError, PchwatchError, describe
from pchwatch.util.files import canonical, is_within, stamp, unchanged
from pchwatch.util.text import without_bom

# CMake's trial builds lie under CMakeFiles, and no real tree does.
_SKIPPED = frozenset({"CMakeFiles", "meson-private", ".git", ".hg", ".svn", "node_modules"})


class Location(NamedTuple):
    """A tree that is yet to be read."""

    root: str
    kind: str  # its name in the registry
    pchs: tuple[str, ...] = ()  # where its manifests do not list them


class Survey(NamedTuple):
    locations: list[Location]
    unreadable: list[str]  # why a directory could not be listed
    outside: list[str]  # directories in no generated tree, shallowest first


class BrokenTree(PchwatchError):
    def __init__(self, message: str, in_flux: bool) -> None:
        super().__init__(message)
        self.in_flux = in_flux


def survey(top: str) -> Survey:
    """Walk `top`, which must be a real path. Symlinks to directories are not followed."""
    found = Survey([], [], [])
    enclosing = None if _generated_kind(top) else _enclosing_tree(top)
    if enclosing:
        found.locations.append(enclosing)
    strays: list[str] = []
    queue = deque([(top, enclosing is not None)])
    while queue:
        directory, inside = queue.popleft()
        try:
            # Two links mean no subdirectory, and a nested tree has one. That spares most listings.
            if inside and os.lstat(directory).st_nlink == 2:
                continue
            with os.scandir(directory) as listing:
                entries = list(listing)
        except OSError as error:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                found.unreadable.append(describe(error))
            continue
        names = [entry.name for entry in entries]
        if not MARKER_NAMES.isdisjoint(names) and (kind := _generated_kind(directory)):
            found.locations.append(Location(directory, kind))
            inside = True
        # Depth first within a tree, so that its thousands of directories are never held at once.
        enqueue = queue.appendleft if inside else queue.append
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in _SKIPPED and not entry.name.startswith(traces.DRAFTS_PREFIX):
                    enqueue((entry.path, inside))
            elif not inside and (entry.name.endswith(PCH_SUFFIXES) or directory.endswith(".gch")):
                strays.append(entry.path)
            elif not inside and entry.name.endswith(traces.ASIDE_SUFFIX):
                strays.append(traces.place_of(entry.path))
        if not inside:
            found.outside.append(directory)
    groups = _group([path for path in sorted(set(strays)) if _may_be_pch(path)], top)
    # Beside real trees, a PCH that nothing builds is test data in a source checkout.
    keep_loose = not found.locations and all(group.kind == LOOSE for group in groups)
    found.locations.extend(group for group in groups if keep_loose or group.kind != LOOSE)
    return found


def open_tree(location: Location) -> Tree:
    root = location.root
    try:
        system = BUILD_SYSTEMS[location.kind]
        is_gone = system.markers and not system.lists_pchs and not hand_written_kind(root)
        tree = registry.load(LOOSE if is_gone else location.kind, root, location.pchs)
    except (OSError, FormatError) as error:
        message = f"cannot read the build files in {root}: {describe(error)}"
        raise BrokenTree(message, isinstance(error, FileNotFoundError)) from None
    if not unchanged(tree.manifests):
        raise BrokenTree(f"the build files in {root} are being written", True)
    return tree


def relocate(location: Location) -> Location | None:
    """What is in that directory now, if it is still a tree."""
    if kind := _generated_kind(location.root):
        return Location(location.root, kind)
    return location if location.pchs and os.path.isdir(location.root) else None


def reopen(tree: Tree) -> Tree:
    """The tree as its manifests stand now."""
    if unchanged(tree.manifests):
        return tree
    kind = _generated_kind(tree.root) or (tree.has_build and hand_written_kind(tree.root)) or LOOSE
    return open_tree(Location(tree.root, kind, tuple(tree.steps)))


def tree_of(pch: str) -> Tree:
    """The tree that builds this file, or one that holds the file alone."""
    directory = os.path.dirname(pch)
    while location := _enclosing_tree(directory):
        try:
            if pch in (tree := open_tree(location)).steps:
                return tree
        except BrokenTree:
            pass
        if location.root == "/":
            break
        directory = os.path.dirname(location.root)
    (location,) = _group([pch], "/") if is_pch_name(pch) else [_loose(pch)]
    return open_tree(location)


class Selection(NamedTuple):
    trees: list[tuple[Tree, list[str]]]
    problems: list[tuple[str, BrokenTree]]  # by directory


def select(path: str, recorded: Mapping[str, str] | None = None) -> Selection:
    """The PCHs that a user means by a path, whether built or not.

    `recorded` holds the PCHs of the build record, each with the directory of its compile.
    """
    top = os.path.realpath(path)
    below = {pch: cwd for pch, cwd in (recorded or {}).items() if is_within(pch, top)}
    return with_recorded(_in_build_files(path), below)


def with_recorded(selection: Selection, recorded: Mapping[str, str]) -> Selection:
    """Add the recorded PCHs that no build file explains."""
    explained = {pch for tree, pchs in selection.trees if tree.has_build for pch in pchs}
    if not (left := {pch: cwd for pch, cwd in recorded.items() if pch not in explained}):
        return selection
    trees = [(tree, [pch for pch in pchs if pch not in left]) for tree, pchs in selection.trees]
    trees = [(tree, pchs) for tree, pchs in trees if pchs or tree.has_build]
    trees += [(open_tree(each), list(each.pchs)) for each in recorded_locations(left)]
    return selection._replace(trees=trees)


def recorded_locations(recorded: Mapping[str, str]) -> list[Location]:
    return [
        Location(root, RECORDED, tuple(sorted(pch for pch in recorded if recorded[pch] == root)))
        for root in sorted(set(recorded.values()))
    ]


def markers_of(location: Location) -> list[str]:
    return [os.path.join(location.root, name) for name in BUILD_SYSTEMS[location.kind].markers]


def root_around(directory: str) -> str | None:
    """The tree in which a build tool or a compile that runs in this directory is at work."""
    if enclosing := _enclosing_tree(directory):
        return enclosing.root
    return directory if hand_written_kind(directory) else None


def _in_build_files(path: str) -> Selection:
    if stamp(path) is None:
        raise PchwatchError(f"{path}: no such file or directory")
    if not os.path.isdir(path):
        pch = canonical(os.path.realpath(path) if os.path.islink(path) else os.path.abspath(path))
        return Selection([(tree_of(pch), [pch])], [])
    top = os.path.realpath(path)
    os.scandir(top).close()
    found = survey(top)
    selection = Selection([], [(top, BrokenTree(why, False)) for why in found.unreadable])
    for location in found.locations:
        try:
            tree = open_tree(location)
        except BrokenTree as error:
            selection.problems.append((location.root, error))
            continue
        whole = is_within(tree.root, top)
        selection.trees.append((tree, [p for p in tree.steps if whole or is_within(p, top)]))
    return selection


def _generated_kind(directory: str) -> str | None:
    return _kind_of(directory, lists_pchs=True)


def hand_written_kind(directory: str) -> str | None:
    return _kind_of(directory, lists_pchs=False)


def _kind_of(directory: str, lists_pchs: bool) -> str | None:
    for kind, system in BUILD_SYSTEMS.items():
        paths = (f"{directory}/{name}" for name in system.markers)
        if system.lists_pchs == lists_pchs and any(map(os.path.isfile, paths)):
            # Anyone can leave a manifest in /tmp, and its commands would run as /tmp's owner.
            return None if is_open_to_all(directory) else kind
    return None


def _enclosing_tree(directory: str) -> Location | None:
    while not (kind := _generated_kind(directory)):
        if directory == "/":
            return None
        directory = os.path.dirname(directory)
    return Location(directory, kind)


def _loose(pch: str) -> Location:
    return Location(os.path.dirname(pch), LOOSE, (pch,))


def _group(pchs: list[str], top: str) -> list[Location]:
    """Give each PCH to the nearest Makefile above it: within `top`, or three levels up."""
    groups: dict[tuple[str, str], list[str]] = {}
    for pch in pchs:
        key, directory = (os.path.dirname(pch), LOOSE), pch
        for level in range(pch.count("/")):
            directory = os.path.dirname(directory)
            if level >= 3 and (top == "/" or not is_within(directory, top)):
                break
            if kind := hand_written_kind(directory):
                key = (directory, kind)
                break
        groups.setdefault(key, []).append(pch)
    return [Location(root, kind, tuple(members)) for (root, kind), members in groups.items()]


def _may_be_pch(path: str) -> bool:
    """Xcode's prefix headers are text, and are named .pch too."""
    if not is_pch_name(path) or not os.path.isfile(path):
        return is_pch_name(path) and traces.is_under_repair(path)
    try:
        with open(path, "rb") as file:
            return not without_bom(file.read(64)).lstrip().startswith((b"/", b"#"))
    except OSError:
        return True
