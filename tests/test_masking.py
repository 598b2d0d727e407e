"""Which values are shown, and that the others are found wherever they stand."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pchwatch.formats import stamps
from pchwatch.util import harmless
from pchwatch.util.masking import (
    MASK,
    masked_definition,
    masked_flag,
    masked_message,
    masked_stores,
    masked_text,
    store_names,
    without_credentials,
)

SHA = "8f3c2d141be07a998f3c2d141be07a998f3c2d14"


@pytest.mark.parametrize(
    "flag",
    [
        *("-DBUILD_NUMBER=4711", '-DJOB="build-17"', "-DSIZE=64UL", "-DEMPTY=", "-DAPI_TOKEN"),
        *('-DAT="2026-01-31T12:00:00Z"', '-DAT="Jan 31 2026 12:00:00"', "-DAT=20260131_120000"),
        *(f'-DGIT_SHA="{SHA}"', "-DID=8f3c2d1", '-DVERSION="v1.2.3-4-g8f3c2d1-dirty"'),
        *('-DROOT="/srv/a b/tmp.Ab3dEf9hIj"', '-DCONFIG="sub/config.h"', "-DAUTHOR_COUNT=2"),
        *("-std=c++20", "-O2", "-march=x86-64-v3", "-fsanitize=address,undefined", "-DFAST=ON"),
        *("-Werror=format", "-Iauth/include", "-isystem ../keys", "-fdebug-prefix-map=/a/b=."),
        *("--param max-inline-insns=9", "-Xclang -include -Xclang /b/pch.h", "-Wl,--as-needed"),
    ],
)
def test_a_harmless_flag_is_shown(flag):
    assert masked_flag(flag) == flag


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("-DAPI_TOKEN", "12345"), ("-DPIN", "1234"), ("-DDB_PASS", "/a"), ("-DapiKey", "1")),
        *(("-DNAME", "hunter2"), ("-DNAME", '"two words"'), ("-DMODE", "FAST"), ("-DX", SHA)),
        *(("-DX", "8f3c2d141be07a99"), ("-DX", "4111111111111111"), ("-DX", "4111-1111-1111-1111")),
        *(("-DX", "/Zm9vYmFyMTIzNDU2Nzg5MA/x"), ("-DX", "https://example.org/hook")),
        *(("-D NAME", "hunter2"), ("/DNAME", "hunter2"), ("-DF(x)", "hunter2")),
        *(
            ("-Wp,-DA", "1,-DB=hunter2"),
            ("-Wa,--defsym,A", "hunter2"),
            ("-frandom-seed", "hunter2"),
        ),
        *(("-mllvm -seed", "hunter2"), ("-Xclang -DA", "a b"), ("-fplugin-arg-a-b", "hunter2")),
    ],
)
def test_any_other_value_is_masked(name, value):
    assert masked_flag(f"{name}={value}") == f"{name}={MASK}"


@pytest.mark.parametrize("named", ["/DA#", "-DA$B=", "-DF(a, b)="])
@pytest.mark.parametrize("value", ["hunter2", "=hunter2", "1\nhunter2", "1 hunter2"])
def test_a_macros_value_is_found_however_it_is_given(named, value):
    assert masked_flag(named + value) == named + MASK


def test_what_a_secret_variable_holds_is_masked_under_any_name(monkeypatch):
    monkeypatch.setattr(harmless, "_held", set())
    flags = ["-DBUILD=90817263", "-DROOT=/srv/55443322/a", "-I/opt/90817263"]
    assert list(map(masked_flag, flags)) == flags
    variables = {"DEPLOY_PIN": "90817263", "CREDENTIALS": "bot:55443322", "USE_AUTH": "1"}
    kept = harmless.note_variables(variables | {"PASSWORD": "hunter2", "RUN": "4711"})
    assert list(map(masked_flag, flags)) == [f"-DBUILD={MASK}", f"-DROOT={MASK}", f"-I{MASK}"]
    assert [masked_flag(each) for each in ("-DA=1", "-DA=4711")] == ["-DA=1", "-DA=4711"]
    assert kept == set(map(harmless.fingerprint, ["90817263", "55443322"]))


@pytest.mark.parametrize(
    ("mask", "text", "shown"),
    [
        (masked_definition, "#define LIMIT 20", "#define LIMIT 20"),
        (masked_definition, "#define LIMIT LOW", "#define LIMIT LOW"),
        (masked_definition, '#define WORD "LOW"', "#define WORD *"),
        (masked_definition, "#define SECRET 20", "#define SECRET *"),
        (masked_definition, "#define F(a, b) hunter2", "#define F(a, b) *"),
        (masked_text, "env A=hunter2 cc '-DB=\"a b\"' -c a.c", "env A=* cc -DB=* -c a.c"),
        (masked_text, 'cc -D a=hunter2 -DB=\\"x\\" -Xclang hunter2', "cc -D a=* -DB=* -Xclang *"),
        (masked_text, "sh -c 'wrap --token hunter2 cc'", "sh -c 'wrap --token * cc'"),
        (masked_text, "make 'CFLAGS=-O2 -DA=hunter2'", "make 'CFLAGS=-O2 -DA=*'"),
        (
            masked_text,
            "cd '/a/os=linux x' && cc -o /a/b=c/d.o",
            "cd '/a/os=linux x' && cc -o /a/b=c/d.o",
        ),
        (masked_text, "no 'A::operator=(B)' [-Werror=x]", "no 'A::operator=(B)' [-Werror=x]"),
        (masked_text, "get https://a:b@host/c?sig=d failed", "get https://*@host/c?* failed"),
        (masked_message, "can't use 'hunter2' in 'a.h'", "can't use '*' in 'a.h'"),
        (masked_message, "macro 'PIN' differs ('1234')", "macro 'PIN' differs ('*')"),
        (
            masked_message,
            "because `A' defined as ` x1' not ` 2'",
            "because `A' defined as `*' not ` 2'",
        ),
        (masked_stores, "redis://a/b:c@host:1|read-only|x=y", "redis://*@host:1|read-only|x=*"),
        (
            without_credentials,
            "CC=ccache 'remote_storage=file:/a @b=c' cc",
            "CC=ccache remote_storage=* cc",
        ),
        (masked_stores, "crsh:/a.sock @header=A=Bearer b", "crsh:/a.sock @header=* *"),
        (masked_stores, "file:/job@2 redis+unix:/s?db=0", "file:/job@2 redis+unix:/s?*"),
    ],
)
def test_values_are_found_in_commands_messages_and_stores(mask, text, shown):
    shown = shown.replace("*", MASK)
    assert (mask(text), mask(shown)) == (shown, shown)


def test_a_store_has_one_name_however_a_machine_reaches_it():
    setting = "http://a:b@host/cache/?c|bearer-token=d file:///srv/x/ @umask=002 read-only"
    assert store_names(setting) == ("http://host/cache", "file:///srv/x")
    one, other = (store_names(f"http://host/{each}") for each in (SHA, SHA[::-1]))
    assert one != other and SHA not in one[0] and store_names(one[0]) == one


def test_a_stamp_that_may_be_secret_still_shows_that_it_changed():
    text = b'#define BUILD_ID 7\n#define BUILD_USER "%s"\nchar *api_key = "%s";\n'
    (rest, one), (same, other) = (
        stamps.split(text % (e, e)) for e in (b"a1b2c3d4e5", b"f1b2c3d4e5")
    )
    assert rest == same and one[0] == other[0] == "7"
    assert one[2] != other[2] and one[2].startswith(MASK)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([*" '\"\\=[|`\n", "CC=", "-DA", "://", "x", "@"])), st.integers(1, 300)
)
def test_any_text_can_be_masked(pieces, times):
    text = ("".join(pieces) * times)[:3000]
    assert "hunter2" not in masked_flag(f"-DB=hunter2{text}")
    assert all(isinstance(mask(text), str) for mask in (masked_message, masked_stores))
