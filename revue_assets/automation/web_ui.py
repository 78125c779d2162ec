"""Dagster's web server, with one more route for ReVue's reports, and its daemon."""

import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import uvicorn
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget, PythonFileTarget
from dagster_shared.ipc import interrupt_then_kill_ipc_subprocess, open_ipc_subprocess
from dagster_webserver.app import create_app_from_workspace_process_context
from starlette.datastructures import QueryParams
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from revue_assets.assets.metadata import REPORTS_ROUTE, get_reports_directory
from revue_assets.automation.instance import open_instance
from revue_assets.automation.killed_runs import mark_killed_runs_failed
from revue_core.common.errors import SettingsError
from revue_core.common.logs import log
from revue_core.lake.layout import Lake
from revue_core.server.loopback_guard import LoopbackGuard

LOOPBACK_HOST = "127.0.0.1"
PACKAGE_NAME = "revue_assets"
SHUTDOWN_TIMEOUT_SECONDS = 5


def serve_ui(lake: Lake, port: int, definitions: Path | None) -> None:
    """Serve ReVue's definitions, or those in the user's file, until interrupted."""
    try:
        socket.create_server((LOOPBACK_HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise SettingsError(
            f"Port {port} cannot be used ({error}). Choose one with --port."
        ) from None
    os.environ.update(
        DAGSTER_HOME=str(lake.dagster_home), REVUE_LAKE=str(lake.root), PYTHONWARNINGS="ignore"
    )
    # A shell's background job inherits an ignored SIGINT, as the daemon then would.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    working_directory = str(Path.cwd())
    target = (
        PythonFileTarget(str(definitions), None, working_directory, None)
        if definitions
        else ModuleTarget(PACKAGE_NAME, None, working_directory, None)
    )
    daemon_command = [sys.executable, "-m", "dagster._daemon", "run", "--log-level=error"]
    daemon_command += ["--code-server-log-level=error"]
    daemon_command += ["-f", str(definitions)] if definitions else ["-m", PACKAGE_NAME]
    log.info("Starting Dagster at http://%s:%d. Ctrl-C stops it.", LOOPBACK_HOST, port)
    with (
        suppress(KeyboardInterrupt),
        open_instance(lake) as instance,
        WorkspaceProcessContext(instance, target, code_server_log_level="ERROR") as workspace,
    ):
        mark_killed_runs_failed(instance, lake)
        get_reports_directory(instance).mkdir(parents=True, exist_ok=True)
        app = create_app_from_workspace_process_context(workspace)
        app.routes.insert(
            0, Mount(REPORTS_ROUTE, StaticFiles(directory=get_reports_directory(instance)))
        )
        daemon = open_ipc_subprocess(daemon_command)
        try:
            uvicorn.run(
                LoopbackGuard(_reject_get_mutations(app), LOOPBACK_HOST),
                host=LOOPBACK_HOST,
                port=port,
                log_level="error",
                timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            )
        finally:
            interrupt_then_kill_ipc_subprocess(daemon, wait_time=60)


def _reject_get_mutations(app: ASGIApp) -> ASGIApp:
    """Reject mutations in a query string: not all browsers mark a GET as cross-origin."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_graphql = scope["type"] == "http" and scope["path"].rstrip("/") == "/graphql"
        if is_graphql and "mutation" in QueryParams(scope["query_string"]).get("query", ""):
            message = "A GraphQL mutation must be sent in the body of a POST request."
            await PlainTextResponse(message, 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return handle_request
