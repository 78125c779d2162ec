"""Restrict a server that has no token to same-origin pages and local programs."""

import re

from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
PROXY_HEADER_PATTERN = re.compile(
    r"via|cdn-loop|.*forwarded.*|.*(real|client|connecting|originating|remote)-(ip|addr)"
    r"|(x-original|x-envoy|tailscale)-.*"
)


class LoopbackGuard:
    """ASGI middleware that rejects proxied and cross-origin HTTP and WebSocket requests.

    To prevent DNS rebinding, it also rejects any `Host` header but `host` and the loopback names.
    """

    def __init__(self, app: ASGIApp, host: str) -> None:
        self._app = TrustedHostMiddleware(app, allowed_hosts=[host, *LOOPBACK_HOSTS])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reason = None if scope["type"] == "lifespan" else _find_rejection_reason(scope)
        if reason is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)  # Fails the handshake with status 403.
        else:
            await PlainTextResponse(reason, 403)(scope, receive, send)


def _find_rejection_reason(scope: Scope) -> str | None:
    headers = Headers(scope=scope)
    if proxy_header := next(filter(PROXY_HEADER_PATTERN.fullmatch, headers), None):
        return (
            f"The header {proxy_header} shows that a proxy forwarded this request, and this server "
            "has no token. Set REVUE_TOKEN to run `revue serve` behind a proxy. `revue ui` takes "
            "no token: use an SSH tunnel."
        )
    if _is_cross_origin(headers) and not _is_parameterless_navigation(scope, headers):
        return "Cross-origin requests are rejected. Enter the URL in the browser's address bar."
    return None


def _is_cross_origin(headers: Headers) -> bool:
    """Compare `Origin` with `Host`, since an SSH tunnel changes the port in both.

    Browsers omit `Origin` from the GET of an image or a frame, but send `Sec-Fetch-Site`.
    """
    origin = headers.get("origin")
    if origin and origin.partition("://")[2].lower() != headers.get("host", "").lower():
        return True
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def _is_parameterless_navigation(scope: Scope, headers: Headers) -> bool:
    """Whether it is a top-level GET without parameters, whose response the opener cannot read."""
    is_navigation = scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
    return is_navigation and not scope["query_string"]
