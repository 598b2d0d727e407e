"""However a source asks for a header, its name is seen, or it is known that it is not."""

import pytest

from pchwatch.formats.includes import COMPUTED, named_in, probes_unseen_names

UNSEEN = [
    "#if defined(A) && \\\n  !__has_include(CONFIG)",
    "# elif __has_include_next (STRING(a.h))",
    "#define HAVE(x) __has_include(x)",
    "#define MY_HAS_INCLUDE(x) __has_include(<sys/x.h>) || __has_include(x)",
    "#define MY_HAS_INCLUDE(x) __has_include(OTHER)",
    "#if FMT_HAS_INCLUDE(CONFIG)",
    "#define HAS __has_include",
    "\ufeff#if __has_include(CONFIG)",
    '#define CONFIG "../site/config.h"',
    '#if __has_embed("data.bin")',
]
SEEN = [
    '#if __has_include(<a.h>) || __has_include( "b.h")',
    "#if defined(__has_include)",
    '#define DATA "../data"\n#include "../a.h"',
    "// Use __has_include(x) where it exists.",
    "#  define FMT_HAS_INCLUDE(x) __has_include(x)\r",
    "#define GTEST_HAS_INCLUDE(...) \\\n  __has_include(__VA_ARGS__)  // since C++17",
    "#define __has_include(x) (0)",
    "#define JSON_HAS_INCLUDE __has_include",
    "#define HAS_A __has_include (<a.h>)",
]


@pytest.mark.parametrize("text", UNSEEN + SEEN)
def test_a_probe_is_unseen_unless_its_name_is_spelled_out(text):
    assert probes_unseen_names(f"int a;\n{text}\nint b;\n".encode()) == (text in UNSEEN)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("#include \\\n <v.h>", "v.h"),
        ("#inc\\\r\nlude <v.h>", "v.h"),
        ("#/*a*/include/*b*/<v.h>", COMPUTED.name),
        ('#include "a>b.h"', "a>b.h"),
        ("%:include NAME", COMPUTED.name),
        ("# include_next NAME // why", COMPUTED.name),
        ("// Do not #include this file.", None),
    ],
)
def test_each_spelling_of_an_include(text, name):
    assert [each.name for each in named_in(f"{text}\n".encode())] == (
        [] if name is None else [name]
    )
