"""The ASGI application: routes, the explorer page, middleware and background threads."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp
from xstatic.pkg import leaflet

from revue_core import __version__
from revue_core.common.logs import log
from revue_core.experiments.impressions import ImpressionLog
from revue_core.lake.erasure.erased_guests import read_erased_guests
from revue_core.releases.location import is_url
from revue_core.server.authenticated_route import bearer_scheme
from revue_core.server.error_responses import handle_http_error, handle_validation_error
from revue_core.server.loopback_guard import LoopbackGuard
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.messages import LIMITS_DESCRIPTION, MAX_BODY_BYTES
from revue_core.server.monitoring import MonitoringMiddleware, ServerMetrics
from revue_core.server.openapi_examples import add_request_examples
from revue_core.server.query_execution import get_overview
from revue_core.server.query_scheduler import QueryScheduler
from revue_core.server.routes import authenticated_router, public_router
from revue_core.server.settings import ServerSettings

LOCAL_POLL_INTERVAL_SECONDS = 0.5
REMOTE_POLL_INTERVAL_SECONDS = 2
JOIN_TIMEOUT_SECONDS = 2
EXPLORER_DIRECTORY = Path(__file__).parent / "explorer"
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data: https://tile.openstreetmap.org; "
    "base-uri 'none'; frame-ancestors 'none'"
)


def create_app(registry: MarketRegistry, settings: ServerSettings) -> ASGIApp:
    """Create the ASGI application. Without `settings.token`, only local clients are served."""
    app = FastAPIOffline(
        title="ReVue",
        version=__version__,
        description=f"New listings for returning guests. Ids are strings. {LIMITS_DESCRIPTION}",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={
            RequestValidationError: handle_validation_error,
            HTTPException: handle_http_error,
        },
        routes=[Route("/openapi.json", _get_openapi_schema, include_in_schema=False)],
        lifespan=_run_background_threads,
    )
    app.state.settings = settings
    app.state.registry = registry
    app.state.load_lock = asyncio.Lock()
    app.state.scheduler = QueryScheduler()
    app.state.metrics = ServerMetrics(registry, settings.shared_directory)
    app.state.impression_log = _create_impression_log(settings) if settings.is_local_lake else None

    # The routes check the token themselves. This dependency declares it in the schema.
    dependencies = [Depends(bearer_scheme)] if settings.token else []
    app.include_router(authenticated_router, dependencies=dependencies)
    app.include_router(public_router)
    app.add_api_route("/", _get_explorer_page, include_in_schema=False)
    app.mount("/explorer", StaticFiles(directory=EXPLORER_DIRECTORY))
    app.mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR))

    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    if not settings.token:
        app.add_middleware(LoopbackGuard, host=settings.host_in_url)
    # Outermost, so that a response with status 500 has a request id too.
    return MonitoringMiddleware(app, app.state.metrics)


def _create_impression_log(settings: ServerSettings) -> ImpressionLog:
    lake = Path(settings.lake)
    return ImpressionLog(
        lake, settings.shown_days, lambda: read_erased_guests(lake).compute_mask, settings.log_shown
    )


@asynccontextmanager
async def _run_background_threads(app: FastAPI) -> AsyncIterator[None]:
    registry: MarketRegistry = app.state.registry
    impression_log: ImpressionLog | None = app.state.impression_log
    is_remote = is_url(app.state.settings.lake)
    interval = REMOTE_POLL_INTERVAL_SECONDS if is_remote else LOCAL_POLL_INTERVAL_SECONDS
    with ExitStack() as stack:
        stack.callback(registry.wait_for_load)
        stack.enter_context(_run_periodically(registry.poll_lake, "poll the lake", interval))
        if impression_log:
            flush = impression_log.flush
            stack.callback(flush)
            stack.enter_context(_run_periodically(flush, "write the impression log", interval))
        yield


@contextmanager
def _run_periodically(
    task: Callable[[], None], description: str, interval_seconds: float
) -> Iterator[None]:
    stop_event = threading.Event()

    def run_until_stopped() -> None:
        last_error = None
        while not stop_event.wait(interval_seconds):
            try:
                task()
                last_error = None
            except Exception as error:  # An unreachable store or a full disk may recover.
                if str(error) != last_error:
                    last_error = str(error)
                    log.warning("Cannot %s: %s", description, last_error)

    thread = threading.Thread(target=run_until_stopped, name=description, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(JOIN_TIMEOUT_SECONDS)  # A request to an object store can hang for minutes.


async def _get_openapi_schema(request: Request) -> Response:
    """Return the schema. It is public, so it has no real guest id if `settings.token` is set."""
    registry: MarketRegistry = request.app.state.registry
    use_real_guest = not request.app.state.settings.token
    schema = await run_in_threadpool(request.app.openapi)
    # The examples come from the first available market. Loaded markets are tried first.
    for market in [*registry.followers, *registry.names] or [None]:
        with suppress(HTTPException):
            overview = await get_overview(request, market)
            schema = await run_in_threadpool(add_request_examples, schema, overview, use_real_guest)
            break
    return JSONResponse(schema)


def _get_explorer_page() -> FileResponse:
    headers = {"Content-Security-Policy": CONTENT_SECURITY_POLICY}
    return FileResponse(EXPLORER_DIRECTORY / "index.html", headers=headers)
