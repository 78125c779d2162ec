"""Poll the version of a lake's live release, with one request per poll to an object store."""

from collections import deque
from pathlib import Path

from revue_core.common.errors import RevueError
from revue_core.releases.loading import LIVE_FILE, RELEASES_DIRECTORY, locate_release
from revue_core.releases.location import convert_storage_errors, is_url, read_optional_file
from revue_core.releases.manifest import MANIFEST_FILE, read_manifest


class VersionPoller:
    """Polls `LIVE` for publishes and rollbacks, and the live manifest for erasures.

    At a URL, polls read these two files alternately, so a change is seen within two polls.
    """

    def __init__(self, lake_or_release: Path) -> None:
        self._path = lake_or_release
        self._version = ""
        self._cached_files = deque[tuple[Path, bytes | None]]()

    def poll_version(self) -> str:
        """The live release's `Manifest.version`. Raises if there is none, or on a storage error."""
        try:
            with convert_storage_errors(self._path):
                if not self._is_next_file_unchanged():
                    self._version = self._read_version()
        except Exception:
            self.clear_cache()
            raise
        return self._version

    def clear_cache(self) -> None:
        """Make the next poll read both files."""
        self._cached_files.clear()

    def _is_next_file_unchanged(self) -> bool:
        if not (self._cached_files and is_url(self._path)):
            return False
        self._cached_files.rotate()
        path, content = self._cached_files[0]
        return read_optional_file(path) == content

    def _read_version(self) -> str:
        """Cache each file before parsing it, so that a later poll detects a concurrent write."""
        self.clear_cache()
        live_path = self._path / RELEASES_DIRECTORY / LIVE_FILE
        live_content = read_optional_file(live_path)
        release_directory = locate_release(self._path)
        manifest_path = release_directory / MANIFEST_FILE
        manifest_content = read_optional_file(manifest_path)
        try:
            version = read_manifest(release_directory).version
        except RevueError:  # Loading the release reports the cause.
            return release_directory.name
        self._cached_files += [(live_path, live_content), (manifest_path, manifest_content)]
        return version
