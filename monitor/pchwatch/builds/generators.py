"""What CMakeCache.txt says about a tree."""

import os
import re

from pchwatch.util.files import read_if_present


def configured_tool(root: str) -> str | None:
    """The ninja or make that CMake chose. Another ninja version may discard the build log."""
    tool = cmake_setting(root, "CMAKE_MAKE_PROGRAM")
    return tool if tool and os.path.exists(tool) else None


def cmake_setting(root: str, name: str) -> str | None:
    cache = os.fsdecode(read_if_present(os.path.join(root, "CMakeCache.txt")) or b"")
    found = re.search(rf"^{name}:\w+=(.*?)\r?$", cache, re.M)
    return found[1] if found else None
