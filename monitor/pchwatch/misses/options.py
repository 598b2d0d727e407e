"""Where an option of a compile comes from, so that its fix can be made there."""

import os
import re
import shlex
from collections.abc import Mapping

from pchwatch.model.record import Compile
from pchwatch.util.files import read_if_present
from pchwatch.util.masking import masked_flag
from pchwatch.util.text import printable

_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS")
_OF_THE_SCAN = ("-fmodules-ts", "-fmodule-mapper=", "-fdeps-format=")


def fix_at_its_source(
    option: str, call: Compile, root: str, variables: Mapping[str, str]
) -> str | None:
    """For an option that keeps a compile from being cached. None if its source is not known."""
    cmake = os.fsdecode(read_if_present(f"{root}/CMakeCache.txt") or b"")
    is_scanned = cmake and any(each.endswith(".modmap") for each in call.words)
    if is_scanned and option.startswith(_OF_THE_SCAN):
        return (
            "# CMake adds it to scan for C++20 modules. Where the project has none:\n"
            + shlex.join(["cmake", "-DCMAKE_CXX_SCAN_FOR_MODULES=OFF", root])
            + "\n# Otherwise turn the property CXX_SCAN_FOR_MODULES off for what imports none"
        )
    cached = re.findall(r"(?m)^(CMAKE_(?:C|CXX)_FLAGS\w*):\w+=(.*)", cmake)
    places = {name: variables.get(name, "") for name in _VARIABLES}
    places |= {f"{name} in {root}/CMakeCache.txt": value for name, value in cached}
    holders = [place for place, value in places.items() if option in value.split()]
    if not holders:
        return None
    return printable(f"# take {masked_flag(option)} out of {' and '.join(holders)}")
