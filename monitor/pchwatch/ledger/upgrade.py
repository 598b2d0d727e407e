"""Mask the values that a ledger of version 4 holds in sentences, which commands print again."""

import json
import os
import re
from typing import Any

from pchwatch.util.masking import MASK, masked_definition, masked_flag, masked_text, masked_value

_CAUSE = r"(?s)(.* changed, because )?(a stamp in .*? changed: )?(.*?)( \(and others like it\))?"
_SETTING = r"(?s)(\w+) is (.*), and was (.*)"
_CAUSES_WITH_VALUES = ("flags-changed", "settings-changed", "header-changed", "pch-changed")


def masked_column(stored: Any) -> Any:
    """A blob is a sentence, and text is JSON. What is damaged stays, for its reader to report."""
    if isinstance(stored, bytes):
        return os.fsencode(_masked_sentence(os.fsdecode(stored)))
    try:
        return json.dumps(_masked_json(json.loads(stored)))
    except (ValueError, TypeError):
        return stored


def _masked_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked_json(each) for key, each in value.items()}
    if isinstance(value, list):
        is_cause = bool(value) and value[0] in _CAUSES_WITH_VALUES
        return [(_masked_cause if is_cause else _masked_json)(each) for each in value]
    return _masked_sentence(value) if isinstance(value, str) and value[:1] != "/" else value


def _masked_sentence(text: str) -> str:
    if text.startswith("#define "):
        return masked_definition(text)
    return masked_text(re.sub("(?<=`)#define [^`]*", lambda e: masked_definition(e[0]), text))


def _masked_cause(text: Any) -> Any:
    """Any field of one. A value may hold the separator, so the first secret ends the list."""
    if not isinstance(text, str) or text.startswith("/"):
        return text
    if fix := re.fullmatch(r"(?s)(# give (\w+) one value in every build; it was )(.*)", text):
        return fix[1] + _masked_setting(fix[2], fix[3])
    found = re.fullmatch(_CAUSE, text)
    assert found
    because, stamp, changes, others = found.groups("")
    shown = []
    for change in changes.split("; "):
        shown.append(_masked_change(change, bool(stamp)))
        if shown[-1] != change:
            break
    return because + stamp + "; ".join(shown) + others


def _masked_change(change: str, is_stamp: bool) -> str:
    if re.fullmatch(r"and \d+ more", change):
        return change
    if setting := re.fullmatch(_SETTING, change):
        name, *values = setting.groups()
        return (
            change if MASK not in (_masked_setting(name, e) for e in values) else f"{name} changed"
        )
    now, _, was = change.partition(" was ")
    if is_stamp:
        is_secret = MASK in (masked_value("revision", each) for each in (now, was))
        return "its value is not shown" if is_secret else change
    if not now.startswith(("-", "/D")) or "=" not in now:
        return masked_text(change)
    name, now = now.partition("=")[0], re.sub(" is (?:new|gone)$", "", now)
    is_secret = any(MASK in masked_flag(each) for each in (now, f"{name}={was}"))
    return f"{name} changed" if is_secret else change


def _masked_setting(name: str, value: str) -> str:
    return value if value == "not set" else masked_value(name, value)
