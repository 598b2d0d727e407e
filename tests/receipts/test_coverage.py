"""Each file that a real compile opens, or looks for in vain, is covered by its receipt."""

import os
import re
import shlex
import subprocess

import pytest

from pchwatch.receipts import shelf
from pchwatch.receipts.compare import PackComparison
from pchwatch.receipts.disk import Disk
from pchwatch.util.files import hash_file
from tests.support.tools import long, tool

# What no receipt holds, and why that is safe.
UNCOVERED = {
    r"\.so(\.[\d.]+)?$|^/etc/ld\.so": "the system's libraries come with a release that is named",
    r"^/(proc|sys|dev)/": "the processor is covered by what the driver makes of it",
    r"/(locale|gconv|terminfo)\b|\.mo$|^/etc/localtime": "these shape only its messages",
    r"^/etc/(os-release|lsb-release|debian_version|\w+-release)|^/usr/lib/os-release": (
        "the driver's choices are covered by the commands that it says it runs"
    ),
    r"/specs$|\.cfg$|/(cuda|rocm|hip)[^/]*(/|$)|/\.hipVersion$|/crtbegin\.o$": "the same",
    r"/bfd-plugins": "the assembler uses none of them",
}
ONE = """\
#include <stdio.h>
#include "near.h"
#include <limit.h>
#if __has_include(<absent.h>) || __has_include("sub/absent.h")
#endif
#define NAMED <common.h>
#include NAMED
int one(void) { return LIMIT; }
"""
FILES = {
    "one.c": ONE,
    "near.h": '#include "sub/far.h"\n',
    "sub/far.h": '#include "../stock/common.h"\n',
    "stock/common.h": "#pragma once\nenum { TWO = 2 };\n",
    "forced.h": "#include <float.h>\n",
    "odd/limit.h": "#include_next <limit.h>\n",
    "words": "-Iodd -DA=1\n",
    "site.specs": "*cpp:\n+ -Iodd\n\n",
    "site.cfg": "-Iodd\n",
    "list": "fun:none\n",
}
BOTH = [
    *("-O2 -g", "-include forced.h", "-imacros forced.h", "@words", "-iquote odd -idirafter sub"),
    *("--include-directory=odd", "-iprefix ./ -iwithprefixbefore odd", "-Wp,-Iodd", "-Inowhere"),
    *("-march=native", "-flto", "-fstack-protector-all -D_FORTIFY_SOURCE=2 -O1", "-Bodd"),
]
OF_GCC = ["-specs=site.specs", "--sysroot=/ -I=$PWD/odd", "-fsanitize=address"]
OF_CLANG = [
    *("--config ./site.cfg", "-fsanitize=address", "-fsanitize=shift -fsanitize-ignorelist=list"),
    *("-frandomize-layout-seed-file=list", "-fxray-instrument -fxray-attr-list=list"),
    *("-Xclang -include -Xclang forced.h", "-fno-integrated-as", "-Fodd"),
]
QUICK = {"-include forced.h", "-specs=site.specs", "-fsanitize=address", "-Wp,-Iodd"}
CASES = [
    (cc, flags, depend)
    for cc, own in (("gcc", OF_GCC), ("clang-19", OF_CLANG))
    for at, flags in enumerate(BOTH + own)
    for depend in [("-MD", "-MMD", "")[at % 3]]
]


@pytest.mark.parametrize(
    ("cc", "flags", "depend"), [each if each[1] in QUICK else long(*each) for each in CASES]
)
def test_all_that_a_compile_reads_or_seeks_is_covered(runner, cc, flags, depend):
    ci = runner(cc, depend=depend)
    ci.flags = flags = flags.replace("$PWD", str(ci.root))
    for name, text in FILES.items():
        ci.write(name, text)
    assert ci.job("--", "sh", "-c", '"$0" one.o')["status"] == 0, ci.log
    held, watched = covered(ci)
    opened, sought = traced(ci, f"-Ifirst {flags} -isystem stock -c one.c")
    assert any(each.endswith("/stdio.h") for each in opened)
    assert any(each.endswith("/first/limit.h") for each in sought)
    if flags == "@words":
        held.add(str(ci.root / "words"))  # its words are among the flags
    sought = {each.removesuffix(".gch").removesuffix(".pch") for each in sought}
    left = (opened - held) | (sought - watched - held)
    assert sorted(e for e in left if not any(re.search(each, e) for each in UNCOVERED)) == []


def covered(ci):
    """The files whose content the receipt of one.o holds, and the paths that it looks at."""
    (path,) = (ci.cache / "pchwatch-receipts").iterdir()
    disk = Disk(str(ci.root), lambda name, _: hash_file(name))
    pack = shelf.read(path.read_bytes())[0].opened()[0]
    (receipt,) = (each for each in pack.receipts if each.source.endswith("one.c"))
    recipe = pack.recipes[receipt.recipe]
    held = [*PackComparison(pack, disk).inputs_of(receipt), *recipe.programs, *recipe.files]
    watched = [f"{place}/{name}" for place in recipe.directories for name in pack.names]
    watched += [f"{place}/{pack.names[at]}" for place, own in pack.asked.items() for at in own]
    return ({os.path.realpath(disk.placed(e)) for e in each} for each in (held, watched))


def traced(ci, arguments):
    """The plain files that a compile opens or runs, and those that it tries to open in vain."""
    scratch = ci.top / "traced"
    scratch.mkdir()
    tracer = [tool("strace"), "-ff", "-o", scratch / "calls", "-e", "trace=open,openat,execve"]
    command = [*tracer, ci.cc, *shlex.split(arguments), "-o", scratch / "one.o"]
    subprocess.run(command, cwd=ci.root, env={**os.environ, "TMPDIR": str(scratch)}, check=True)
    opened, sought = set(), set()
    for line in "".join(each.read_text() for each in scratch.glob("calls.*")).splitlines():
        if call := re.match(r'(\w+)\((?:AT_FDCWD, )?"([^"]+)"(.*) = (-?\d+)', line):
            path = os.path.realpath(ci.root / call[2])
            if path.startswith(str(scratch)) or "O_DIRECTORY" in call[3] or os.path.isdir(path):
                continue
            if call[4] != "-1":
                opened.add(path)
            elif call[1] != "execve":  # the assembler that PATH gives is looked up anew
                sought.add(path)
    return opened, sought
