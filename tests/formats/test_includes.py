"""Which sources ask for a header under a name that cannot be seen in them."""

import pytest

from pchwatch.formats.includes import probes_unseen_names

UNSEEN = [
    "#if defined(A) && \\\n  !__has_include(CONFIG)",
    "# elif __has_include_next (STRING(a.h))",
    "#define HAVE(x) __has_include(x)",
    "#define MY_HAS_INCLUDE(x) __has_include(<sys/x.h>) || __has_include(x)",
    "#define MY_HAS_INCLUDE(x) __has_include(OTHER)",
    "#if FMT_HAS_INCLUDE(CONFIG)",
    '#if __has_embed("data.bin")',
]
SEEN = [
    '#if __has_include(<a.h>) || __has_include( "b.h")',
    "#if defined(__has_include)",
    "// Use __has_include(x) where it exists.",
    "#  define FMT_HAS_INCLUDE(x) __has_include(x)\r",
    "#define GTEST_HAS_INCLUDE(...) \\\n  __has_include(__VA_ARGS__)  // since C++17",
    "#define __has_include(x) (0)",
]


@pytest.mark.parametrize("text", UNSEEN + SEEN)
def test_a_probe_is_unseen_unless_its_name_is_spelled_out(text):
    assert probes_unseen_names(f"int a;\n{text}\nint b;\n".encode()) == (text in UNSEEN)
