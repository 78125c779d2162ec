"""The markets of one server: loaded lazily, and evicted to stay within a memory limit."""

import math
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from revue_core.common.errors import QueryError, ReleaseError, RevueError
from revue_core.common.logs import log
from revue_core.experiments.variants import build_variant_recommenders
from revue_core.model.model import Model
from revue_core.releases.loading import locate_release, open_release, read_live_name
from revue_core.releases.location import (
    convert_storage_errors,
    is_url,
    parse_location,
    read_optional_file,
)
from revue_core.releases.manifest import Manifest, verify_release
from revue_core.releases.market_directories import (
    MARKETS_DIRECTORY,
    ROOT_MARKET_FILE,
    get_market_directory,
    list_markets,
)
from revue_core.server.release_follower import LoadedRelease, ReleaseFollower
from revue_core.server.settings import ServerSettings
from revue_core.server.shared_memory import SharedArrayStore
from revue_core.serving.recommender import Recommender
from revue_core.text.text_encoder import TextEncoder

# A market scan at a URL takes several requests, so it runs once per this many polls.
# A query for a market that is not loaded also triggers a scan.
REMOTE_POLLS_PER_MARKET_SCAN = 10
POLL_TIMEOUT_SECONDS = 10


class MarketUnavailableError(ReleaseError):
    """A market exists, but none of its releases can be served."""


class MarketRegistry:
    """The loaded release of each market. It is thread-safe.

    A lake without named markets has one market, whose name is None.
    """

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._load_lock = threading.Lock()
        self._last_access_times: dict[str | None, float] = {}
        self._max_release_bytes = 0
        self._release_freed = threading.Event()
        self._encoders = weakref.WeakValueDictionary[tuple[str, ...], TextEncoder]()
        self._shared_arrays = (
            SharedArrayStore(settings.shared_directory) if settings.shared_directory else None
        )
        self._poll_count = 0
        self._poll_deadline = math.inf
        self._scan_error: str | None = None
        self.followers: dict[str | None, ReleaseFollower] = {}
        """The follower of each loaded market, by market name."""
        self.names: list[str] = []
        """The names of all served markets, loaded or not."""
        self.names = self._scan_market_names()

    def verify_lake(self) -> str:
        """Check for a servable release without loading it, and return a description to log."""
        if len(self.names) > 1:
            return f"{len(self.names)} markets"
        directory = get_market_directory(self._settings.lake, self._resolve_name(None))
        return f"release {verify_release(locate_release(directory)).name}"

    def preload_release(self) -> str:
        """Load a single-market lake's release at startup, and return a description to log."""
        if len(self.names) > 1:
            return self.verify_lake()
        return f"release {self.load_release(None).manifest.name}"

    def get_loaded_release(self, market: str | None) -> LoadedRelease | None:
        """Return the market's release if it is in memory, without blocking."""
        name = self._resolve_name(market)
        follower = self.followers.get(name)
        if follower is None:
            return None
        self._last_access_times[name] = time.monotonic()
        return follower.release

    def load_release(self, market: str | None) -> LoadedRelease:
        """Return the market's release, loading it if necessary.

        Raises:
            MarketUnavailableError: The lake cannot be read, or the release fails to load.
            RevueError: The market is unknown, or is not served.
        """
        with _convert_errors_to_unavailable():
            self.names = self._scan_market_names()
        name = self._resolve_name(market)
        with _convert_errors_to_unavailable() if name in self.names else nullcontext():
            directory = get_market_directory(self._settings.lake, name)
        if not self._is_served(name):
            raise QueryError(
                f"The market is {name!r}, but this server serves only {self._settings.market!r}."
            )
        with self._load_lock:
            if release := self.get_loaded_release(name):
                return release
            with _convert_errors_to_unavailable():
                release = self._load_within_memory_limit(directory, name)
            self._last_access_times[name] = time.monotonic()
            self.followers[name] = ReleaseFollower(directory, release)
            return release

    def poll_lake(self) -> None:
        """Apply changes in the lake: markets added or removed, new live releases, and erasures."""
        self._poll_versions()
        self._poll_market_names()
        self._poll_deadline = math.inf
        for name in self.followers.copy():
            if not self._is_served(name):
                self.followers.pop(name, None)
        for name in self.followers.copy():
            self._switch_release(name)
        # A dropped release is freed when its last request ends, which may be after that poll.
        if self._release_freed.is_set():
            self._release_freed.clear()
            psutil.heap_trim()

    def is_polling_failing(self, follower: ReleaseFollower | None) -> bool:
        """Whether polling hangs, or fails for the list of markets or for `follower`'s market."""
        is_overdue = time.monotonic() > self._poll_deadline
        return is_overdue or bool(self._scan_error or (follower and follower.poll_error))

    def wait_for_load(self) -> None:
        """Block until no release is loading.

        Without /proc, as on macOS, a download consists of ordinary files, which would stay on disk
        if the process exited during the load.
        """
        with self._load_lock:
            pass

    def _poll_versions(self) -> None:
        self._poll_deadline = time.monotonic() + POLL_TIMEOUT_SECONDS
        for name, follower in self.followers.copy().items():
            follower.poll_version()
            self._poll_deadline = time.monotonic() + POLL_TIMEOUT_SECONDS
            if follower.has_erased_guests():
                self.followers.pop(name, None)

    def _poll_market_names(self) -> None:
        self._poll_count += 1
        is_local = not is_url(self._settings.lake)
        is_due = is_local or self._poll_count % REMOTE_POLLS_PER_MARKET_SCAN == 0
        has_poll_error = any(follower.poll_error for follower in self.followers.copy().values())
        if not (is_due or has_poll_error or self._scan_error):
            return
        try:
            self.names = self._scan_market_names()
            self._scan_error = None
        except (RevueError, OSError) as error:
            if str(error) != self._scan_error:
                log.warning("Cannot list the markets. %s", error)
            self._scan_error = str(error)

    def _switch_release(self, name: str | None) -> None:
        with self._load_lock:
            if follower := self.followers.get(name):
                load = partial(self._load_within_memory_limit, follower.directory, name)
                follower.switch_release(load)

    def _scan_market_names(self) -> list[str]:
        if self._settings.market:
            return [self._settings.market]
        names = set(list_markets(self._settings.lake))
        missing_names = set(self.names) - names
        return sorted(names.union(filter(self._has_market, missing_names)))

    def _has_market(self, name: str) -> bool:
        """Whether market `name` exists. Unlike `list_markets`, it raises on any storage error."""
        lake = parse_location(self._settings.lake)
        with convert_storage_errors(lake):
            if read_live_name(lake / MARKETS_DIRECTORY / name):
                return True
            return (read_optional_file(lake / ROOT_MARKET_FILE) or b"").strip() == name.encode()

    def _is_served(self, name: str | None) -> bool:
        return name in self.names if self.names else name is None

    def _resolve_name(self, market: str | None) -> str | None:
        """Return `market`, or the lake's only market if `market` is None."""
        names = self.names
        return names[0] if market is None and len(names) == 1 else market

    def _load_within_memory_limit(self, directory: Path, name: str | None) -> LoadedRelease:
        self._evict_markets(required_bytes=self._max_release_bytes, exempt_market=name)
        bytes_before = get_resident_bytes()
        release = self._open_release(directory, name)
        self._max_release_bytes = max(self._max_release_bytes, get_resident_bytes() - bytes_before)
        psutil.heap_trim()  # Returns the load's temporary allocations to the operating system.
        if not self._evict_markets(required_bytes=0, exempt_market=name):
            log.warning("Release %s alone needs more than max_memory.", release.manifest.name)
        return release

    def _open_release(self, directory: Path, name: str | None) -> LoadedRelease:
        model, manifest = open_release(directory, self._settings.trust)
        model = self._share_encoders(model, manifest, manifest.model_directory)
        if self._shared_arrays:  # Before `Recommender`, which must reference the shared arrays.
            self._shared_arrays.share_arrays(model)
        recommender = Recommender(model, manifest.name)
        weakref.finalize(model.city, self._release_freed.set)
        variants = build_variant_recommenders(recommender, self._settings.trust)
        recommenders = [*{recommender, *filter(None, variants.values())}]
        for loaded_recommender in recommenders:
            loaded_recommender.warm_up()
        if self._shared_arrays:
            self._shared_arrays.share_arrays(recommenders)
        return LoadedRelease(name, manifest, recommender, variants)

    def _share_encoders(self, model: Model, manifest: Manifest, path: str) -> Model:
        """The text encoder dominates a small market's memory, and models usually have the same."""
        prefix = f"{path}/features/encoder/"
        key = tuple(value for file, value in manifest.checksums.items() if file.startswith(prefix))
        encoder = self._encoders.setdefault(key, model.features.encoder)
        variant_models = {
            name: self._share_encoders(variant, manifest, f"{path}/variant_models/{index}")
            for index, (name, variant) in enumerate(model.variant_models.items())
        }
        features = replace(model.features, encoder=encoder)
        return replace(model, features=features, variant_models=variant_models)

    def _evict_markets(self, required_bytes: int, exempt_market: str | None) -> bool:
        """Evict least recently used markets until `required_bytes` fit. Returns whether they do."""
        max_resident_bytes = self._settings.max_memory - required_bytes
        evictable_markets = set(self.followers) - {exempt_market}
        eviction_order = sorted(evictable_markets, key=self._last_access_times.__getitem__)
        while get_resident_bytes() > max_resident_bytes:
            psutil.heap_trim()
            if get_resident_bytes() <= max_resident_bytes:
                break
            if not eviction_order:
                return False
            name = eviction_order.pop(0)
            log.info("Unloading %s to stay within max_memory.", name)
            self.followers.pop(name, None)
        return True


def get_resident_bytes() -> int:
    return psutil.Process().memory_info().rss


@contextmanager
def _convert_errors_to_unavailable() -> Iterator[None]:
    try:
        yield
    except (RevueError, OSError) as error:
        raise MarketUnavailableError(str(error)) from error
