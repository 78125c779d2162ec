"""Metadata and check helpers for assets. Markdown values never contain user-supplied text."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl

from revue_core.common import files
from revue_core.common.errors import GateError
from revue_core.lake.asset_store import AssetRecord
from revue_core.lake.run_config import RunConfig
from revue_core.releases.loading import locate_release
from revue_core.releases.manifest import REPORT_FILE, read_manifest
from revue_core.settings import get_changed_settings
from revue_core.text.cache import CacheStats

MAX_DISTINCT_VALUES = 20
REPORTS_ROUTE = "/revue/reports"


class BlockingCheckError(GateError):
    """A gate failure with its check results, for the failed step to report."""

    def __init__(self, message: str, checks: list[dg.AssetCheckResult]):
        super().__init__(message)
        self.checks = checks


def build_check_specs(
    asset: str | list[str], descriptions: Mapping[str, str], blocking: bool = False
) -> list[dg.AssetCheckSpec]:
    """Build one spec per entry of `descriptions`, which is keyed by check name."""
    return [
        dg.AssetCheckSpec(name, asset=asset, description=description, blocking=blocking)
        for name, description in descriptions.items()
    ]


def describe_origin(config: RunConfig, lineage: Mapping[str, AssetRecord]) -> dict[str, Any]:
    """Return the source and the non-default settings of `lineage`, for a report or manifest."""
    listings_metadata = lineage["raw_listings"].metadata
    return {
        "source": listings_metadata["source"],
        "synthetic": listings_metadata["synthetic"],
        "changed_settings": get_changed_settings(config.restore_settings(lineage), config.preset),
    }


def build_check_result(
    name: str, passed: bool, message: str, is_blocking: bool = False
) -> dg.AssetCheckResult:
    """Build a check result with severity ERROR if `is_blocking`, else WARN."""
    severity = dg.AssetCheckSeverity.ERROR if is_blocking else dg.AssetCheckSeverity.WARN
    # A check's description is rendered as Markdown, and a message can quote the source.
    return dg.AssetCheckResult(
        check_name=name, passed=passed, severity=severity, metadata={"message": message}
    )


def restore_metadata(record: AssetRecord) -> dict[str, Any]:
    """Return the metadata stored in `record`, rounded for display."""
    deserialized_values = {
        key: dg.deserialize_value(text) for key, text in record.serialized_metadata.items()
    }
    return _round_floats(record.metadata) | deserialized_values


def _round_floats(value: Any) -> Any:
    """Round to four decimals, or to three significant digits below 0.01."""
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, float):
        return round(value, 4) if abs(value) >= 0.01 else float(f"{value:.3g}")
    return value


def compute_value_fractions(values: pl.Series) -> dict[str, float]:
    """Return the relative frequency of the `MAX_DISTINCT_VALUES` most frequent `values`."""
    counts = values.cast(pl.String).fill_null("none").value_counts(sort=True, normalize=True)
    return dict(counts.head(MAX_DISTINCT_VALUES).iter_rows())


def describe_cache_stats(cache_stats: CacheStats) -> dict[str, Any]:
    return {"new_texts": cache_stats.miss_count, "cached_texts": cache_stats.hit_count}


def describe_training(losses: pl.DataFrame) -> dict[str, Any]:
    """Return metadata with the epoch count and a plot of `losses`."""
    from revue_core.evaluation.reporting.plots import plot_loss_curves, render_data_url

    plot = f"![Loss by epoch]({render_data_url(plot_loss_curves, losses)})"
    return {"epochs": len(losses), "loss": dg.MetadataValue.md(plot)}


def get_reports_directory(instance: dg.DagsterInstance) -> Path:
    """Return the reports directory, inside the storage of the run history that links to it."""
    return Path(instance.storage_directory(), "revue-reports")


def store_report(instance: dg.DagsterInstance, html: str) -> dg.UrlMetadataValue:
    """Store `html` and return its URL, which is relative so that it works with port forwarding."""
    name = f"{hashlib.sha256(html.encode()).hexdigest()[:16]}.html"
    files.write_text_atomically(get_reports_directory(instance) / name, html)
    return dg.MetadataValue.url(f"{REPORTS_ROUTE}/{name}")


def describe_live_release(instance: dg.DagsterInstance, market_directory: Path) -> dict[str, Any]:
    """Return the metadata of the live release in `market_directory`."""
    directory = locate_release(market_directory)
    manifest = read_manifest(directory)
    return {
        "release": manifest.name,
        "verdict": manifest.backtest_summary,
        "report": store_report(instance, (directory / REPORT_FILE).read_text(encoding="utf-8")),
        **_round_floats(manifest.metrics),
        "replaces": manifest.replaces,
        "forced_past": manifest.overridden_checks,
        "source": manifest.source,
        "changed_settings": manifest.changed_settings,
        "path": dg.MetadataValue.path(directory),
    }
