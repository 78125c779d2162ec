"""Command-line options shared by several subcommands."""

import argparse
from pathlib import Path

from revue_assets import get_default_lake

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_lake_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--lake",
        type=lambda text: text if "://" in text else Path(text).expanduser(),
        default=get_default_lake(),
        metavar="DIR",
        help="directory of the assets and releases (default: REVUE_LAKE, else ./data_lake)",
    )
    command.add_argument("--market", metavar="NAME", help="market name, in a multi-market lake")


def add_trust_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE:CLASS",
        help="allow the release to load this user-defined class; repeatable",
    )
