"""Write and read the export of a market's live release."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from pydantic import JsonValue

from revue_core.common.files import compute_checksum
from revue_core.experiments.logged_export import write_logged_export
from revue_core.lake.export_rules import read_export_settings, read_sent_pairs
from revue_core.lake.layout import Lake
from revue_core.releases.loading import RELEASES_DIRECTORY, open_release, read_live_name
from revue_core.serving.export import ExportSummary
from revue_core.serving.recommender import Recommender
from revue_core.serving.settings import ExportSettings


def read_export(file: Path) -> pl.DataFrame:
    """Read an export. CSV columns are read as strings, so that `007` keeps its leading zeros."""
    if file.suffix == ".csv":
        return pl.read_csv(file, infer_schema=False, glob=False)
    return pl.read_parquet(file, glob=False)


def is_export_current(lake: Lake, file_name: str) -> bool:
    """Whether the export is readable and current. A killed rollback may have left it stale."""
    file = lake.directory / file_name
    scan = pl.scan_csv if file.suffix == ".csv" else pl.scan_parquet
    try:
        releases = scan(file, glob=False).select("release").head(1).collect().to_series()
    except pl.exceptions.PolarsError, FileNotFoundError:
        return False
    return set(releases) <= {read_live_name(lake.directory)}


def read_export_inputs(settings: ExportSettings) -> dict[str, JsonValue]:
    """Return the versions of what the export reads besides the release and its settings."""
    versions: dict[str, JsonValue] = {}
    if settings.exclude_guests:
        path = Path(settings.exclude_guests)
        versions["export.exclude_guests"] = compute_checksum(path) if path.is_file() else None
    if settings.repeat_after_days:  # Yesterday's file would repeat every listing.
        versions["the date"] = str(datetime.now(UTC).date())
    return versions


def export_live_release(
    lake: Lake, settings: ExportSettings, trust: Collection[str]
) -> ExportSummary:
    """Write the market's export from its live release, which may run the classes in `trust`."""
    file = lake.directory / settings.file_name
    model, manifest = open_release(lake.directory, trust)
    day_count = settings.repeat_after_days
    sent = read_sent_pairs(lake, day_count, manifest) if day_count else None
    summary = write_logged_export(
        Recommender(model, manifest.name),
        file,
        settings,
        lake.root,
        lake.market,
        sent=sent,
        trust=trust,
    )
    # The export gets the read and write permissions of the releases directory.
    file.chmod((lake.directory / RELEASES_DIRECTORY).stat().st_mode & 0o666)
    return summary


def rewrite_export(lake: Lake, trust: Collection[str] = ()) -> None:
    """Regenerate the market's export, if any, from the live release. Requires the market lock."""
    if settings := read_export_settings(lake):
        export_live_release(lake, settings, trust)
