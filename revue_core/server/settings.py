"""Settings of the HTTP server."""

from pathlib import Path

from pydantic import ByteSize, Field

from revue_core.common.settings_group import SettingsGroup
from revue_core.experiments.impressions import RETENTION_DAYS
from revue_core.lake.layout import Lake
from revue_core.releases.loading import RELEASES_DIRECTORY
from revue_core.releases.market_directories import MARKETS_DIRECTORY
from revue_core.releases.mirroring import UPLOAD_RECORD_FILE


class ServerSettings(SettingsGroup):
    """The options of `revue serve`."""

    lake: Path | str
    """A lake, the directory of one release, or the URL that a lake publishes to."""
    market: str | None = None
    """Serve only this market of the lake."""
    host: str = "127.0.0.1"
    """The address to listen on. Any address but loopback requires `token`."""
    port: int = 8000
    """The port to listen on. 0 selects a free one."""
    token: str | None = Field(None, repr=False)
    """The bearer token that clients must send."""
    trust: tuple[str, ...] = ()
    """The user-defined classes that a release is allowed to load."""
    max_memory: ByteSize = Field(ByteSize(4 * 2**30), gt=0)
    """The memory limit per worker. The least recently used markets are evicted to stay below it."""
    log_shown: bool = False
    """Whether to log every served list to the lake. An experiment's are logged in any case."""
    shown_days: int = Field(RETENTION_DAYS, ge=1, le=36_500)
    """The retention period of the impression log, in days."""
    workers: int = Field(1, ge=1)
    """The number of worker processes."""
    shared_directory: Path | None = None
    """The directory for shared arrays and metrics. PROMETHEUS_MULTIPROC_DIR must equal it."""

    @property
    def is_local_lake(self) -> bool:
        """Whether `revue forget` reaches a log in `lake`: not in a mirror or in one market."""
        root = Path(self.lake).resolve()
        directories = [
            *root.glob(RELEASES_DIRECTORY),
            *root.glob(f"{MARKETS_DIRECTORY}/*/{RELEASES_DIRECTORY}"),
        ]
        is_mirror = any((directory / UPLOAD_RECORD_FILE).exists() for directory in directories)
        is_market = root.parent.name == MARKETS_DIRECTORY and Lake(root.parent.parent).exists()
        has_markets = (root / MARKETS_DIRECTORY).is_dir()
        return bool(directories or has_markets) and not (is_mirror or is_market)

    @property
    def host_in_url(self) -> str:
        """`host`, in brackets if it is an IPv6 address."""
        return f"[{self.host}]" if ":" in self.host else self.host
