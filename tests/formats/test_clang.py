import io
import os
import random
import re
import subprocess

import pytest

from pchwatch.compilers import pch
from pchwatch.util.errors import FormatError
from tests.support.checks import check
from tests.support.processes import pchwatch_json
from tests.support.tools import tool

VERSIONS = (13, 14, 15, 16, 19, 22, 23)
VALIDATE = "-fpch-validate-input-files-content"
DUMPED = re.compile(
    r"<INPUT_FILE abbrevid=\d+ op0=\d+ op1=(\d+) op2=(\d+) [^>]*/> blob data = '(.*)'\n"
    r"\s*<INPUT_FILE_HASH abbrevid=\d+ op0=(\d+) op1=(\d+)/>"
)


def precompile(directory, version, text, *flags):
    (directory / "all.h").write_text(text)
    command = [tool(f"clang++-{version}"), "-w", "-x", "c++-header", "-c", "all.h", "-o", "all.pch"]
    subprocess.run([*command, *flags], cwd=directory, check=True)
    return directory / "all.pch"


@pytest.mark.parametrize("flags", [[], [VALIDATE, "-Xclang", "-fno-pch-timestamp"]], ids=str)
@pytest.mark.parametrize("version", VERSIONS)
def test_inspect_agrees_with_bcanalyzer_on_every_input(tmp_path, version, flags):
    path = precompile(tmp_path, version, "#include <cstdio>\n#include <cstring>\n", *flags)
    dump = subprocess.check_output([tool("llvm-bcanalyzer-22"), "-dump", path], text=True)
    expected = []
    for size, mtime, name, low, high in DUMPED.findall(dump):
        value = int(low) | int(high) << 32
        content = None if value in (0, 2**64 - 1) else f"{value:016x}"
        expected.append(
            {"path": name, "size": int(size), "mtime": int(mtime) or None, "hash": content}
        )
    assert len(expected) == dump.count("<INPUT_FILE ") > 20
    status, output = pchwatch_json("inspect", path)
    assert (status, output["compiler"], output["inputs"]) == (0, "clang", expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_content_hashes_are_reproduced_for_every_length(tmp_path, version):
    generator = random.Random(version)
    sizes = [*range(140), 191, 192, 193, 5000]
    for size in sizes:
        blanks = bytes(generator.choice(b" \t\n\f\v") for _ in range(size))
        (tmp_path / f"{size}.h").write_bytes(blanks)
    text = "".join(f'#include "{size}.h"\n' for size in sizes)
    path = precompile(tmp_path, version, text, VALIDATE, "-Xclang", "-fno-pch-timestamp")
    assert (check(path)["verdict"], check(path)["evidence"]) == ("fresh", "content")
    (tmp_path / "77.h").write_text(";" * 77)
    os.utime(tmp_path / "77.h", (1, 1))
    report = check(path)
    assert [(each["input"], each["field"]) for each in report["mismatches"]] == [
        (str(tmp_path / "77.h"), "hash")
    ]


@pytest.fixture(scope="module")
def small_pch(tmp_path_factory):
    return precompile(tmp_path_factory.mktemp("small"), 22, "int x;\n").read_bytes()


def test_a_truncation_at_any_byte_is_refused(small_pch):
    stream = io.BytesIO(small_pch)
    assert len(pch.read(stream).inputs) == 1
    for length in reversed(range(len(small_pch))):
        stream.truncate(length)
        with pytest.raises(FormatError):
            pch.read(stream)


def test_damage_to_any_byte_of_the_control_block_gives_records_or_a_format_error(small_pch):
    ast = pch.read(io.BytesIO(small_pch)).ast
    stream, refused = io.BytesIO(small_pch), 0
    for position in range(ast.start - 1200, ast.start):
        for mask in (0x01, 0x80, 0xFF):
            stream.getbuffer()[position] ^= mask
            try:
                assert pch.read(stream).inputs
            except FormatError:
                refused += 1
            stream.getbuffer()[position] ^= mask
    assert refused > 100


def test_a_format_from_the_far_future_is_unknown(tmp_path, small_pch):
    version = int(pch.read(io.BytesIO(small_pch)).identity.rpartition(" ")[2])
    for bit in range(8 * 11_000, 8 * 14_000):
        window = int.from_bytes(small_pch[bit // 8 : bit // 8 + 7], "little") >> bit % 8
        if window & (2**48 - 1) == version | 22 << 32:  # format, its minor, and clang's major
            break
    data = bytearray(small_pch)
    data[(bit + 9) // 8] |= 1 << (bit + 9) % 8
    (tmp_path / "future.pch").write_bytes(data)
    report = check(tmp_path / "future.pch")
    assert report["verdict"] == "unknown"
    assert f"unknown format: version {version + 512}" in report["reason"]


@pytest.mark.parametrize("version", [13, 16, 19, 23])
def test_its_options_tell_one_command_from_another(tmp_path, version):
    def options(*flags):
        (tmp_path / "a.h").write_text("int a;\n")
        subprocess.run(
            [tool(f"clang++-{version}"), *flags, "-xc++-header", "-c", "a.h", "-o", "a.pch"],
            cwd=tmp_path,
            check=True,
        )
        return pch.read_file(str(tmp_path / "a.pch")).options

    assert options() == options("-fcolor-diagnostics")
    assert len({options(), options("-DA"), options("-O2"), options("-std=c++20")}) == 4
