"""The rules of the export that depend on a lake's log and settings, and not on a release."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl

from revue_core.common.errors import RevueError
from revue_core.data.columns import GUEST_ID, LISTING_ID
from revue_core.data.ids import Id
from revue_core.experiments.assignment import assign_variants
from revue_core.experiments.impression_files import TIME, scan_exported
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from revue_core.model.experiment_settings import LIVE_MODEL
from revue_core.releases.loading import get_release_directory, list_releases, parse_release_number
from revue_core.releases.location import is_url
from revue_core.releases.manifest import Manifest, read_manifest
from revue_core.serving.guest_batch import parse_guest_ids
from revue_core.serving.guest_files import remove_opted_out
from revue_core.serving.recommender import Recommender
from revue_core.serving.settings import ExportSettings
from revue_core.settings import Settings, override_settings


def read_export_settings(lake: Lake) -> ExportSettings | None:
    """Return the settings of the market's current export, or None if it has none."""
    record = AssetStore(lake.assets).read_record("recommendations")
    return override_settings(Settings(), **record.provenance.settings).export if record else None


def read_sent_pairs(lake: Lake, repeat_after_days: int, live: Manifest) -> pl.DataFrame:
    """Return the `guest_id` and `listing_id` of the pairs that an export of `live` must omit.

    Of today's exports, only those of earlier trained releases count. The others are being replaced:
    those of refreshes, which trigger no mailing, of `live`, and of releases that were rolled back.
    Counting them would use up each guest's best listings before they are sent.
    """
    today = datetime.now(UTC).date()
    sent_releases = _list_earlier_trained_releases(lake, live.weights_release)
    is_replaced = (pl.col(TIME).dt.date() == today) & ~pl.col("release").is_in(sent_releases)
    rows = _scan_recent_exports(lake, repeat_after_days, today).remove(is_replaced)
    return rows.select(pl.col(GUEST_ID, LISTING_ID).cast(pl.Categorical)).collect(
        engine="streaming"
    )


def explain_delivery(
    recommender: Recommender, guest: Id, listing: Id, lake: str | Path, market: str | None = None
) -> dict[str, str]:
    """Return what, besides `explain_rank`, decides whether the export or HTTP gives out a listing.

    Args:
        recommender: The live release of `lake`.
        guest: A guest id.
        listing: The id of a listing in the release.
        lake: The lake's directory. A URL or a release's directory has no export.
        market: The market's name, in a lake that has several.

    Returns:
        A sentence for each of `variant`, `exclude_guests` and `repeat_after_days` that applies.
    """
    dataset, experiment = recommender.model.city, recommender.model.experiment
    guest_ids = parse_guest_ids(dataset, [guest])
    notes = {}
    if experiment.name:
        (variant,) = assign_variants(experiment, guest_ids)
        if (model := experiment.variants[variant].model) != LIVE_MODEL:
            notes["variant"] = (
                f"In the export and over HTTP, the experiment {experiment.name} gives this guest "
                f"the variant {variant} (model: {model}), and not the list explained here."
            )
    market_lake = None if is_url(lake) else Lake.open_market(lake, market)
    if not (market_lake and (settings := read_export_settings(market_lake))):
        return notes
    opt_out_path = settings.exclude_guests
    if (
        opt_out_path
        and remove_opted_out(guest_ids, Path(opt_out_path), dataset.guest_ids).is_empty()
    ):
        notes["exclude_guests"] = "The guest has opted out, so the export has no list for them."
    if day_count := settings.repeat_after_days:
        listing_id = recommender.catalogue.ids.parse_ids([listing])[0]
        rows = _scan_recent_exports(market_lake, day_count, datetime.now(UTC).date())
        rows = rows.filter(guest_id=str(guest_ids[0]), listing_id=str(listing_id))
        if sent_day := rows.select(pl.col(TIME).max().dt.date()).collect().item():
            notes["repeat_after_days"] = (
                f"It was exported to the guest on {sent_day}, so later exports omit it until "
                f"{sent_day + timedelta(day_count)}."
            )
    return notes


def _list_earlier_trained_releases(lake: Lake, release: str) -> list[str]:
    names = []
    for name in list_releases(lake.directory):
        with suppress(RevueError):  # A corrupt release must not prevent the export.
            is_earlier = parse_release_number(name) < parse_release_number(release)
            directory = get_release_directory(lake.directory, name)
            if is_earlier and not read_manifest(directory).refresh_of:
                names.append(name)
    return names


def _scan_recent_exports(lake: Lake, repeat_after_days: int, today: date) -> pl.LazyFrame:
    return scan_exported(lake.root, lake.market, since=today - timedelta(repeat_after_days - 1))
