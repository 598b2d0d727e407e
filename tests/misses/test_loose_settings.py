"""Each setting of ccache's that can give a stale hit is a finding, and its fix ends the fault."""

import os
import subprocess

import pytest

from pchwatch.caches.ccache.loose import KNOWN_SETTINGS
from pchwatch.formats.ccache_log import settings_in
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.tools import tool

SAFE = "pch_defines,time_macros,include_file_mtime,include_file_ctime"
MAKEFILE = """\
CC = ccache ./cc $(shell cat flags) -isystem {root}/system -I{root}
app: main.o ; gcc main.o -o app
main.o: main.c $(PCH) ; $(CC) -c main.c
pch.h.gch: pch.h ; $(CC) -MD -x c-header -c {root}/pch.h -o $@
"""


class Project:
    """The program's status is the sum of a header's, a system header's and a flag's value."""

    def __init__(self, root, **settings):
        self.root = root
        (root / "system").mkdir(parents=True)
        (root / "cc").symlink_to(tool("gcc"))
        self.write("Makefile", MAKEFILE.format(root=root))
        self.write("pch.h", "#include <own.h>\n#include <other.h>\n")
        self.write("main.c", '#include "pch.h"\nint main(void) { return OWN + OTHER + FLAG; }\n')
        self.write("own.h", "#define OWN 1\n")
        self.write("system/other.h", "#define OTHER 1\n")
        self.write("flags", "-MD -DFLAG=1")
        for key, value in ({"sloppiness": SAFE} | settings).items():
            subprocess.run([tool("ccache"), "-o", f"{key}={value.format(root=root)}"], check=True)

    def write(self, name, text):
        (self.root / name).write_text(text)
        os.utime(self.root / name, (1000, 1000))

    def build(self, *words, recorded=False):
        step = ["make", "-B", "-C", self.root, *words]
        done = pchwatch("run", "--", *step) if recorded else subprocess.run(step)
        assert done.returncode == 0
        return subprocess.run([self.root / "app"]).returncode

    def errors(self, *flags):
        status, report = pchwatch_json("doctor", self.root, *flags)
        found = [each["id"] for each in report["findings"] if each["severity"] == "error"]
        assert status == bool(found), report
        assert "edits-unseen" in [each["id"] for each in report["notes"]]
        return found


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.9", "ccache-4.14"])
def test_every_setting_has_been_weighed(ccache):
    settings = settings_in(subprocess.check_output([tool(ccache), "-p"], text=True))
    assert len(settings) > 40 and settings.keys() <= KNOWN_SETTINGS


@pytest.mark.parametrize(
    ("settings", "finding", "edited"),
    [
        ({"ignore_headers_in_manifest": "{root}/own.h"}, "ignored-headers", "own.h"),
        ({"ignore_headers_in_manifest": "/x:{root}/system"}, "ignored-headers", "system/other.h"),
        ({"sloppiness": f"{SAFE},system_headers"}, "loose-sloppiness", "system/other.h"),
        (
            {"sloppiness": f"{SAFE},file_stat_matches,file_stat_matches_ctime"},
            "loose-sloppiness",
            "own.h",
        ),
        ({"ignore_options": "-fmessage-length=* -DFLAG=*"}, "ignored-options", "flags"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_fault_happens_and_is_gone_after_the_fix(tmp_path, settings, finding, edited):
    project = Project(tmp_path / "project", **settings)
    if edited == "flags":
        subprocess.run(["ccache", "-o", "depend_mode=true"], check=True)
    assert project.build(recorded=True) == 3
    assert project.errors() == [finding]
    project.write(edited, (project.root / edited).read_text().replace("1", "2"))
    assert project.build() == 3, "the stale hit"
    project.write(edited, (project.root / edited).read_text().replace("2", "1"))
    project.build(recorded=True)
    assert project.errors("--fix") == []
    project.write(edited, (project.root / edited).read_text().replace("1", "3"))
    assert project.build() == 5


@pytest.mark.parametrize(
    ("settings", "flags", "found"),
    [
        ({}, "", []),
        (
            {"ignore_headers_in_manifest": "/elsewhere", "ignore_options": "-Wall -fdiagnostics-*"},
            "",
            [],
        ),
        ({"sloppiness": f"{SAFE},locale,modules,random_seed", "prefix_command": "nice"}, "", []),
        ({"compiler_check": "md5sum %compiler%", "hash_dir": "false"}, "-g", []),
        ({"compiler_check": "none"}, "", ["compiler-unseen"]),
        ({"compiler_check": "%compiler% -dumpversion"}, "", ["compiler-unseen"]),
        ({"prefix_command": "env"}, "", ["prefix-unseen"]),
        ({"hard_link": "true"}, "", ["hard-links"]),
        ({"pch_external_checksum": "true"}, "", ["pch-checksum-trusted"]),
        ({"base_dir": "{root}"}, "", ["shared-pch"]),
        ({"sloppiness": f"{SAFE},random_seed"}, "-frandom-seed=1", ["loose-sloppiness"]),
    ],
    ids=str,
)
def test_a_pch_is_not_exposed_only_if_all_are_clear(tmp_path, settings, flags, found):
    project = Project(tmp_path / "project", depend_mode="true", **settings)
    project.write("flags", f"-MD -DFLAG=1 -fpch-deps {flags}")
    project.build("PCH=pch.h.gch", recorded=True)
    assert project.errors() == found
    last = pchwatch("doctor", project.root).stdout.splitlines()[-1]
    assert ("is not exposed" in last) == (not found)


def test_sources_that_use_the_time_or_list_no_system_header(tmp_path):
    project = Project(tmp_path / "project", depend_mode="true")
    project.write("own.h", "#define OWN (__TIME__[0] > 0)\n")
    project.write("flags", "-MMD -DFLAG=1")
    project.build(recorded=True)
    assert sorted(project.errors()) == ["blind-depend-mode", "loose-sloppiness"]


def test_the_fix_for_a_compiler_check_keeps_what_that_already_sees(tmp_path):
    project = Project(tmp_path / "project", compiler_check="%compiler% -dumpversion")
    project.build(recorded=True)
    assert project.errors("--fix") == []
    check = subprocess.check_output(["ccache", "-k", "compiler_check"], text=True)
    assert check == "%compiler% -dumpversion; cat %compiler%\n"
