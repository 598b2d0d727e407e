"""info/admin as people write it."""

import pytest

from pchwatch.model.owners import MAX_LABEL, owners_in

JANE, BOB = "Jane Doe <jane@example.org>", "Bob <bob@example.org>"


@pytest.mark.parametrize(
    ("written", "label"),
    [
        *((f"{JANE}{between}{BOB}", f"{JANE}, {BOB}") for between in (", ", "\r\n", "; ", " ")),
        *(
            (f"{JANE} {between} {BOB}", f"{JANE}, {BOB}")
            for between in ("and", "&", "/", "(CET) or")
        ),
        ("jane@example.org bob@example.org", "jane@example.org, bob@example.org"),
        (f"{JANE} (UTC+1)", JANE),
        ("jane@example.org (Jane Doe) bob@example.org (Bob)", f"{JANE}, {BOB}"),
        ("Jane Doe (jane@example.org) and Bob (bob@example.org).", f"{JANE}, {BOB}"),
        ("Jane Doe - jane@example.org.", JANE),
        ("Jane Doe <mailto:jane@example.org>", JANE),
        ("Jane Doe <jane at example dot org>", JANE),
        ("Jane Doe jane[at]example[dot]org", JANE),
        ("Jane (@jane) <jane@example.org>", "Jane (@jane) <jane@example.org>"),
        ("The team at Example and friends", "The team at Example and friends"),
        ("Your Name Here <admin@youraddress.invalid>\n", ""),
    ],
)
def test_each_owner_is_found(written, label):
    assert owners_in(written) == label


def test_a_long_list_loses_names_before_addresses_and_cuts_none():
    def listed(count):
        return owners_in(
            ", ".join(f"Maintainer Number {n} <m{n}@example.org>" for n in range(count))
        )

    assert all(f"m{n}@example.org" in listed(25) for n in range(25))
    assert listed(25).startswith("Maintainer Number 0 <")
    assert len(listed(99)) <= MAX_LABEL and listed(99).endswith("@example.org")
