"""HTTP GET that stays on one server, and is bounded in time and size."""

import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from pchwatch import __version__
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.masking import without_credentials

_READ_BYTES = 256 * 1024
_DEFAULT_PORTS = {"http": 80, "https": 443}


class FetchError(PchwatchError):
    """A server could not be reached, or gave no usable answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(without_credentials(message))  # a signed URL holds its key
        self.status = status


class TooLarge(FetchError):
    """The answer is past the limit, so asking again will not help."""


class BrokenAnswer(FetchError):
    """A part of the answer is missing, so asking again may help."""


def origin(url: str) -> tuple[str, str, int]:
    """Scheme, host and port. The errors leave the URL out, since it may hold a password."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise FetchError("the URL has no valid host and port") from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise FetchError("the URL must begin with http:// or https:// and a host")
    if parts.username is not None:
        raise FetchError("the URL must not hold a user name or password")
    return parts.scheme, parts.hostname, port or _DEFAULT_PORTS[parts.scheme]


class _SameOriginRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> urllib.request.Request | None:
        fp.close()  # or urllib would read the redirect's body, however long
        if origin(newurl) != origin(req.full_url):
            raise FetchError(f"{req.full_url}: redirects to another server, {newurl}; not followed")
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def fetch(url: str, *, max_bytes: int, timeout: float, deadline: float) -> Iterator[bytes]:
    """The body, in chunks. `timeout` bounds each wait in seconds, and `deadline` the whole."""
    origin(url)
    headers = {"User-Agent": f"pchwatch/{__version__}", "Accept": "application/json, text/plain"}
    request = urllib.request.Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers=headers)
    give_up = time.monotonic() + deadline
    too_large = TooLarge(f"{url}: the answer is larger than the limit of {max_bytes} bytes")
    try:
        opener = urllib.request.build_opener(_SameOriginRedirects)
        with opener.open(request, timeout=timeout) as response:
            if response.headers.get_content_type() == "text/html":
                raise FetchError(f"{url}: this is a web page, not a raw log or Buildbot's API")
            if (response.length or 0) > max_bytes:
                raise too_large
            while chunk := response.read1(_READ_BYTES):
                if (max_bytes := max_bytes - len(chunk)) < 0:
                    raise too_large
                if time.monotonic() > give_up:
                    raise FetchError(f"{url}: no complete answer within {deadline:g} s")
                yield chunk
            if response.length:
                raise http.client.IncompleteRead(b"")
    except urllib.error.HTTPError as error:
        error.close()
        raise FetchError(f"{url}: HTTP {error.code} {error.reason}", error.code) from None
    except urllib.error.URLError as error:
        reason = describe(error.reason) if isinstance(error.reason, OSError) else error.reason
        raise FetchError(f"{url}: {reason}") from None
    except (http.client.IncompleteRead, ConnectionResetError):
        raise BrokenAnswer(f"{url}: the answer was cut short") from None
    except http.client.BadStatusLine:
        raise BrokenAnswer(f"{url}: the server gave no HTTP answer") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise FetchError(f"{url}: {describe(error)}") from None
