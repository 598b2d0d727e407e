"""Read an owners file. Whatever is wrong with it is refused by its key's name."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import yaml

from pchwatch.util.errors import PchwatchError

MAX_BYTES = 1024 * 1024

Fields = Mapping[str, str]


class Contacts(NamedTuple):
    email: tuple[str, ...] = ()
    slack: Fields | None = None
    pagerduty: Fields | None = None
    webhook: Fields | None = None

    @property
    def takes_warnings(self) -> bool:
        return bool(self.email or self.slack or self.webhook)


class Owners(NamedTuple):
    default: Contacts
    owners: Mapping[str, Contacts]
    smtp: Fields | None
    timing: Fields


class _Field(NamedTuple):
    pattern: str
    wanted: str
    required: bool = False


# Alertmanager expands templates in addresses, channels and URLs, so none may hold a brace.
_MAILBOX = r"[\w.+'%=/-]+@[\w.-]+"
_ADDRESS = _Field(rf'{_MAILBOX}|[^{{}}<>",;@:()\[\]\\]+ <{_MAILBOX}>', "an email address", True)
_FILE = _Field(r"/.+", "the absolute path of a file that holds the secret", True)
_URL = _Field(
    r"https?://(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?(?:[/?](?:[^\s{}%]|%[0-9A-Fa-f]{2})*)?",
    "an http(s) URL with no password in it",
)
_DURATION = _Field(r"[1-9]\d{0,3}[smhd]", "a duration such as 30s, 5m or 12h")
_SECTIONS = {
    "slack": {"url_file": _FILE, "channel": _Field(r"[#@]?[\w.-]+", 'a channel such as "#builds"')},
    "pagerduty": {"key_file": _FILE, "url": _URL},
    "webhook": {"url": _URL._replace(required=True), "token_file": _FILE._replace(required=False)},
    "smtp": {
        "host": _Field(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):\d{1,5}", "HOST:PORT", True),
        "from": _ADDRESS,
        "username": _Field(r".+", "a user name"),
        "password_file": _FILE._replace(required=False),
        "require_tls": _Field(r"(?i:true|false)", "true or false"),
    },
    "timing": dict.fromkeys(("group_wait", "group_interval", "repeat_interval"), _DURATION),
}


class _Refusal(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)


def read(path: str) -> Owners:
    with open(path, "rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise _Refusal("", f"larger than the limit of {MAX_BYTES} bytes")
        return _owners(yaml.compose(data, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise PchwatchError(f"{path}: {line}not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise PchwatchError(f"{path}: not text in UTF-8, or in UTF-16 with a BOM") from None
    except RecursionError:
        raise PchwatchError(f"{path}: nested too deeply") from None
    except _Refusal as error:
        raise PchwatchError(f"{path}: {error}") from None


def _owners(root: yaml.Node | None) -> Owners:
    top = _mapping(root, "", Owners._fields)
    if "default" not in top:
        raise _Refusal("default", "is required: it gets every alert that no owner does")
    default = _contacts(top["default"], "default")
    if not default.takes_warnings:
        raise _Refusal("default", "needs email, slack or webhook, since PagerDuty gets no warnings")
    owners = {
        name: _contacts(node, f"owners.{name}")
        for name, node in _mapping(top.get("owners"), "owners").items()
    }
    smtp = _section(top, "", "smtp")
    if not smtp and any(each.email for each in (default, *owners.values())):
        raise _Refusal("smtp", "is required to send email")
    if smtp and ("username" in smtp) != ("password_file" in smtp):
        raise _Refusal("smtp", "needs both username and password_file, or neither")
    return Owners(default, owners, smtp, _section(top, "", "timing") or {})


def _contacts(node: yaml.Node, key: str) -> Contacts:
    given = _mapping(node, key, Contacts._fields)
    email = given.get("email")
    listed = email.value if isinstance(email, yaml.SequenceNode) else [email] if email else []
    contacts = Contacts(
        tuple(_text(each, f"{key}.email", _ADDRESS) for each in listed),
        *(_section(given, f"{key}.", name) for name in Contacts._fields[1:]),
    )
    if not any(contacts):
        raise _Refusal(key, f"needs one of {', '.join(Contacts._fields)}")
    return contacts


def _section(parent: Mapping[str, yaml.Node], prefix: str, name: str) -> Fields | None:
    if name not in parent:
        return None
    key, fields = prefix + name, _SECTIONS[name]
    given = _mapping(parent[name], key, fields)
    for each, field in fields.items():
        if field.required and each not in given:
            raise _Refusal(f"{key}.{each}", f"is required: {field.wanted}")
    return {each: _text(node, f"{key}.{each}", fields[each]) for each, node in given.items()}


def _mapping(node: yaml.Node | None, key: str, known: Collection[str] = ()) -> dict[str, Any]:
    """Nodes, not values: YAML would turn an owner named `no` into False, and drop a duplicate."""
    if node is None or (isinstance(node, yaml.ScalarNode) and not node.value):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise _Refusal(key, "must be a mapping" + (f" of {', '.join(known)}" if known else ""))
    found: dict[str, yaml.Node] = {}
    folded = set()
    for name_node, value in node.value:
        name = " ".join(name_node.value.split()) if isinstance(name_node.value, str) else ""
        here = f"{key}.{name}".removeprefix(".")
        if not name or not name.isprintable() or name_node.tag.endswith(":merge"):
            raise _Refusal(key, f"line {name_node.start_mark.line + 1}: a key must be plain text")
        if known and name not in known:
            guess = difflib.get_close_matches(name, known, 1) or known
            raise _Refusal(here, f"unknown key; expected {' or '.join(guess)}")
        if name.lower() in folded:
            raise _Refusal(here, "is given twice")
        folded.add(name.lower())
        found[name] = value
    return found


def _text(node: yaml.Node, key: str, field: _Field) -> str:
    """The value is not shown, since it may be a secret that was put in the wrong place."""
    text = node.value.strip() if isinstance(node.value, str) else ""
    if not text.isprintable() or not re.fullmatch(field.pattern, text):
        raise _Refusal(key, f"must be {field.wanted}")
    return text
