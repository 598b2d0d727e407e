"""`pchwatch-hub serve`"""

import argparse
import gc
import logging
import socket
import ssl
import sys

from pchwatch.system.copies import run_copies
from pchwatch.system.limits import allow_many_open_files
from pchwatch.system.signals import on_terminate
from pchwatch.util.errors import OK, PchwatchError, describe
from pchwatch.util.secrets import is_token, read_secret
from pchwatch_hub.api.app import make_app
from pchwatch_hub.api.context import Hub
from pchwatch_hub.api.server import BACKLOG, Server
from pchwatch_hub.cli import settings as hub_settings
from pchwatch_hub.cli.log import start_logging
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.store import tokens
from pchwatch_hub.store.connection import Connection, StoreError, close, connect, is_durable

log = logging.getLogger(__name__)

_DEFAULT_ADDRESS = ("127.0.0.1", 9418)
_MIN_TOKEN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    hub_settings.add_flags(
        parser,
        *("listen", "tls_cert", "tls_key", "metrics_auth", "admin_token_file", "tokens_file"),
        *("report_rate", "command_ttl", "silent_after", "processes"),
    )


def run(args: argparse.Namespace) -> int:
    settings = hub_settings.resolve(args)
    metrics_token = _checked(settings.metrics_token, "the metrics token")
    settings = settings._replace(admin_token=_admin_token(settings), metrics_token=metrics_token)
    _check_tls(settings)
    backup = tokens.read_backup(settings.tokens_file) if settings.tokens_file else None
    start_logging()
    redis = connect(settings)
    listener = _listen(*(settings.listen or _DEFAULT_ADDRESS))
    try:
        _prepare_redis(redis, settings, backup)
    except StoreError as error:
        log.warning("not ready until Redis is: %s", error)
    close(redis)
    allow_many_open_files()  # every agent keeps a long poll open, and the usual limit is 1024
    host, port = listener.getsockname()[:2]
    scheme = "https" if settings.tls_cert else "http"
    log.info("serving on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)
    # Or each scrape sets off collections that walk every module and every open long poll.
    gc.freeze()
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.0005)  # or each system call of the event loop waits 5 ms for a scrape
    if settings.processes == 1:
        _serve(settings, listener)
        return OK
    if status := run_copies(settings.processes, lambda: _serve(settings, listener)):
        log.error("one of the %d processes has died, so all have ended", settings.processes)
    return status


def _serve(settings: HubSettings, listener: socket.socket) -> None:
    hub = Hub(settings)
    # Uvicorn raises the signal again once it has stopped in good order.
    on_terminate(lambda: sys.exit(OK))
    Server(make_app(hub), settings, hub.notifier.close).run([listener])


def _admin_token(settings: HubSettings) -> str | None:
    secret: str | None = settings.admin_token and settings.admin_token.strip()
    if not secret and settings.admin_token_file:
        secret = read_secret(settings.admin_token_file)
    return _checked(secret, "the first admin token")


def _checked(secret: str | None, name: str) -> str | None:
    secret = secret and secret.strip()
    if secret and (not is_token(secret) or len(secret) < _MIN_TOKEN):
        raise PchwatchError(
            f"{name} must be one word of at least {_MIN_TOKEN} random ASCII characters"
        )
    return secret


def _check_tls(settings: HubSettings) -> None:
    if settings.tls_key and not settings.tls_cert:
        raise PchwatchError("--tls-key needs --tls-cert")
    if settings.tls_cert:
        files = " and ".join(filter(None, (settings.tls_cert, settings.tls_key)))
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except ssl.SSLError:
            raise PchwatchError(
                f"{files}: need a PEM certificate and its unencrypted key"
            ) from None
        except OSError as error:
            raise PchwatchError(f"{files}: {describe(error)}") from None


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise PchwatchError(f"cannot listen on {host}:{port}: {describe(error)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _prepare_redis(redis: Connection, settings: HubSettings, backup: tokens.Backup | None) -> None:
    if backup:
        tokens.restore(redis, backup)
    if secret := settings.admin_token:
        tokens.ensure_first_admin(redis, secret)
        if tokens.find(redis, tokens.digest(secret)) is None:
            log.warning("the first admin token has been revoked; set a new one")
    if not is_durable(redis):
        log.warning("Redis has `appendonly no`: a crash would lose acknowledged reports")
