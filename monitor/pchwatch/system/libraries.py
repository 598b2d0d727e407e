"""The shared libraries that some programs have loaded, as glibc's loader logs them."""

import glob
import os
import re
from collections.abc import Mapping

from pchwatch.util.files import read_bytes

_LOG = "loaded"  # and each process's id


def variables_to_log(directory: str) -> Mapping[str, str]:
    return {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": f"{directory}/{_LOG}"}


def logged_in(directory: str) -> list[str]:
    """Without those that are preloaded into every program, as by fakeroot."""
    logs = b"".join(map(read_bytes, glob.glob(f"{glob.escape(directory)}/{_LOG}.*")))
    paths = set(map(os.fsdecode, re.findall(rb"(?m)calling init: (.+)$", logs)))
    preloaded = set(map(os.path.basename, re.split("[ :]", os.environ.get("LD_PRELOAD", ""))))
    return sorted(each for each in paths if os.path.basename(each) not in preloaded)
