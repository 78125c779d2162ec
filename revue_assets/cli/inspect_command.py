"""`revue inspect`."""

import argparse
import os

from revue_assets.cli.common_options import Subparsers
from revue_core.common.errors import SourceError


def register_commands(commands: Subparsers) -> None:
    inspect = commands.add_parser(
        "inspect", help="show how a source is read, without training or writing anything"
    )
    inspect.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="source directory or URL (default: REVUE_DATA, else the lake's last source)",
    )
    inspect.add_argument(
        "--config", metavar="FILE", help="a YAML file of settings (default: the lake's settings)"
    )
    inspect.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="GROUP.NAME=VALUE",
        help="change a setting for this command only; repeatable; the value is YAML",
    )
    inspect.add_argument(
        "--format", choices=("text", "json"), default="text", help="(default: text)"
    )
    inspect.set_defaults(run=_inspect_source)


def _inspect_source(options: argparse.Namespace) -> None:
    from revue_core.data.inspection import inspect_source
    from revue_core.lake.layout import Lake
    from revue_core.lake.run_config import RunConfig
    from revue_core.lake.run_options import RunOptions
    from revue_core.lake.run_source import RunSource
    from revue_core.settings_file import parse_assignments

    config = RunConfig(
        Lake(options.lake, options.market),
        RunOptions(
            data=options.source, config=options.config, changes=parse_assignments(options.set)
        ),
        default_data=os.environ.get("REVUE_DATA"),
    )
    report = inspect_source(RunSource(config).get_address(), config.settings.reading)
    print(report.model_dump_json(indent=1) if options.format == "json" else report, flush=True)
    if report.errors:
        raise SourceError("\n".join(report.errors))
