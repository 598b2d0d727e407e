"""HTTP(S) to the hub. It never follows a redirect, which would take the token elsewhere."""

import http.client
import ipaddress
import os
import ssl
import urllib.request
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pchwatch import __version__
from pchwatch.model.settings import AgentSettings
from pchwatch.protocol import codec
from pchwatch.util.errors import FormatError, PchwatchError, describe
from pchwatch.util.masking import without_credentials
from pchwatch.util.secrets import is_token, read_secret

T = TypeVar("T")

_MAX_ANSWER_BYTES = 64 * 1024 * 1024


class HubError(PchwatchError):
    """`status` is None if nothing answered; `code` is None if it was not the hub that did."""

    def __init__(
        self, message: str, status: int | None = None, code: str | None = None, wait: float = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = wait

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


def _token(settings: AgentSettings) -> str:
    source, token = "PCHWATCH_TOKEN", os.environ.get("PCHWATCH_TOKEN", "").strip()
    if not token and settings.token_file:
        source, token = settings.token_file, read_secret(settings.token_file)
    if not token:
        raise PchwatchError("the hub needs a token: set PCHWATCH_TOKEN or give --token-file")
    if not is_token(token):
        raise PchwatchError(f"{source}: is not a token, which is one word of ASCII")
    return token


def _base_url(text: str | None) -> str:
    url = (text or "").strip().rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if "@" in url:
        raise PchwatchError("--hub: must not hold a user or password; the token authenticates")
    if not usable or not is_token(url) or "?" in url or "#" in url:
        shown = without_credentials(text or "")
        raise PchwatchError(f"--hub: must be a URL like https://HOST:PORT, not {shown!r}")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Client:
    def __init__(self, settings: AgentSettings) -> None:
        self.url = _base_url(settings.hub)
        self._settings = settings
        self._token = _token(settings)
        parts = urlsplit(self.url)
        local = _is_loopback(parts.hostname or "")
        self.in_clear = parts.scheme == "http" and not local
        # With no redirect or error handler, every answer comes back as it is.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.UnknownHandler())
        if parts.scheme == "https":
            self._opener.add_handler(urllib.request.HTTPSHandler(context=_tls(settings.ca_file)))
            if not local:  # a proxy sees only the tunnel; over plain HTTP it would see the token
                self._opener.add_handler(urllib.request.ProxyHandler())
        else:
            self._opener.add_handler(urllib.request.HTTPHandler())

    def reload_token(self) -> None:
        """A token file may be replaced under a running agent."""
        self._token = _token(self._settings)

    def call(
        self, route: str, answer: type[T], body: bytes | None = None, timeout: float = 15
    ) -> T:
        """GET the route, or POST `body` to it."""
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "User-Agent": f"pchwatch/{__version__}",
        }
        request = urllib.request.Request(self.url + route, body, headers)
        try:
            with self._opener.open(request, timeout=timeout) as response:
                text = response.read(_MAX_ANSWER_BYTES)
                if response.length:
                    raise http.client.HTTPException("its answer was cut short")
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", None)
            why = describe(cause if isinstance(cause, Exception) else error)
            raise HubError(f"cannot reach the hub at {self.url}: {why}") from None
        if response.status >= 300:
            raise self._refusal(response, text)
        try:
            return codec.loads(answer, text)
        except FormatError as error:
            message = f"{self.url} does not answer like a pchwatch hub: {error}"
            raise HubError(message, response.status) from None

    def _refusal(self, response: Any, text: bytes) -> HubError:
        status = response.status
        if status < 400:
            target = response.headers.get("Location", "")[:200]
            return HubError(f"{self.url} redirects to {target}; give --hub the final URL", status)
        wait = response.headers.get("Retry-After", "")
        seconds = min(int(wait), 300) if wait.isdecimal() and len(wait) < 9 else 0
        try:
            problem = codec.parse(text)
            code, message = str(problem["error"]), f"the hub says: {problem['message'][:1000]}"
        except (FormatError, TypeError, KeyError):
            code, message = None, f"{self.url} answers {status} {response.reason}"
        return HubError(message, status, code, seconds)


def _tls(ca_file: str | None) -> ssl.SSLContext:
    try:
        if ca_file is None:
            return ssl.create_default_context()
        with open(ca_file, encoding="ascii", errors="ignore") as stream:
            # An empty string would fall back to the system's certificates.
            return ssl.create_default_context(cadata=stream.read(4 * 1024 * 1024) or "\n")
    except ssl.SSLError:
        raise PchwatchError(f"{ca_file}: holds no PEM certificate") from None
    except OSError as error:
        raise PchwatchError(describe(error)) from None
