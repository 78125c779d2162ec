"""Write a lake's export with its experiment's variants, and record it in the impression log."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from revue_core.data.columns import DATE, GUEST_ID, LISTING_ID
from revue_core.experiments.assignment import assign_variants
from revue_core.experiments.impression_files import EXPERIMENT, LISTING_IDS, VARIANT
from revue_core.experiments.impressions import RETENTION_DAYS, log_export
from revue_core.experiments.variants import build_variant_recommenders
from revue_core.serving.export import (
    ExportGroup,
    ExportSummary,
    select_export_guests,
    write_export,
)
from revue_core.serving.recommender import Recommender
from revue_core.serving.settings import ExportSettings


def write_logged_export(
    recommender: Recommender,
    path: Path,
    settings: ExportSettings,
    lake: Path,
    market: str | None,
    *,
    sent: pl.DataFrame | None = None,
    trust: Collection[str] = (),
) -> ExportSummary:
    """Call `write_export`, and log it if an experiment or `settings.repeat_after_days` needs that.

    A holdout's guests have no rows in the file. They are logged, with empty lists.

    Args:
        recommender: The live release.
        path: The output file.
        settings: The export's settings.
        lake: The lake's root directory.
        market: The market's name, if it has one.
        sent: The pairs that must not be sent again, as in `write_export`.
        trust: The user-defined classes, as `module:Class`, that the variants may run.
    """
    experiment = recommender.model.experiment
    if not (experiment.name or settings.repeat_after_days):
        return write_export(recommender, path, settings, sent=sent)
    guests = select_export_guests(recommender, settings).to_frame(GUEST_ID)
    groups = [ExportGroup(recommender, guests[GUEST_ID])]
    if experiment.name:
        variants = assign_variants(experiment, guests[GUEST_ID].to_list())
        guests = guests.with_columns(pl.Series(VARIANT, variants, pl.String))
        groups = [
            ExportGroup(variant, guests.filter(pl.col(VARIANT) == name)[GUEST_ID], name)
            for name, variant in build_variant_recommenders(recommender, trust).items()
            if variant
        ]

    batches = []

    def record_lists(rows: pl.DataFrame) -> None:
        lists = pl.col(LISTING_ID).alias(LISTING_IDS)
        batches.append(rows.group_by(GUEST_ID).agg(pl.col("source").first(), lists))

    summary = write_export(
        recommender, path, settings, sent=sent, groups=groups, record=record_lists
    )
    is_exposure = experiment.name and experiment.log_export
    if is_exposure or settings.repeat_after_days:
        lists = guests.join(pl.concat(batches), on=GUEST_ID, how="left", maintain_order="left")
        lists = lists.with_columns(
            pl.col(LISTING_IDS).fill_null([]),
            pl.when(~_has_booked_today(recommender))
            .then(pl.lit(experiment.name if is_exposure else None, pl.String))
            .alias(EXPERIMENT),
            release=pl.lit(recommender.release),
        )
        log_export(lake, market, lists, max(RETENTION_DAYS, settings.repeat_after_days or 0))
    return summary


def _has_booked_today(recommender: Recommender) -> pl.Expr:
    """Such a guest enters the experiment with a later export, unless they have entered already.

    Otherwise the booking that put them in the export would count as their conversion, if it has no
    time of day. East of UTC, today's bookings may have tomorrow's date.
    """
    today = datetime.now(UTC).date()
    stays = recommender.model.stays.filter(pl.col(DATE).is_between(today, today + timedelta(1)))
    return pl.col(GUEST_ID).cast(pl.String).is_in(stays[GUEST_ID].cast(pl.String).implode())
