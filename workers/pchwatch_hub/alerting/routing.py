"""Owners -> Alertmanager's routes, receivers and inhibitions."""

import re
from collections.abc import Mapping
from typing import Any

from pchwatch_hub.alerting import messages
from pchwatch_hub.alerting.owners import Contacts, Fields, Owners

Config = dict[str, Any]

_CATCH_ALL = "pchwatch-default"
_TIMING = {"group_wait": "30s", "group_interval": "5m", "repeat_interval": "24h"}

# cause, the alerts that it explains, and the labels that they must share
_INHIBITIONS = (
    ("HubDown", "QueueStuck|BuildbotPollFailing", ["job"]),
    ("QueueStuck", "BuildbotPollFailing", ["job"]),
    ("AgentSilent", "WatcherBlind|UnverifiedPch|CacheHitRateCollapsed|CacheThrashing", ["worker"]),
    ("StalePch", "HarmlessStalePch|UnverifiedPch", ["worker", "builder"]),
    ("CacheThrashing", "CacheHitRateCollapsed", ["worker", "cache"]),
)


def configuration(owners: Owners) -> Config:
    receivers = _receivers(_CATCH_ALL, owners.default, owners.smtp)
    pages, warnings = [], []
    for name, contacts in owners.owners.items():
        receiver = f"pchwatch: {name}"
        receivers += _receivers(receiver, contacts, owners.smtp)
        # An alert may have several owners. One that matches none stays with the parent route.
        route = {"matchers": [_owner_matcher(name)], "continue": True}
        pages.append({"receiver": _for_pages(receiver, contacts), **route})
        if contacts.takes_warnings:
            warnings.append({"receiver": receiver, **route})
    critical = {
        "matchers": ['severity="critical"'],
        "receiver": _for_pages(_CATCH_ALL, owners.default),
        "routes": pages,
    }
    ours = {
        "matchers": ['service="pchwatch"'],
        "receiver": _CATCH_ALL,
        "group_by": ["alertname", "worker", "project", "builder"],
        **_TIMING,
        **owners.timing,
        "routes": [critical, *warnings],
    }
    return {
        "route": {"receiver": _CATCH_ALL, "group_by": ["alertname"], "routes": [ours]},
        "receivers": receivers,
        "inhibit_rules": [
            {
                "source_matchers": [f'alertname="Pchwatch{cause}"'],
                "target_matchers": [f'alertname=~"Pchwatch({effects})"'],
                "equal": shared,
            }
            for cause, effects, shared in _INHIBITIONS
        ],
    }


def _for_pages(receiver: str, contacts: Contacts) -> str:
    # A prefix, so that no owner's name can give the same.
    return f"page {receiver}" if contacts.pagerduty else receiver


def _owner_matcher(name: str) -> str:
    """`bot_owner` lists owners with commas. The name is one of them, or its name or address."""
    literal = "".join(map(_literal, name))
    one = f"{literal}( <[^,]*>)?|[^,]*<{literal}>"
    if re.fullmatch(r"[^ <>]+@[^ <>]+", name):  # also in free text, as `--owner` may give it
        one = f"(.*[ ;<(:])?{literal}([.]?([ ;>)].*)?)"
    return f'bot_owner=~"(?i)(.*, ?)?({one})(,.*)?"'


def _literal(character: str) -> str:
    if character.isalnum() or character in " @_-<>" or not character.isascii():
        return character
    if character in ".+()":
        return f"[{character}]"
    return rf"\\x{ord(character):02x}"  # escaped once for the regex and once for the matcher


def _receivers(name: str, contacts: Contacts, smtp: Fields | None) -> list[Config]:
    quiet: Config = {}
    if contacts.email and smtp:
        quiet["email_configs"] = [_email(contacts.email, smtp)]
    if slack := contacts.slack:
        where = _renamed(slack, url_file="api_url_file")
        quiet["slack_configs"] = [{**where, **messages.SLACK, "send_resolved": True}]
    if webhook := contacts.webhook:
        hook: Config = {"url": webhook["url"], "send_resolved": True}
        if "token_file" in webhook:
            hook["http_config"] = {"authorization": {"credentials_file": webhook["token_file"]}}
        quiet["webhook_configs"] = [hook]
    receivers = [{"name": name, **quiet}] if quiet else []
    if pagerduty := contacts.pagerduty:
        where = _renamed(pagerduty, key_file="routing_key_file")
        pager = {**where, **messages.PAGERDUTY, "send_resolved": True}
        receivers.append(
            {"name": _for_pages(name, contacts), **quiet, "pagerduty_configs": [pager]}
        )
    return receivers


def _email(addresses: tuple[str, ...], smtp: Fields) -> Config:
    server = _renamed(
        smtp, host="smarthost", username="auth_username", password_file="auth_password_file"
    )
    return {
        "to": ", ".join(addresses),
        **server,
        "require_tls": smtp.get("require_tls", "true").lower() == "true",
        **messages.EMAIL,
        "send_resolved": True,
    }


def _renamed(fields: Mapping[str, str], **names: str) -> dict[str, str]:
    return {names.get(key, key): value for key, value in fields.items()}
