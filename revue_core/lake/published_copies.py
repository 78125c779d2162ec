"""Keep a lake's publish targets consistent with its releases and its erased guests."""

import json
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from revue_core.common import files
from revue_core.common.errors import RevueError
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.erasure.erased_guests import ErasedGuests, read_erased_guests
from revue_core.lake.lake_markets import list_market_lakes
from revue_core.lake.layout import Lake
from revue_core.releases.loading import list_releases
from revue_core.releases.location import convert_storage_errors
from revue_core.releases.mirroring import (
    is_mirrored,
    list_upload_records,
    mirror_releases,
    read_lake_id,
    take_over_target,
)
from revue_core.releases.targets import edit_targets, normalise_url, read_targets


def publish_copy(lake: Lake, url: str | None) -> None:
    """Set `url` as the market's current publish target, and synchronise its mirror."""
    with edit_targets(lake.root) as targets:
        if url or _get_registry_key(lake) in targets.current:
            targets.current[_get_registry_key(lake)] = url and normalise_url(url)
    repair_copy(lake)


def repair_copy(lake: Lake) -> None:
    """Synchronise the mirror at the market's current publish target, if it is stale."""
    url = get_current_target(lake)
    if url and not is_mirrored(lake.root, url, lake.market):
        mirror_releases(lake.root, url, lake.market)


def get_current_target(lake: Lake) -> str | None:
    register_recorded_target(lake)
    return read_targets(lake.root).current.get(_get_registry_key(lake))


def register_recorded_target(lake: Lake) -> None:
    """Register the target in the `release` asset's record, where format 3 and earlier kept it."""
    record, lake_id = AssetStore(lake.assets).read_record("release"), read_lake_id(lake.directory)
    if not (record and lake_id and (url := record.metadata.get("published_to"))):
        return
    with edit_targets(lake.root) as targets:
        if _get_registry_key(lake) in targets.current:
            return
        targets.current[_get_registry_key(lake)] = normalise_url(url)
        targets.lake_ids.setdefault(normalise_url(url), set()).add(lake_id)
        if release_path := record.serialized_metadata.get("path"):
            original = Path(json.loads(release_path)["path"]).parent.parent
            if read_lake_id(original) == lake_id and not original.samefile(lake.directory):
                targets.copied_from = str(original)


def take_over_targets(root: Path, url: str | None) -> None:
    """Transfer ownership of `url` and of every registered target to the lake at `root`."""
    for market in list_market_lakes(root):
        register_recorded_target(market)
    with edit_targets(root) as targets:
        targets.copied_from = None
    current_urls = set(filter(None, [url and normalise_url(url), *targets.current.values()]))
    for current_url in current_urls:
        take_over_target(root, current_url)
    for former_url in targets.lake_ids.keys() - current_urls:
        with suppress(RevueError, OSError):  # `revue forget` reports an unwritable target.
            take_over_target(root, former_url)


def drop_target(root: Path, url: str) -> None:
    """Unregister `url`, so that `revue forget` skips it. Its files are not modified."""
    url = normalise_url(url)
    with edit_targets(root) as targets:
        targets.lake_ids.pop(url, None)
        targets.current |= {key: None for key, value in targets.current.items() if value == url}


def erase_from_targets(root: Path, erased_guests: ErasedGuests) -> list[str]:
    """Run any pending erasure at every registered target. Return a message per failed target."""
    marker, errors = Lake(root).pending_target_erasure, list[str]()
    if not marker.exists():
        return []
    with FileLock(root / ".target-erasure.lock"):
        staging = root / ".target-erasure"
        files.create_private_directory(staging)
        files.remove_staging_directories(staging)
        for market in list_market_lakes(root):
            register_recorded_target(market)
        for url in read_targets(root).lake_ids:
            try:
                _erase_from_target(root, url, erased_guests, staging)
            except (RevueError, OSError) as error:
                errors.append(
                    f"The published copy at {url} may still hold erased guests. {error} If it was "
                    f"deleted or is not this lake's, repeat `revue forget` with --drop-target {url}"
                )
        # A concurrent `revue forget` may have added guests, which this pass has not erased.
        with FileLock(Lake(root).erased_guests_lock):
            # A market whose erasure is pending may still upload releases that hold them.
            is_pending = any(market.pending_erasure.exists() for market in list_market_lakes(root))
            is_complete = read_erased_guests(root).hashes == erased_guests.hashes
            if is_complete and not (errors or is_pending):
                marker.unlink(missing_ok=True)
    return errors


def _erase_from_target(root: Path, url: str, erased_guests: ErasedGuests, staging: Path) -> None:
    from revue_core.lake.erasure.from_targets import erase_from_target  # It imports the model.

    # If the local releases are already erased, mirroring is cheaper than downloading the mirror.
    mirrored_ids = set[str]()
    with convert_storage_errors(url):
        # Mirroring would recreate an unmounted target.
        has_uploads = bool(list_upload_records(url))
    for market in list_market_lakes(root) if has_uploads else []:
        is_erased = list_releases(market.directory) and not market.pending_erasure.exists()
        if is_erased and get_current_target(market) == url:
            with suppress(RevueError, OSError):  # The erasure below reports relevant errors.
                mirror_releases(root, url, market.market)
                if is_mirrored(root, url, market.market):
                    mirrored_ids.add(str(read_lake_id(market.directory)))
    erase_from_target(root, url, erased_guests.compute_mask, mirrored_ids, staging)


def _get_registry_key(lake: Lake) -> str:
    return lake.directory.relative_to(lake.root).as_posix()
