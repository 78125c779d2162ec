"""Run the API under uvicorn, in this process or in several workers."""

import gc
import ipaddress
import os
import re
import socket
import sys
from contextlib import suppress
from functools import partial

import uvicorn

from revue_core.common.errors import RevueError, SettingsError
from revue_core.common.logs import log
from revue_core.server.app import create_app
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.settings import ServerSettings
from revue_core.server.supervisor import supervise_workers

# Printable ASCII, which a header carries without escaping, and too long to guess.
TOKEN_PATTERN = re.compile(r"[!-~]{16,}")
SHUTDOWN_TIMEOUT_SECONDS = 5
# A query releases the GIL at each array operation. While another thread runs pure Python, it waits
# this long to reacquire it. Python's default is 5 ms.
SWITCH_INTERVAL_SECONDS = 0.0005


def run_server(settings: ServerSettings) -> None:
    """Serve requests until the process is interrupted.

    Args:
        settings: The server's settings. If `port` is 0, the assigned port is logged.

    Raises:
        SettingsError: The token is missing or weak, or the address cannot be bound.
        RevueError: The lake has no release that can be served.
    """
    check_access(settings.host, settings.token)
    if settings.log_shown and not settings.is_local_lake:
        raise SettingsError(
            f"--log-shown requires a local lake directory, but --lake is {settings.lake}. "
            "`revue forget` erases guests from the log only there."
        )
    gc.freeze()  # Automatic garbage collections then skip every object created by imports.
    registry = MarketRegistry(settings)
    description = registry.verify_lake() if settings.workers > 1 else registry.preload_release()
    with _create_listener(settings.host, settings.port) as listener, suppress(KeyboardInterrupt):
        url = f"http://{settings.host_in_url}:{listener.getsockname()[1]}/"
        log.info("Serving %s at %s (Ctrl+C stops it)", description, url)
        if settings.workers > 1:
            supervise_workers(settings.workers, partial(_run_worker, settings, listener))
        else:
            _run_uvicorn(registry, settings, listener)


def check_access(host: str, token: str | None) -> None:
    """Raise `SettingsError` if `token` is weak, or is missing and `host` is not loopback."""
    if token is None and not _is_loopback(host):
        raise SettingsError(
            f"Serving on {host!r} needs a token, since guests' histories are personal data. "
            "Set REVUE_TOKEN, for example to the output of `openssl rand -hex 16`."
        )
    if token is not None and not TOKEN_PATTERN.fullmatch(token):
        raise SettingsError("REVUE_TOKEN must have 16 or more ASCII characters, and no space.")


def _run_worker(settings: ServerSettings, listener: socket.socket) -> None:
    gc.freeze()
    registry = MarketRegistry(settings)
    try:
        log.info("Worker %d serves %s.", os.getpid(), registry.preload_release())
    except RevueError as error:  # The worker responds with 503 until a release loads.
        log.warning("%s", error)
    _run_uvicorn(registry, settings, listener)


def _run_uvicorn(
    registry: MarketRegistry, settings: ServerSettings, listener: socket.socket
) -> None:
    app = create_app(registry, settings)
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise SettingsError(f"Cannot listen on {host}, port {port}: {error}") from error
    # Accepted connections inherit this. Without it, Nagle's algorithm delays each response body
    # by 40 ms on a keep-alive connection.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
