"""Batch recommendations for many guests, as frames or as a Parquet or CSV file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from revue_core.common import files
from revue_core.common.errors import SettingsError
from revue_core.common.logs import log, log_progress
from revue_core.data import columns as c
from revue_core.data.ids import Ids
from revue_core.serving.activity_parsing import parse_activity
from revue_core.serving.campaigns.planner import (
    estimate_rule_costs,
    get_cold_start_mask,
    plan_campaign,
)
from revue_core.serving.catalogue import DETAIL_COLUMNS
from revue_core.serving.csv_output import to_csv
from revue_core.serving.filters import Filter
from revue_core.serving.guest_batch import parse_guest_ids
from revue_core.serving.guest_files import remove_opted_out
from revue_core.serving.guest_loader import GuestLoader
from revue_core.serving.notices import Notice, NoticeCallback, emit_notices, ignore_notice
from revue_core.serving.pagination import PageBuilder, validate_page_bounds
from revue_core.serving.ranked_lists import split_into_batches
from revue_core.serving.recommender import Recommender
from revue_core.serving.settings import ExportSettings

ROWS_PER_BATCH = 100_000


@dataclass(frozen=True)
class ExportSummary:
    """The outcome of `write_export`."""

    rows: int
    """The number of rows written."""
    figures: dict[str, int | float]
    """Metrics: `guests`, `short_lists`, `largest_share`, `new_share`, and `cost_of_` each rule."""
    notices: list[str]
    """The warnings that were logged."""


@dataclass(frozen=True)
class ExportGroup:
    """The guests of one variant of an experiment."""

    recommender: Recommender
    """The model that ranks for them. It has the same listings as the live one."""
    guest_ids: pl.Series
    """A subset of the result of `select_export_guests`."""
    variant: str | None = None
    """The value of the column `variant`, or None to omit that column."""


def select_export_guests(recommender: Recommender, settings: ExportSettings) -> pl.Series:
    """Return the sorted ids that `settings.guests` selects, without `settings.exclude_guests`."""
    guest_ids = recommender.guests(min_stays=2 if settings.guests == "returning" else 0)
    if not settings.exclude_guests:
        return guest_ids
    return remove_opted_out(
        guest_ids, Path(settings.exclude_guests), recommender.model.city.guest_ids
    )


def write_export(
    recommender: Recommender,
    path: Path | str,
    settings: ExportSettings,
    *,
    sent: pl.DataFrame | None = None,
    groups: Sequence[ExportGroup] | None = None,
    record: Callable[[pl.DataFrame], object] | None = None,
) -> ExportSummary:
    """Write one row per guest and rank. The file is replaced atomically.

    Args:
        recommender: The model to query.
        path: The output file. The suffix `.csv` or `.parquet` overrides `settings.format`.
        settings: The guests, the list length, the campaign rules and the optional columns.
        sent: The `guest_id` and `listing_id` of the pairs that must not be sent again. It is
            required with `settings.repeat_after_days`; a lake's run reads it from its log.
        groups: The guests of each variant of an experiment, for whom the campaign rules hold
            separately. By default, `recommender` ranks for all guests.
        record: Called with each batch of rows before it is written.

    Raises:
        SettingsError: No listing satisfies `settings.where`, the rules are infeasible, or
            `settings.exclude_guests` cannot be read.
    """
    path = Path(path)
    dataset = recommender.model.city
    resolved_filter = recommender.catalogue.resolve_filter(settings.where)
    notices = [notice.message for notice in resolved_filter.notices]
    if settings.where != Filter() and not resolved_filter.mask.any():
        raise SettingsError(" ".join(["No listing meets export.where.", *notices]))
    if settings.repeat_after_days and sent is None:
        raise SettingsError(
            "export.repeat_after_days needs the earlier exports. Pass their guest_id and "
            "listing_id as `sent`, or export through a lake."
        )
    if groups is None:
        groups = [ExportGroup(recommender, select_export_guests(recommender, settings))]
    all_guest_ids = pl.concat(
        [dataset.guest_ids.ids.clear(), *(group.guest_ids for group in groups)]
    ).sort()
    loader = recommender.guest_loader
    if sent is not None:
        loader = loader.add_exclusions(sent)
    rule_costs = estimate_rule_costs(recommender, all_guest_ids, settings)
    groups = [
        _share_exclusions(group, loader)
        for group in groups or [ExportGroup(recommender, all_guest_ids)]
    ]

    slots_per_listing = np.zeros(dataset.listing_count, np.int64)
    full_list_count = 0

    def update_counts(frame: pl.DataFrame) -> pl.DataFrame:
        nonlocal full_list_count
        np.add.at(slots_per_listing, dataset.listing_ids.get_indices(frame[c.LISTING_ID]), 1)
        full_list_count += int((frame["rank"] == settings.k).sum())
        if record:
            record(frame)
        return frame

    frames = map(
        update_counts, _generate_export_frames(recommender, groups, all_guest_ids, settings)
    )
    is_csv = path.suffix == ".csv" or (settings.format == "csv" and path.suffix != ".parquet")
    write_frames = _write_csv if is_csv else _write_parquet
    with files.create_staging_directory(path.parent) as staging_directory:
        write_frames(frames, staging_directory / path.name)
        files.move_atomically(staging_directory / path.name, path)

    guest_count = len(all_guest_ids)
    short_list_count = guest_count - full_list_count
    if short_list_count:
        notices.append(
            f"{short_list_count:,} of {guest_count:,} guests get fewer than {settings.k} listings, "
            "since the rules and their past stays exclude all others."
        )
    for notice in notices:
        log.warning("%s", notice)
    row_count = int(slots_per_listing.sum())
    cold_start_row_count = slots_per_listing[get_cold_start_mask(dataset)].sum()
    metrics: dict[str, int | float] = {
        "guests": guest_count,
        "short_lists": short_list_count,
        "largest_share": round(float(slots_per_listing.max() / max(guest_count, 1)), 4),
        "new_share": round(float(cold_start_row_count / max(row_count, 1)), 4),
    }
    metrics |= {f"cost_of_{rule}": cost for rule, cost in rule_costs.items()}
    return ExportSummary(row_count, metrics, notices)


def recommend_in_batches(
    recommender: Recommender,
    guests: Ids,
    k: int,
    where: Filter | None = None,
    *,
    notify: NoticeCallback | None = None,
    **options: Any,
) -> Iterator[pl.DataFrame]:
    """Yield the results of `Recommender.recommend` in batches of guests, to bound memory use.

    Args:
        recommender: The model to query.
        guests: One or more guest ids. If it is empty, one empty frame is yielded.
        k: The number of results per guest.
        where: Conditions that every result satisfies.
        notify: Called once with each distinct `Notice`. Without it, notices are logged.
        **options: The other keyword arguments of `Recommender.recommend`.
    """
    offset = options.get("offset", 0)
    validate_page_bounds(k, offset)
    guest_ids = parse_guest_ids(recommender.model.city, guests).unique(maintain_order=True)
    if options.get("activity") is not None:
        options["activity"] = parse_activity(
            options["activity"], guest_ids.to_list(), recommender.model.event_columns
        )
    emitted_messages = set()

    def notify_once(notice: Notice) -> None:
        if notice.message not in emitted_messages:
            emitted_messages.add(notice.message)
            emit_notices(notify, notice)

    for batch in _iter_guest_batches(len(guest_ids), k + offset):
        frame = recommender.recommend(guest_ids[batch], k, where, notify=notify_once, **options)
        # A batch of only numeric ids is returned as Int64, even if `guest_ids` is String.
        yield frame.with_columns(frame[c.GUEST_ID].cast(guest_ids.dtype))


def _share_exclusions(group: ExportGroup, loader: GuestLoader) -> ExportGroup:
    """Return `group` with the exclusion tables of `loader`, which are slow to build."""
    recommender = copy(group.recommender)
    tables = loader.exclusion_tables
    recommender.guest_loader = replace(recommender.guest_loader, exclusion_tables=tables)
    return replace(group, recommender=recommender)


def _generate_export_frames(
    recommender: Recommender,
    groups: Sequence[ExportGroup],
    all_guest_ids: pl.Series,
    settings: ExportSettings,
) -> Iterator[pl.DataFrame]:
    """Yield the rows of all `groups`, in the order of the sorted `all_guest_ids`."""
    rankers = [_GroupRanker(group, all_guest_ids, settings) for group in groups]
    for batch in _iter_guest_batches(len(all_guest_ids), settings.k):
        frame = pl.concat([ranker.build_frame(batch) for ranker in rankers])
        if len(rankers) > 1:
            frame = frame.sort(c.GUEST_ID, maintain_order=True)
        guest_ids = all_guest_ids[batch]
        guest_indices = recommender.model.city.guest_ids.get_indices(guest_ids)
        probabilities = recommender.scorer.predict_return_probabilities(
            guest_indices, settings.horizon_days
        )
        guest_positions = guest_ids.search_sorted(frame[c.GUEST_ID])
        frame = frame.drop(DETAIL_COLUMNS, strict=False).with_columns(
            return_chance=pl.Series(probabilities).gather(guest_positions)
        )
        yield recommender.describe(frame) if settings.details else frame


class _GroupRanker:
    """Builds the rows of one group. A campaign's lists are planned for the whole group first."""

    def __init__(self, group: ExportGroup, all_guest_ids: pl.Series, settings: ExportSettings):
        recommender = group.recommender
        self._group = group
        self._settings = settings
        self._guest_ids = group.guest_ids.sort()
        self._positions = all_guest_ids.search_sorted(self._guest_ids).to_numpy()
        self._page = PageBuilder(
            recommender.scorer, recommender.catalogue, settings.k, 0, settings.where, ignore_notice
        )
        self._planned_lists = None
        if len(self._guest_ids) and (settings.max_share or settings.new_share or settings.budget):
            try:
                self._planned_lists = plan_campaign(recommender, self._guest_ids, settings)
            except SettingsError as error:
                if group.variant is None:
                    raise
                raise SettingsError(
                    f"{error} Campaign rules hold within each variant of an experiment, and "
                    f"{group.variant} has {len(self._guest_ids):,} guests."
                ) from None

    def build_frame(self, batch: slice) -> pl.DataFrame:
        """Return the rows of the group's guests within `batch`, a slice of all guests."""
        recommender, settings = self._group.recommender, self._settings
        rows = slice(*self._positions.searchsorted([batch.start, batch.stop]))
        guest_ids = self._guest_ids[rows]
        _, guests = recommender.guest_loader.load_guests(guest_ids, settings.where)
        lists = None if self._planned_lists is None else self._planned_lists.select_rows(rows)
        frame = self._page.recommend(guest_ids, guests, explain=settings.reasons, lists=lists)
        frame = frame.with_columns(release=pl.lit(recommender.release, pl.String))
        variant = self._group.variant
        return frame if variant is None else frame.with_columns(variant=pl.lit(variant))


def _iter_guest_batches(guest_count: int, rows_per_guest: int) -> Iterator[slice]:
    """Yield at least one slice, so that an empty result still has a schema. Logs progress."""
    batches = split_into_batches(max(guest_count, 1), ROWS_PER_BATCH // max(rows_per_guest, 1))
    return log_progress(batches, "Recommending", len(batches))


def _write_csv(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(to_csv(frame, header=index == 0) for index, frame in enumerate(frames))


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    import pyarrow.parquet

    first_table = next(frames).to_arrow()
    with pyarrow.parquet.ParquetWriter(path, first_table.schema, compression="zstd") as writer:
        writer.write_table(first_table)
        for frame in frames:
            writer.write_table(frame.to_arrow())
