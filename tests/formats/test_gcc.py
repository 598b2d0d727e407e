import hashlib
import io
import os
import subprocess

import pytest

from pchwatch.compilers import pch
from pchwatch.formats import depfile
from pchwatch.util.errors import FormatError
from tests.support.checks import check, named
from tests.support.processes import pchwatch_json
from tests.support.tools import tool

COMPILERS = ("g++", "g++-16")


def precompile(directory, compiler, text, *flags):
    (directory / "all.h").write_text(text)
    command = [tool(compiler), "-w", "-x", "c++-header", "-c", "all.h", "-o", "all.h.gch", *flags]
    subprocess.run(command, cwd=directory, check=True)
    return directory / "all.h.gch"


def edit_unnoticed(path, data):
    path.write_bytes(data)
    os.utime(path, (1, 1))


@pytest.mark.parametrize("compiler", COMPILERS)
def test_inspect_gives_the_size_and_md5_of_every_file_in_the_depfile(tmp_path, compiler):
    path = precompile(tmp_path, compiler, "#include <vector>\n", "-MD", "-MF", "all.d")
    (listed,) = depfile.parse((tmp_path / "all.d").read_bytes()).values()
    contents = [(tmp_path / name).read_bytes() for name in listed]
    status, output = pchwatch_json("inspect", path)
    assert (status, output["compiler"]) == (0, "gcc")
    assert {(each["size"], each["hash"]) for each in output["inputs"]} == {
        (len(data), hashlib.md5(data).hexdigest()) for data in contents
    }
    assert all(each["path"] for each in output["inputs"])
    assert pch.read_file(str(path)).names == listed


@pytest.mark.parametrize("compiler", COMPILERS)
def test_headers_as_people_save_them_match(tmp_path, compiler):
    saved = {
        "bom.h": b"\xef\xbb\xbfint a;\n",
        "bom once.h": b"\xef\xbb\xbf#pragma once\nint b;\n",
        "crlf.h": b"#pragma once\r\nint c;\r\n",
        "caf\u00e9.h": b"// caf\xe9\nint d;",
        "empty.h": b"",
    }
    for name, data in saved.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "copy.h").write_bytes(saved["bom once.h"])
    includes = "".join(f'#include "{name}"\n' for name in [*saved, "./bom once.h"])
    path = precompile(tmp_path, compiler, includes + '#pragma push_macro("A")\n', "-MD")
    assert check(path)["reason"] == "contents match"


def test_a_changed_header_is_found_although_its_twin_still_matches_the_old_entry(tmp_path):
    for name in ("a.h", "b.h"):
        (tmp_path / name).write_text("// same\n")
    path = precompile(tmp_path, "g++", '#include "a.h"\n#include "b.h"\n', "-MD")
    edit_unnoticed(tmp_path / "b.h", b"int b;\n")
    assert named(check(path)) == {str(tmp_path / "b.h")}


def test_an_embedded_file_has_no_entry_and_is_not_accused(tmp_path):
    (tmp_path / "data.bin").write_bytes(b"x")
    text = '#include <cstdio>\nconst char data[] = {\n#embed "data.bin"\n};\n'
    for flag in ("-MD", "-MMD"):
        report = check(precompile(tmp_path, "g++-16", text, flag))
        assert report["verdict"] == "unknown"
        assert "unverified" in report["reason"]


def test_without_a_list_of_inputs_it_is_unknown(tmp_path):
    report = check(precompile(tmp_path, "g++", "int x;\n"))
    assert report["verdict"] == "unknown"
    assert "-MD" in report["reason"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_truncation_is_refused(tmp_path, compiler):
    data = precompile(tmp_path, compiler, "#include <new>\n", "-MD").read_bytes()
    whole = pch.read(io.BytesIO(data))
    # Cut exactly where g++ 12 ends its files, a newer one cannot be told from them.
    like_gcc_12 = data.rindex(whole.entries[-1].md5) + 16 + 8 + 12
    stream = io.BytesIO(data[:24] + data[-6000:])
    for cut in range(1, 6024):
        stream.truncate(6024 - cut)
        if len(data) - cut != like_gcc_12:
            with pytest.raises(FormatError):
                pch.read(stream)
    for length in range(0, len(data) - 6000, len(data) // 12):
        with pytest.raises(FormatError):
            pch.read(io.BytesIO(data[:length]))
