"""What a shell script, such as one that poses as a compiler, takes from outside itself."""

import os
import re
from typing import NamedTuple

_READ = r"""(?:\bcat|\bsource|(?<!\S)\.)[ \t]{1,32}|<[ \t]{0,32}|@"""
_PATH = r""""([^"\n]{1,4096})"|'([^'\n]{1,4096})'|([^\s"'();&|<>`]{1,4096})"""


class Script(NamedTuple):
    files: list[str]  # that it reads, as it spells them
    words: list[str]  # any of which may name a program
    variables: set[str]  # that it uses, but does not set


def read(data: bytes) -> Script:
    text = re.sub(r"(?m)^[ \t]{0,64}#.*", "", os.fsdecode(data).replace("\0", ""))
    files = ["".join(each) for each in re.findall(f"(?:{_READ})(?:{_PATH})", text)]
    words = ["".join(each) for each in re.findall(_PATH, text)]
    used = set(re.findall(r"\$\{?([A-Za-z_]\w*)", text))
    defaulted = set(re.findall(r"\$\{([A-Za-z_]\w*):?[-=+?]", text))
    assigned = {a or b for a, b in re.findall(r"\b(\w+)=|\b(?:for|read)[ \t]+(\w+)", text)}
    return Script(files, words, used - (assigned - defaulted))
