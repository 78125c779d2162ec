"""Assets that parse the source tables, from files or user-defined upstream assets."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import dagster as dg
import polars as pl

from revue_assets.asset_names import UPSTREAM_INPUT
from revue_assets.assets.metadata import (
    build_check_result,
    build_check_specs,
    compute_value_fractions,
)
from revue_assets.assets.upstream_input import build_upstream_input, get_upstream_table
from revue_assets.assets.versioning import LAKE_ASSET_OPTIONS, versioned
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource
from revue_core.data import quality_checks
from revue_core.data.calendar import Calendar
from revue_core.data.columns import DATE, KIND
from revue_core.data.dump import read_calendar, read_events, read_listings, read_reviews
from revue_core.data.readers.rejection import ParsedTable
from revue_core.lake.erasure.erased_guests import read_erased_guests
from revue_core.lake.run_increments import is_synthetic_lake, merge_run_source

LISTING_CHECKS = {
    "columns_still_filled": "No column's non-null fraction fell by over 80% between snapshots.",
    "prices_steady": "The median price changed by a factor of at most 1.25 between snapshots.",
}


def build_source_assets(
    upstream_keys: Mapping[str, dg.AssetKey], prefix: str | None
) -> list[dg.AssetsDefinition]:
    """Build the four `raw_*` assets.

    Args:
        upstream_keys: Maps a table name to the asset whose frame, or partitions, replace its
            files.
        prefix: Makes op names unique, since inputs differ between instances of the asset graph.
    """

    def get_asset_options(table: str) -> dict[str, Any]:
        key = upstream_keys.get(table)
        ins = {UPSTREAM_INPUT: build_upstream_input(key)} if key else {}
        return LAKE_ASSET_OPTIONS | {
            "key_prefix": prefix,
            "ins": ins,
            "group_name": "dump",
            "kinds": {"polars"},
            "config_schema": declare_settings("reading", "gate"),
        }

    listings_key = [prefix, "raw_listings"] if prefix else "raw_listings"

    @dg.asset(
        check_specs=build_check_specs(listings_key, LISTING_CHECKS), **get_asset_options("listings")
    )
    @versioned
    def raw_listings(lake: LakeResource, **upstream: Any) -> dg.MaterializeResult[ParsedTable]:
        """One row per listing, typed. Rejected rows are in `left_out.parquet`."""
        run = lake.market_run
        table, metadata = _read_table(lake, "listings", upstream, read_listings)
        is_synthetic = is_synthetic_lake(run) or (not upstream and run.source.is_synthetic())
        profile = quality_checks.compute_listing_profile(table.rows)
        previous_record = run.store.read_record("raw_listings")
        previous_profile = None
        # Compare profiles only if `is_synthetic` is the same in both snapshots.
        if previous_record and previous_record.metadata.get("synthetic") == is_synthetic:
            previous_profile = previous_record.metadata["profile"]
        source_name = run.source.location
        if upstream:
            source_name = f"the asset {upstream_keys['listings'].to_user_string()}"
        return dg.MaterializeResult(
            value=table,
            metadata=metadata
            | _describe_row_counts(table)
            | {"source": source_name, "synthetic": is_synthetic, "profile": profile},
            check_results=[
                build_check_result(
                    *quality_checks.check_columns_still_filled(profile, previous_profile)
                ),
                build_check_result(*quality_checks.check_prices_steady(profile, previous_profile)),
            ],
        )

    @dg.asset(**get_asset_options("reviews"))
    @versioned
    def raw_reviews(
        lake: LakeResource, raw_listings: ParsedTable, **upstream: Any
    ) -> dg.MaterializeResult[ParsedTable]:
        """One row per review or booking, typed. Rejected rows are in `left_out.parquet`."""
        table, metadata = _read_table(lake, "reviews", upstream, read_reviews, raw_listings.rows)
        table = _drop_erased_guests(lake, table)
        metadata |= _describe_row_counts(table) | {"newest_review": str(table.rows[DATE].max())}
        return dg.MaterializeResult(value=table, metadata=metadata)

    @dg.asset(**get_asset_options("events"))
    @versioned
    def raw_events(
        lake: LakeResource, raw_listings: ParsedTable, **upstream: Any
    ) -> dg.MaterializeResult[ParsedTable]:
        """One row per view, save or other event. Most sources have none."""
        table, metadata = _read_table(lake, "events", upstream, read_events, raw_listings.rows)
        table = _drop_erased_guests(lake, table)
        kind_fractions = compute_value_fractions(table.rows[KIND])
        metadata |= _describe_row_counts(table) | {"kinds": kind_fractions}
        return dg.MaterializeResult(value=table, metadata=metadata)

    @dg.asset(**get_asset_options("calendar"))
    @versioned
    def raw_calendar(
        lake: LakeResource, raw_listings: ParsedTable, **upstream: Any
    ) -> dg.MaterializeResult[Calendar]:
        """The nights on which each listing is available. No model trains on it."""
        calendar, metadata = _read_table(
            lake, "calendar", upstream, read_calendar, raw_listings.rows
        )
        nights = "none" if calendar.is_empty else f"{calendar.first_night} to {calendar.last_night}"
        return dg.MaterializeResult(value=calendar, metadata=metadata | {"nights": nights})

    return [raw_listings, raw_reviews, raw_events, raw_calendar]


def _read_table[Table](
    lake: LakeResource,
    table: str,
    upstream: Mapping[str, Any],
    read: Callable[..., Table],
    *listings: pl.DataFrame,
) -> tuple[Table, dict[str, Any]]:
    """Return the whole `table` and its metadata. `read` parses it from a snapshot or a frame."""
    run, reading, frame = lake.market_run, lake.settings.reading, get_upstream_table(upstream)
    if reading.is_incremental:
        tables, metadata = merge_run_source(run, table, frame)
        value = tables.calendar if table == "calendar" else tables.get_table(table)
        return cast(Table, value), metadata
    source = run.source.fetch_latest_snapshot() if run.source.reads_file(table) else frame
    return read(source, *listings, reading), {}


def _drop_erased_guests(lake: LakeResource, table: ParsedTable) -> ParsedTable:
    return table.drop_guests(read_erased_guests(lake.market_run.lake.root).compute_mask)


def _describe_row_counts(table: ParsedTable) -> dict[str, Any]:
    return {
        "rows": len(table.rows),
        "left_out": len(table.left_out),
        "left_out_by_reason": table.left_out_counts,
    }
