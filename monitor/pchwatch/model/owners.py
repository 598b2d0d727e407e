"""Whom to tell about a worker."""

import re
from collections.abc import Iterator

MAX_LABEL = 512
MAX_ADMIN_CHARACTERS = 16_384

_ADDRESS = r"\w[\w.+'%=-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}"
# As people hide an address from harvesters: "jane [at] example.org", "<jane at example dot org>".
_DISGUISED = (
    r"(?i)(?<=\w)(?: ?[\[({]at[\])}] ?| at (?=[\w-]+ dot |[\w.-]+>))"
    r"((?:[\w.-]| dot | ?[\[({]dot[\])}] ?){1,253})"
)
_BETWEEN_OWNERS = r"(?i)^(?:\([^)]*\)|[\s>\]\"'&/|+*.-]|(?:and|or)\s)*"


def owners_in(admin: str) -> str:
    """Buildbot's info/admin as the label `bot_owner`, for the agent and the hub alike.

    It lists each owner as `Name <address>`, a name or an address, with commas between them.
    """
    pieces = (
        " ".join(each.split()) for each in re.split(r"[,;\r\n]", admin[:MAX_ADMIN_CHARACTERS])
    )
    # A new worker's file holds a placeholder.
    owners = [e for piece in pieces for e in _owners(piece) if "youraddress.invalid" not in e]
    excess = len(", ".join(owners)) - MAX_LABEL
    for index in reversed(range(len(owners))):  # names go before any address does
        if excess > 0 and (address := re.search(_ADDRESS, owners[index])):
            excess -= len(owners[index]) - len(address[0])
            owners[index] = address[0]
    if excess > 0:
        owners = sorted(dict.fromkeys(owners), key=lambda each: "@" not in each)
    label = ", ".join(owners)
    if len(label) > MAX_LABEL:  # a cut address would be someone else's
        return label[: MAX_LABEL + 2].rpartition(", ")[0] or label[:MAX_LABEL]
    return label


def _owners(piece: str) -> Iterator[str]:
    piece = re.sub(_DISGUISED, lambda m: "@" + re.sub(r"(?i) ?\Wdot\W ?", ".", m[1]), piece)
    addresses = list(re.finditer(_ADDRESS, piece))
    if not addresses or (len(addresses) == 1 and piece.endswith(f"<{addresses[0][0]}>")):
        yield from filter(None, [piece])
        return
    start = 0
    for address in addresses:
        before = re.sub(_BETWEEN_OWNERS, "", piece[start : address.start()])
        name = before.removesuffix("mailto:").rstrip(" <([\"':-")
        start = address.end()
        if not name and (after := re.match(r">? ?\(([^()@]+)\)", piece[start:])):
            name = after[1]
        if piece[address.start() - 1 : address.start()] == "(":
            start += piece.startswith(")", start)
        yield f"{name} <{address[0]}>" if name else address[0]
