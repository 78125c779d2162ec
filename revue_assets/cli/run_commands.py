"""`revue demo`, `run`, `refresh`, `promote` and `ui`."""

import argparse
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from revue_assets.cli.common_options import Subparsers

if TYPE_CHECKING:
    from revue_core.lake.layout import Lake


def register_commands(commands: Subparsers) -> None:
    demo = commands.add_parser("demo", help="run the pipeline on synthetic data")
    _add_settings_options(demo)
    demo.set_defaults(run=_run_demo)

    run = commands.add_parser("run", help="materialise stale assets and publish a release")
    _add_data_option(run)
    _add_settings_options(run)
    run.add_argument(
        "--force",
        action="store_true",
        help="override the gate's quality and source checks, but not its integrity checks",
    )
    run.add_argument("--trial", metavar="NAME", help="train and backtest without publishing")
    run.add_argument(
        "--take-over",
        action="store_true",
        help="transfer ownership of releases.publish_to to this moved or restored lake",
    )
    run.set_defaults(run=_run_pipeline)

    refresh = commands.add_parser(
        "refresh", help="publish the newest data under the live weights, without training"
    )
    _add_data_option(refresh)
    _add_settings_options(refresh, with_preset=False)
    refresh.add_argument(
        "--force",
        action="store_true",
        help="override the gate's source checks, and publish data that was rolled back",
    )
    refresh.set_defaults(run=_refresh_lake)

    promote = commands.add_parser(
        "promote", help="publish a trial if it passes the gate, and store its settings"
    )
    promote.add_argument("trial", metavar="NAME", help="trial name")
    promote.add_argument("--force", action="store_true", help="same as `revue run --force`")
    promote.set_defaults(run=_promote_trial)

    ui = commands.add_parser("ui", help="run Dagster's web UI and schedule on loopback")
    ui.add_argument("--port", type=int, default=3000, metavar="N", help="(default: 3000)")
    ui.add_argument("-f", "--file", type=Path, help="custom definitions that include ReVue's")
    ui.set_defaults(run=_serve_ui)


def _add_data_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--data",
        metavar="DIR_OR_URL",
        help="source directory or URL (default: REVUE_DATA, else the lake's last source)",
    )


def _add_settings_options(command: argparse.ArgumentParser, with_preset: bool = True) -> None:
    if with_preset:
        command.add_argument("--preset", metavar="default|reference", help="base settings")
    command.add_argument(
        "--config",
        metavar="FILE",
        help="a YAML file of settings (default without --preset: the lake's stored settings)",
    )
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="GROUP.NAME=VALUE",
        help="change a setting, also for later runs; repeatable; the value is YAML",
    )


def _run_pipeline(options: argparse.Namespace) -> None:
    from revue_assets.automation.runs import run

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names = ("market", "data", "preset", "config", "set", "force", "trial", "take_over")
    for lake in run(options.lake, **{name: vars(options)[name] for name in names}):
        _print_outcome(lake)


def _refresh_lake(options: argparse.Namespace) -> None:
    from revue_assets.automation.refresh_runs import refresh

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names = ("market", "data", "config", "set", "force")
    for lake in refresh(options.lake, **{name: vars(options)[name] for name in names}):
        _print_outcome(lake)


def _promote_trial(options: argparse.Namespace) -> None:
    from revue_assets.automation.runs import promote

    _print_outcome(promote(options.lake, options.trial, market=options.market, force=options.force))


def _print_outcome(lake: Lake) -> None:
    from revue_core.lake.asset_store import AssetStore
    from revue_core.releases.loading import read_live_name

    if lake.trial:
        print(AssetStore(lake.assets).require_record("evaluation").metadata["verdict"])
        print(f"The trial {lake.trial} is ready for `revue compare live {lake.trial}`.")
    else:
        suffix = f" in {lake.market}" if lake.market else ""
        print(f"{read_live_name(lake.directory)} is live{suffix}.")


def _run_demo(options: argparse.Namespace) -> None:
    from revue_assets.cli.printing import print_demo_results
    from revue_core.lake.demo_market import prepare_demo

    lake = prepare_demo(options.lake, options.market)
    demo_options = {"data": lake.demo_source, "market": lake.market, "force": False, "trial": None}
    _run_pipeline(argparse.Namespace(**vars(options) | demo_options, take_over=False))
    print_demo_results(lake.root, lake.market)


def _serve_ui(options: argparse.Namespace) -> None:
    from revue_assets.automation.web_ui import serve_ui
    from revue_core.lake.layout import Lake

    serve_ui(Lake(options.lake), options.port, options.file)
