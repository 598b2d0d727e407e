"""Hold what a PCH recorded against the files on disk."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pchwatch.formats.clang import ClangPch
from pchwatch.formats.gcc import GccPch
from pchwatch.model.evidence import Difference, Strength
from pchwatch.util.files import Snapshot, read_bytes

_BOM = b"\xef\xbb\xbf"
_EMBED = re.compile(rb"^[ \t]*#[ \t]*embed\b.*", re.M)
_CALIBRATION_INPUTS = 8


class Comparison(NamedTuple):
    inputs: list[str]  # absolute
    strength: Strength
    differences: list[Difference]
    unlisted_count: int = 0
    once_only_differs: bool = False


class Comparer:
    """Lives for one pass, so that PCHs that share a header read it once."""

    def __init__(self, files: Snapshot) -> None:
        self._files = files
        self._clang_hashes: dict[tuple[object, str], int] = {}
        self._md5s: dict[str, list[tuple[int, bytes]]] = {}

    def clang(self, records: ClangPch, paths: Sequence[str], checks_mtime: bool) -> Comparison:
        pairs = [pair for pair in zip(paths, records.inputs, strict=True) if not pair[1].virtual]
        hasher = self._clang_hasher([(p, each.hash) for p, each in pairs if each.hash is not None])
        differences = []
        unhashed = untimed = False
        for path, (_, size, mtime, recorded_hash, _) in pairs:
            found = self._files[path]
            if found is None:
                differences.append(Difference(path, "missing", size, None))
            elif found.size != size:
                differences.append(Difference(path, "size", size, found.size))
            elif hasher and recorded_hash is not None:
                if (actual := self._clang_hash(hasher, path)) != recorded_hash:
                    recorded = f"{recorded_hash:016x}"
                    differences.append(Difference(path, "hash", recorded, f"{actual:016x}"))
                    if mtime not in (0, found.mtime_ns // 10**9) and checks_mtime:
                        differences.append(
                            Difference(path, "mtime", mtime, found.mtime_ns // 10**9)
                        )
            elif size:
                unhashed = True
                if not mtime or not checks_mtime:
                    untimed = True
                elif mtime != found.mtime_ns // 10**9:
                    differences.append(Difference(path, "mtime", mtime, found.mtime_ns // 10**9))
        strength: Strength = "size" if untimed else "size+mtime" if unhashed else "content"
        return Comparison([path for path, _ in pairs], strength, differences)

    def _clang_hasher(self, hashed: list[tuple[str, int]]) -> Callable[[bytes], int] | None:
        """The function that reproduces a recorded hash. Vendors' version numbers would not tell."""
        if not hashed:
            return None
        from pchwatch.formats.clang_hash import FUNCTIONS

        sizes = {path: found.size for path, _ in hashed if (found := self._files[path])}
        smallest = sorted((p for p in hashed if p[0] in sizes), key=lambda pair: sizes[pair[0]])
        for path, recorded in smallest[:_CALIBRATION_INPUTS]:
            for function in FUNCTIONS:
                if self._clang_hash(function, path) == recorded:
                    return function
        return None

    def _clang_hash(self, function: Callable[[bytes], int], path: str) -> int:
        if (function, path) not in self._clang_hashes:
            self._clang_hashes[function, path] = function(read_bytes(path))
        return self._clang_hashes[function, path]

    def gcc(self, records: GccPch, paths: list[str]) -> Comparison:
        table = {(entry.size, entry.md5): entry for entry in records.entries}
        unclaimed = dict(table)
        unmatched, differences = [], []
        for path in paths:
            if self._files[path] is None:
                differences.append(Difference(path, "missing", None, None))
                continue
            keys = [key for key in self.gcc_keys(path) if key in table]
            for key in keys:
                unclaimed.pop(key, None)
            if not keys:
                unmatched.append(path)
        # A changed file leaves its old entry behind. One that #embed read never had an entry.
        spare = unclaimed or len(records.entries) > len(paths) - len(unmatched)
        changed = self._not_embedded(unmatched, paths) if spare else []
        recorded = next(iter(unclaimed))[1].hex() if len(unclaimed) == len(changed) == 1 else None
        for path in changed:
            differences.append(Difference(path, "hash", recorded, self._md5s[path][0][1].hex()))
        unverified = max(0, len(unclaimed) - len(differences)) + len(unmatched) - len(changed)
        once_only = bool(changed) and any(entry.once_only for entry in unclaimed.values())
        return Comparison(paths, "content", differences, unverified, once_only)

    def gcc_keys(self, path: str) -> list[tuple[int, bytes]]:
        if path not in self._md5s:
            from hashlib import md5

            data = read_bytes(path)
            forms = [data, data[len(_BOM) :]] if data.startswith(_BOM) else [data]
            self._md5s[path] = [(len(f), md5(f, usedforsecurity=False).digest()) for f in forms]
        return self._md5s[path]

    def _not_embedded(self, unmatched: list[str], paths: list[str]) -> list[str]:
        if not unmatched:
            return []
        texts = (read_bytes(path) for path in paths if self._files[path])
        embeds = b"".join(b"".join(_EMBED.findall(text)) for text in texts if b"embed" in text)
        return [path for path in unmatched if os.fsencode(os.path.basename(path)) not in embeds]
