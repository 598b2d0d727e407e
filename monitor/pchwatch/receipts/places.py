"""Paths as receipts name them: relative to a tree's root, or to a directory above that."""

import os
import re


class Places:
    def __init__(self, root: str) -> None:
        self.root = root
        self._tops: list[str] = []
        while root not in ("/", ""):
            self._tops.append(root)
            root = os.path.dirname(root) if root.strip("/") else ""
        self._top = re.compile(
            "|".join(f"({re.escape(e)})(?![^/=:,])" for e in self._tops) or "(?!)"
        )

    def portable(self, path: str) -> str:
        found = self._top.match(path)
        return _numbered(found) + path[found.end() :] if found else path

    def portable_flag(self, flag: str) -> str:
        """Only to be compared: it cannot be turned back."""
        return self._top.sub(_numbered, flag)

    def placed(self, portable: str) -> str:
        """Empty if this tree has no such place."""
        if not portable.startswith("<"):
            return portable
        number, _, rest = portable[1:].partition(">")
        is_known = number.isdecimal() and len(number) < 4 and int(number) < len(self._tops)
        return self._tops[int(number)] + rest if is_known else ""


def _numbered(top: re.Match[str]) -> str:
    return f"<{(top.lastindex or 1) - 1}>"
