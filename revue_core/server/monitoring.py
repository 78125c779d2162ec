"""Request ids, the access log and Prometheus metrics. None of them contains personal data."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from revue_core.common.logs import log
from revue_core.server.market_registry import MarketRegistry, get_resident_bytes

LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
LOGGED_METHODS = {"GET", "HEAD", "POST"}
access_log = log.getChild("access")


class ServerMetrics(Collector):
    """Counters summed over all workers, and gauges of the worker that is scraped."""

    def __init__(self, market_registry: MarketRegistry, shared_directory: Path | None) -> None:
        self._market_registry = market_registry
        self._collectors = CollectorRegistry()
        self._collectors.register(self)
        if shared_directory:
            MultiProcessCollector(self._collectors, str(shared_directory))
        # In multiprocess mode, values are collected from files and must not be registered too.
        registry = None if shared_directory else self._collectors
        self.request_counter = Counter(
            "revue_requests", "Requests served.", ["route", "status", "market"], registry=registry
        )
        self.latency_histogram = Histogram(
            "revue_request_seconds",
            "Request latency.",
            ["route"],
            buckets=LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        self.list_counter = Counter(
            "revue_lists",
            "Ranked lists served.",
            ["market", "release", "source"],
            registry=registry,
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        stale_gauge = GaugeMetricFamily(
            "revue_release_stale",
            "For each loaded release, 1 if the live one cannot be polled or loaded.",
            labels=["market", "release"],
        )
        for name, follower in list(self._market_registry.followers.items()):
            is_failing = self._market_registry.is_polling_failing(follower)
            is_stale = is_failing or follower.rejected_version is not None
            stale_gauge.add_metric([name or "", follower.release.manifest.name], is_stale)
        yield stale_gauge
        yield GaugeMetricFamily(
            "revue_memory_bytes", "Resident memory of one worker.", get_resident_bytes()
        )

    def render_text(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._collectors)


class MonitoringMiddleware:
    """Assigns a request id, and records each request in the metrics and the access log.

    It records the matched route and never the path, in which a client could put a guest id.
    """

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = 500
        has_responded = False
        scope["request_id"] = request_id = secrets.token_hex(8)

        async def send_with_id(message: Message) -> None:
            nonlocal status, has_responded
            if message["type"] == "http.response.start":
                status = message["status"]
                has_responded = True
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except asyncio.CancelledError:  # Uvicorn's shutdown timeout. Re-raising logs a traceback.
            if not has_responded:
                detail = {"detail": "The server is shutting down."}
                await JSONResponse(detail, 503, {"Retry-After": "1"})(scope, receive, send_with_id)
        finally:
            self._record_request(scope, status, time.perf_counter() - start_time)

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        market, release = scope.get("market_and_release", ("", ""))
        self._metrics.request_counter.labels(route, status, market).inc()
        self._metrics.latency_histogram.labels(route).observe(seconds)
        access_log.info(
            "%s id=%s method=%s route=%s status=%d ms=%.1f market=%s release=%s",
            time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            scope["request_id"],
            scope["method"] if scope["method"] in LOGGED_METHODS else "other",
            route,
            status,
            1000 * seconds,
            market,
            release,
        )
