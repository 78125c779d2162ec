"""`revue serve`. It imports no Dagster."""

import argparse
import os
from contextlib import ExitStack

from revue_assets.cli.common_options import Subparsers, add_trust_option
from revue_core.common.errors import SettingsError
from revue_core.common.temporary import create_temporary_directory


def register_commands(commands: Subparsers) -> None:
    serve = commands.add_parser("serve", help="serve the HTTP API and the explorer page")
    serve.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000")
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="default: 127.0.0.1; any address but loopback needs a token in REVUE_TOKEN",
    )
    serve.add_argument(
        "--workers",
        type=int,
        default=1,
        metavar="N",
        help="worker processes, which share one copy of each release (default: 1)",
    )
    serve.add_argument(
        "--max-memory",
        default="4GiB",
        metavar="SIZE",
        help="limit per worker; least recently used markets are evicted (default: 4GiB)",
    )
    serve.add_argument("--log-shown", action="store_true", help="log impressions to the lake")
    serve.add_argument(
        "--shown-days",
        type=int,
        default=90,
        metavar="N",
        help="retention of the impression log in days (default: 90)",
    )
    add_trust_option(serve)
    serve.set_defaults(run=_serve_api)


def _serve_api(options: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from revue_core.server.settings import ServerSettings

    with ExitStack() as cleanup:
        values = {
            name: value
            for name, value in vars(options).items()
            if name in ServerSettings.model_fields
        }
        if options.workers > 1:
            shared_directory = str(cleanup.enter_context(create_temporary_directory()))
            values["shared_directory"] = os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared_directory
        try:
            # The token is not an option, since `ps` shows arguments to all users.
            settings = ServerSettings(**values, token=os.environ.get("REVUE_TOKEN") or None)
        except ValidationError as error:
            first_error = error.errors()[0]
            option = str(first_error["loc"][0]).replace("_", "-")
            raise SettingsError(f"--{option}: {first_error['msg']}.") from None

        from revue_core.server.startup import run_server

        run_server(settings)
