"""The paths in a lake. ReVue replaces or deletes only files that it created."""

from contextlib import AbstractContextManager
from pathlib import Path

from revue_core.common.errors import LakeError
from revue_core.common.files import create_private_directory, write_text_atomically
from revue_core.lake.lock import LakeLock
from revue_core.releases.location import is_url
from revue_core.releases.market_directories import (
    MARKET_NAME_PATTERN,
    MARKETS_DIRECTORY,
    ROOT_MARKET_FILE,
    get_market_directory,
    list_markets,
    read_root_market,
)
from revue_core.releases.targets import TARGETS_FILE

MARKER_FILE = ".revue-lake"
# Format 1 has no marker, and a restored backup may have none.
LAKE_MARKERS = (MARKER_FILE, "assets/raw_listings", "releases/LIVE", "markets/*/releases/LIVE")
OPTIONS_FILE = "choices.json"
EXPERIMENTS_FILE = "experiments.json"
EXPORT_FILES = ("recommendations.parquet", "recommendations.csv")
# Unlisted directories may also hold user files: ReVue's entries have a distinct name or marker.
RESERVED_NAMES = (
    OPTIONS_FILE,
    EXPERIMENTS_FILE,
    *EXPORT_FILES,
    "refused.json",
    "forgotten.json",
    ROOT_MARKET_FILE,
    MARKETS_DIRECTORY,
    "history",
    "trials",
    TARGETS_FILE,
)
PRIVATE_DIRECTORIES = ("assets", "cache", "dagster", "downloads", "history", "releases", "trials")
REPORT_TITLE = b"<title>ReVue evaluation report"


class Lake:
    """The paths of a lake, of one of its markets, or of a trial in a market."""

    def __init__(self, root: Path | str, market: str | None = None, trial: str | None = None):
        if is_url(root):
            raise LakeError("Runs require a local lake. Only its releases can be at a URL.")
        for name in filter(None, (market, trial)):
            if not MARKET_NAME_PATTERN.fullmatch(name) or trial == "live":
                raise LakeError(f"{name!r} cannot be a name: use letters, digits, - and _.")
        self.root, self.market, self.trial = Path(root).expanduser().resolve(), market, trial
        if self.root.is_file():
            raise LakeError(f"The lake {self.root} is a file, not a directory.")
        self.cache = self.root / "cache"
        self.dagster_home = self.root / "dagster"
        self.demo_source = self.root / "demo_city"
        self.downloads = self.root / "downloads"
        self.erased_guests_lock = self.root / ".forgotten.lock"
        self.unmatched_guests = self.root / ".unmatched-guests"
        """Contains a marker file, named by keyed hash, per erased id that no data has matched."""
        self.pending_target_erasure = self.root / ".forgetting-targets"
        """A marker file that exists while an erasure is pending at any publish target."""

        market_directory = self.root / MARKETS_DIRECTORY / market if market else self.root
        self.options, self.rejected_options = (
            market_directory / OPTIONS_FILE,
            market_directory / "refused.json",
        )
        self.directory = (
            self.root if market in (None, read_root_market(self.root)) else market_directory
        )
        """The directory of the market's releases, history and export."""
        self.exports = [self.directory / name for name in EXPORT_FILES]
        self.pending_erasure = self.directory / ".forgetting"
        """A marker file that exists while an erasure is pending in this market."""
        self.lock = LakeLock(self.directory / ".locks")
        self.shared = self.directory / ".shared"
        """The directory of the stays and priors that other markets read."""
        self.trials = self.directory / "trials"

        build_directory = self.trials / trial if trial else self.directory
        self.assets, self.report = build_directory / "assets", build_directory / "report.html"
        self.trial_options = build_directory / OPTIONS_FILE

    def __repr__(self) -> str:
        return f"Lake({str(self.root)!r}, market={self.market!r}, trial={self.trial!r})"

    @classmethod
    def open_market(cls, root: Path | str, market: str | None = None) -> Lake:
        """Return an existing market. `market` may be None if the lake has at most one."""
        resolved_root = cls(root).root
        get_market_directory(resolved_root, market)
        return cls(resolved_root, market or next(iter(list_markets(resolved_root)), None))

    def acquire_lock(self, lock_owner: str | None = None) -> AbstractContextManager[str]:
        """Lock the market, after waiting for any other owner to release it."""
        self.create()
        return self.lock.acquire(lock_owner)

    def exists(self) -> bool:
        return any(any(self.root.glob(pattern)) for pattern in LAKE_MARKERS)

    def create(self) -> None:
        """Initialise the lake, readable only by its owner, unless it exists."""
        if self.exists():
            return
        if conflicts := [name for name in RESERVED_NAMES if (self.root / name).exists()]:
            raise LakeError(
                f"{self.root} is not a lake, and creating one would replace its {conflicts[0]}."
            )
        create_private_directory(self.root)
        if not any(self.root.glob("[!.]*")):
            self.root.chmod(0o700)
        (self.root / MARKER_FILE).touch()
        for name in (*PRIVATE_DIRECTORIES, MARKETS_DIRECTORY, ".shared"):
            create_private_directory(self.root / name)

    def write_report(self, html: str) -> None:
        """Write `html` to `self.report`, unless that path is a user-created file."""
        if not self.report.exists() or REPORT_TITLE in self.report.read_bytes():
            write_text_atomically(self.report, html)
