"""Where Redis is, from the settings: one server, or the Sentinels that know its master."""

import re
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from pchwatch.util.errors import PchwatchError
from pchwatch.util.secrets import read_secret
from pchwatch_hub.rules.settings import HubSettings

_SENTINEL = "+sentinel"
_SENTINEL_PORT = 26379
_USAGE = (
    "--redis: must be redis://HOST:PORT/DB or redis+sentinel://HOST:PORT,HOST:PORT/MASTER/DB, "
    "with rediss for TLS"
)


class Address(NamedTuple):
    """No message shows it, since it holds passwords."""

    url: str  # redis:// or rediss://. With Sentinels, its host is not used
    sentinels: tuple[tuple[str, int], ...] = ()
    master: str = ""
    sentinel_password: str | None = None


def address_in(settings: HubSettings) -> Address:
    try:
        parts, sentinels, master = _split(str(settings.redis).strip())
        database = parts.path.strip("/") or "0"
        usable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not database.isdecimal():
        raise PchwatchError(_USAGE)
    if password := _secret(settings.redis_password, settings.redis_password_file):
        host = parts.netloc.rpartition("@")[2]
        parts = parts._replace(netloc=f"{parts.username or ''}:{quote(password, safe='')}@{host}")
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
        # Celery would not check the certificate otherwise.
        parts = parts._replace(query=f"{parts.query}&ssl_cert_reqs=required".lstrip("&"))
    url = parts._replace(path=f"/{database}").geturl()
    of_sentinels = _secret(settings.sentinel_password, settings.sentinel_password_file)
    return Address(url, sentinels, master, of_sentinels)


def where(settings: HubSettings) -> str:
    """Its hosts alone. The URL parser would refuse a list of IPv6 addresses."""
    return re.split("[/?#]", str(settings.redis).partition("://")[2])[0].rpartition("@")[2]


def _split(text: str) -> tuple[SplitResult, tuple[tuple[str, int], ...], str]:
    scheme, _, rest = text.partition("://")
    if not scheme.endswith(_SENTINEL):
        return urlsplit(text), (), ""
    authority, _, rest = rest.partition("/")
    user, at, hosts = authority.rpartition("@")
    parts = urlsplit(f"{scheme.removesuffix(_SENTINEL)}://{user}{at}master/{rest}")
    master, _, database = parts.path.strip("/").partition("/")
    each = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    if not master or not all(host.hostname for host in each):
        raise ValueError
    sentinels = tuple((str(host.hostname), host.port or _SENTINEL_PORT) for host in each)
    return parts._replace(path=database), sentinels, unquote(master)


def _secret(given: str | None, path: str | None) -> str | None:
    return (given and given.rstrip("\r\n")) or (read_secret(path) if path else None)
