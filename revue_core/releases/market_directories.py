"""Map a lake's markets to their directories.

A market's directory has the layout of a lake without markets. When markets are added to such a
lake, its data stays in the root directory, and `ROOT_MARKET_FILE` holds that market's name.
"""

import re
from pathlib import Path

from revue_core.common.errors import LakeError
from revue_core.releases.location import convert_storage_errors, list_directory, parse_location

MARKETS_DIRECTORY = "markets"
ROOT_MARKET_FILE = "MARKET"
# Valid as a directory name on any OS, as a Dagster partition key and in a URL.
MARKET_NAME_PATTERN = re.compile(r"[^\W_][\w-]{0,59}")


def list_markets(lake: str | Path) -> list[str]:
    """The sorted names of the lake's markets. Empty if it has no named market."""
    lake = parse_location(lake)
    with convert_storage_errors(lake):
        directories = (path for path in list_directory(lake / MARKETS_DIRECTORY) if path.is_dir())
        names = {read_root_market(lake), *(directory.name for directory in directories)}
    return sorted(name for name in names if name and MARKET_NAME_PATTERN.fullmatch(name))


def read_root_market(lake: Path) -> str | None:
    """The name of the market that is stored in the lake's root directory, if it has one."""
    file = lake / ROOT_MARKET_FILE
    return file.read_text(encoding="utf-8").strip() if file.is_file() else None


def get_market_directory(lake: str | Path, market: str | None = None) -> Path:
    """The directory of `market`, which may be None unless the lake has several markets."""
    lake = parse_location(lake)
    markets = list_markets(lake)
    if market is None and len(markets) > 1:
        raise LakeError(f"This lake has several markets. Name one of: {', '.join(markets)}.")
    if market is not None and market not in markets:
        hint = f"It has {', '.join(markets)}." if markets else "It has no named markets."
        raise LakeError(f"This lake has no market {market[:60]!r}. {hint}")
    market = market or next(iter(markets), None)
    if market in (None, read_root_market(lake)):
        return lake
    return lake / MARKETS_DIRECTORY / str(market)
