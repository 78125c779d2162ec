"""Follow one market's live release. Requests use the old release while a new one loads."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from revue_core.common.logs import log
from revue_core.releases.manifest import Manifest
from revue_core.releases.polling import VersionPoller
from revue_core.server.market_overview import Overview, build_overview
from revue_core.serving.recommender import Recommender

RETRY_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class LoadedRelease:
    """A release in memory. Each request holds one throughout, so no response mixes two releases."""

    market: str | None
    manifest: Manifest = field(repr=False)
    recommender: Recommender
    variant_recommenders: dict[str, Recommender | None] = field(default_factory=dict)
    """By variant of the release's experiment, its recommender. A holdout has none."""

    @cached_property
    def overview(self) -> Overview:
        """The overview, built lazily since only the explorer and the API's docs request it."""
        return build_overview(self.recommender, self.manifest, self.market)


class ReleaseFollower:
    """Holds the release that one market serves, and polls the market's `directory` for changes."""

    def __init__(self, directory: Path, release: LoadedRelease) -> None:
        self.directory = directory
        self.release = release
        self.rejected_version: str | None = None
        """The version that is live in the lake, if it failed to load."""
        self.poll_error: str | None = None
        """The error message of the last poll, if it failed."""
        self._poller = VersionPoller(directory)
        self._live_version = release.manifest.version
        self._next_retry_time = 0.0

    def poll_version(self) -> None:
        """Read the lake's live version, which `has_erased_guests` and `switch_release` act on."""
        try:
            self._live_version = self._poller.poll_version()
            self.poll_error = None
        except Exception as error:  # The loaded release is served until the storage recovers.
            if str(error) != self.poll_error:
                log.warning("Still serving release %s. %s", self.release.manifest.name, error)
            self.poll_error = str(error)

    def has_erased_guests(self) -> bool:
        """Whether the loaded release predates an erasure, and must be unloaded immediately.

        A version is `NAME` or, after an erasure, `NAME.REVISION`. The loaded release is kept only
        while a release of another name, which has not failed to load, is about to replace it.
        """
        manifest = self.release.manifest
        live_name, _, live_revision = self._live_version.partition(".")
        if not live_revision or self._live_version == manifest.version:
            return False
        return live_name == manifest.name or self._live_version == self.rejected_version

    def switch_release(self, load_release: Callable[[], LoadedRelease]) -> None:
        """If the live version has changed, replace the release with that of `load_release()`."""
        version = self._live_version
        if version == self.release.manifest.version:
            self.rejected_version = None
            return
        if version == self.rejected_version and time.monotonic() < self._next_retry_time:
            return
        try:
            self.release = load_release()
        except Exception as error:  # After any load error, the old release is still servable.
            self.rejected_version = version
            self._next_retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS
            log.warning("Still serving release %s. %s", self.release.manifest.name, error)
            return
        self.rejected_version = None
        self._live_version = self.release.manifest.version  # It may be newer than `version`.
        self._poller.clear_cache()
        log.info("Now serving release %s.", self.release.manifest.name)
