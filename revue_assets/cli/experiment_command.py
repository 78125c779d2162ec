"""`revue experiment`. It imports no Dagster."""

import argparse

from revue_assets.cli.common_options import Subparsers


def register_commands(commands: Subparsers) -> None:
    parser = commands.add_parser("experiment", help="report each variant's outcome in an A/B test")
    parser.add_argument("name", metavar="NAME", help="the value of experiment.name")
    parser.add_argument(
        "--format",
        choices=("table", "json", "html"),
        default="table",
        help="html includes plots (default: table)",
    )
    parser.add_argument(
        "--config", metavar="FILE", help="settings file of an experiment yet to start"
    )
    parser.set_defaults(run=_report_experiment)


def _report_experiment(options: argparse.Namespace) -> None:
    from revue_core.experiments.report_text import format_report
    from revue_core.lake.experiment_reports import report_experiment

    result = report_experiment(
        options.lake, options.name, market=options.market, config=options.config
    )
    if options.format == "html":
        from revue_core.experiments.report_page import render_page

        print(render_page(result))
    else:
        print(result.model_dump_json() if options.format == "json" else format_report(result))
