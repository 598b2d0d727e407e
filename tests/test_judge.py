"""Evidence to verdict, cause and impact, row by row."""

import pytest

from pchwatch.model.evidence import DeepResult, Difference, Evidence
from pchwatch.model.verdict import judge

# Evidence as the first release stored and sent it, which names tools instead of their habits.
CLANG = Evidence("/t/a.pch", "/t", "clang", recorded="size", cache="ccache")
GCC = Evidence("/t/a.gch", "/t", "gcc", recorded="content", cache="ccache")

SAME, UNSURE = DeepResult("same"), DeepResult("inconclusive", "why")
MACROS_DIFFER = DeepResult("differs", macros_differ=True)
MACROS_AGREE = DeepResult("differs", macros_differ=False)
MACROS_UNKNOWN = DeepResult("differs")


def differs(field, **more):
    return {"differences": (Difference("/t/a.inc", field, 1, 2, **more),)}


SEEN = {"seen_with_other_inputs": True}
LATER = {"changed_later": True}

# the evidence, what is added to it, and: verdict, strength of the evidence, cause, impact
TABLE = [
    (CLANG, {}, "fresh size"),
    (CLANG, {"recorded": "size+mtime"}, "fresh size+mtime"),
    (CLANG, {"recorded": "content"}, "fresh content"),
    (CLANG, {"deep": SAME}, "fresh content"),
    (GCC, {}, "fresh content"),
    (GCC, {"unlisted_count": 3}, "fresh content"),
    (GCC, {"deep": UNSURE}, "fresh content"),
    (CLANG, {"in_flux": True, **differs("size")}, "pending"),
    (CLANG, {"in_flux": True, "error": "cut short"}, "pending"),
    (CLANG, {"rebuild": "a.inc is newer", **differs("size")}, "pending"),
    (CLANG, {"error": "unreadable", "rebuild": "a.inc is newer"}, "unknown"),
    (CLANG, {"recorded": None}, "unknown"),
    (CLANG, {"deep": UNSURE}, "unknown size"),
    (CLANG, SEEN, "suspect size"),
    (CLANG, {**SEEN, "deep": UNSURE}, "suspect size"),
    (CLANG, {**SEEN, "deep": SAME}, "fresh content"),
    (CLANG, {**SEEN, "recorded": "content"}, "fresh content"),
    (GCC, SEEN, "suspect content"),
    (CLANG, differs("size"), "stale size poisoned-cache breaks"),
    (CLANG, {**differs("size"), "cache": None}, "stale size edited-during-build breaks"),
    (CLANG, differs("size", **LATER), "stale size mtime breaks"),
    (CLANG, differs("size", **LATER, tracked=False), "stale size missing-dependency breaks"),
    (CLANG, differs("size", **LATER, system=True), "stale size toolchain-change breaks"),
    (CLANG, differs("size", system=True), "stale size poisoned-cache breaks"),
    (CLANG, differs("mtime"), "stale size+mtime mtime breaks"),
    (CLANG, differs("missing"), "stale size moved-tree breaks"),
    (CLANG, differs("missing", system=True), "stale size toolchain-change breaks"),
    (CLANG, differs("hash"), "stale content poisoned-cache undetermined"),
    (
        CLANG,
        {**differs("compiler"), "rejection_is_error": True},
        "stale size toolchain-change breaks",
    ),
    (CLANG, {"deep": MACROS_DIFFER}, "stale content poisoned-cache breaks"),
    (CLANG, {"deep": MACROS_AGREE}, "stale content poisoned-cache harmless"),
    (CLANG, {"deep": MACROS_AGREE, "cache": "sccache"}, "stale content poisoned-cache harmless"),
    (
        CLANG,
        {"deep": MACROS_AGREE, "cache": "unknown"},
        "stale content poisoned-cache undetermined",
    ),
    (
        CLANG,
        {"deep": MACROS_AGREE, "cache": None},
        "stale content edited-during-build undetermined",
    ),
    (CLANG, {"deep": MACROS_UNKNOWN}, "stale content poisoned-cache undetermined"),
    (CLANG, differs("shadowed"), "stale size shadowed-header undetermined"),
    (GCC, {**differs("new"), "deep": MACROS_AGREE}, "stale size new-header undetermined"),
    (CLANG, differs("checkout"), "stale size other-checkout undetermined"),
    (CLANG, {**differs("checkout"), "is_twin": True}, "stale size other-checkout harmless"),
    (GCC, {"cache_doubt": "why"}, "fresh content"),
    (GCC, differs("hash"), "stale content poisoned-cache undetermined"),
    (GCC, differs("missing"), "stale content moved-tree undetermined"),
    (GCC, differs("compiler"), "stale content toolchain-change harmless"),
    (
        GCC,
        {**differs("compiler"), "rejection_is_error": True},
        "stale content toolchain-change breaks",
    ),
    (GCC, {**differs("hash"), "once_only_differs": True}, "stale content poisoned-cache breaks"),
    (GCC, {**differs("hash"), "deep": MACROS_DIFFER}, "stale content poisoned-cache breaks"),
    (
        GCC,
        {**differs("hash"), "deep": SAME._replace(macros_differ=False)},
        "stale content poisoned-cache harmless",
    ),
    (
        GCC,
        {**differs("hash"), "deep": MACROS_AGREE._replace(keyed_by_old_pch=True)},
        "stale content poisoned-cache undetermined",
    ),
    (GCC, {**differs("hash", **LATER), "deep": MACROS_AGREE}, "stale content mtime undetermined"),
]

OBJECT = Evidence("/t/a.o", "/t", "gcc", recorded="content", cache="ccache", kind="object")


def compiles_otherwise(*fields):
    found = tuple(Difference("/t/a.h", field, 1, 2) for field in fields)
    return {"deep": DeepResult("differs", differences=found)}


TABLE += [
    (unit, more, expected)
    for unit in (OBJECT, OBJECT._replace(kind="module"))
    for more, expected in [
        ({"deep": SAME}, "fresh content"),
        ({"deep": SAME, "cache_doubt": "why"}, "fresh content"),
        ({"recorded": None}, "unknown"),
        ({**compiles_otherwise("new"), "error": "it holds the time"}, "unknown"),
        ({**compiles_otherwise("new"), "in_flux": True}, "pending"),
        ({**compiles_otherwise("new"), "rebuild": "a.h is newer"}, "pending"),
        (compiles_otherwise(), "stale content unexplained breaks"),
        (compiles_otherwise("newer"), "stale content unexplained breaks"),
        (compiles_otherwise("checkout"), "stale content other-checkout breaks"),
        (compiles_otherwise("shadowed"), "stale content shadowed-header breaks"),
        (compiles_otherwise("new"), "stale content new-header breaks"),
        (compiles_otherwise("untracked"), "stale content untracked-input breaks"),
        (compiles_otherwise("missing"), "stale content untracked-input breaks"),
        (compiles_otherwise("compiler", "damaged"), "stale content damaged-output breaks"),
        (compiles_otherwise("module"), "stale content stale-module breaks"),
        (compiles_otherwise("mtime"), "stale content mtime breaks"),
        (compiles_otherwise("compiler"), "stale content toolchain-change breaks"),
        (compiles_otherwise("compiler", "new", "shadowed"), "stale content shadowed-header breaks"),
    ]
]


def in_words(evidence):
    found = judge(evidence)
    return " ".join(filter(None, (found.verdict, found.evidence, found.cause, found.impact)))


@pytest.mark.parametrize(("evidence", "more", "expected"), TABLE)
def test_the_table(evidence, more, expected):
    assert in_words(evidence._replace(**more)) == expected


@pytest.mark.parametrize(("evidence", "more", "expected"), TABLE)
def test_habits_count_and_not_the_names_of_the_tools(evidence, more, expected):
    evidence = evidence._replace(**more)
    renamed = evidence._replace(
        compiler="another",
        cache=evidence.cache and "another",
        paths_recorded=evidence.compiler == "clang",
        rejects_changed_inputs=evidence.compiler == "clang",
        keyed_by_text=evidence.cache in ("ccache", "sccache"),
    )
    assert in_words(renamed) == expected


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"recorded": "newer"}, "unknown"),
        ({"recorded": "newer", "deep": SAME}, "unknown"),
        ({"deep": DeepResult("newer")}, "unknown"),
        ({"recorded": "newer", **differs("size")}, "stale size poisoned-cache breaks"),
        (differs("newer"), "stale content poisoned-cache undetermined"),
        ({**differs("newer"), "deep": MACROS_AGREE}, "stale content poisoned-cache undetermined"),
        ({"cache": "newer", "deep": MACROS_AGREE}, "stale content poisoned-cache undetermined"),
    ],
)
def test_a_value_from_a_newer_agent_is_never_fresh_or_harmless(more, expected):
    assert in_words(CLANG._replace(**more)) == expected
