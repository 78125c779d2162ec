"""`revue releases`, `rollback`, `compare` and `forget`."""

import argparse

from revue_assets.cli.common_options import Subparsers, add_trust_option
from revue_core.common.logs import log


def register_commands(commands: Subparsers) -> None:
    releases_parser = commands.add_parser("releases", help="list the releases, with their metrics")
    releases_parser.set_defaults(run=_list_releases)
    rollback = commands.add_parser("rollback", help="serve an earlier release")
    rollback.add_argument(
        "release", nargs="?", help="release name (default: the one that the live release replaced)"
    )
    rollback.set_defaults(run=_roll_back_release)
    compare = commands.add_parser("compare", help="compare two trials or releases in one backtest")
    compare.add_argument("names", nargs=2, metavar="NAME", help="a trial, a release, or `live`")
    compare.set_defaults(run=_compare_models)
    for command in (rollback, compare):
        add_trust_option(command)
    forget = commands.add_parser("forget", help="permanently erase guests from every market")
    forget.add_argument(
        "guests", nargs="+", metavar="GUEST", help="a guest id, in the source's format"
    )
    forget.add_argument(
        "--drop-target",
        action="append",
        default=[],
        metavar="URL",
        help="deregister a publish target that is deleted or owned by another lake; repeatable",
    )
    forget.set_defaults(run=_forget_guests)


def _list_releases(options: argparse.Namespace) -> None:
    from revue_core.common.text_table import format_table
    from revue_core.lake.release_listing import describe_releases

    rows = describe_releases(options.lake, options.market)
    if not rows:
        log.info("There is no release in %s yet.", options.lake)
        return
    header = [*dict.fromkeys(name for row in rows for name in row if name != "notes"), "notes"]
    print(format_table([header, *([row.get(name, "-") for name in header] for row in rows)]))


def _roll_back_release(options: argparse.Namespace) -> None:
    from revue_assets.automation.rollback import rollback

    name = rollback(options.lake, options.release, market=options.market, trust=options.trust)
    print(f"{name} is live.")


def _compare_models(options: argparse.Namespace) -> None:
    from revue_core.lake.trials import compare

    print(compare(options.lake, *options.names, market=options.market, trust=options.trust).text())


def _forget_guests(options: argparse.Namespace) -> None:
    from revue_assets.automation.forget import forget

    releases = forget(options.lake, options.guests, drop_targets=options.drop_target)
    print(f"Erased from {len(releases)} releases and from every table. No later run reads them.")
