"""Merge the stays and events that a query supplies into the guests' stored histories."""

from dataclasses import replace

import numpy as np
import polars as pl

from revue_core.data.columns import DATE, KIND, TIMESTAMP
from revue_core.features.guest_histories import (
    EventHistories,
    GuestHistories,
    build_histories,
    select_latest_events,
)
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import (
    InteractionRecords,
    RecordSegments,
    to_day_numbers,
    to_timestamps,
)
from revue_core.features.session_moments import MAX_SESSION_DAYS

STAY_KIND = "stay"
# Columns of `activity`.
SEGMENT_ID = "segment_id"
LISTING_INDEX = "listing"


def build_histories_with_activity(
    dataset: InteractionDataset, guest_indices: np.ndarray, activity: pl.DataFrame
) -> GuestHistories:
    """Build serving-time histories that merge `activity` with the stored rows.

    A query is in-session if its activity has an event on the newest day of the activity and the
    dataset, or on the day before. Its moment is then that of the guest's latest interaction, and
    its as-of day is the newest day of the activity. A nightly query's is the day after that.
    Neither precedes `dataset.as_of_day`.

    Args:
        dataset: The market's interactions.
        guest_indices: One guest per query, or `UNKNOWN_INDEX`.
        activity: The columns `SEGMENT_ID` (a position in `guest_indices`), `LISTING_INDEX`,
            `kind` (`STAY_KIND` or one of `dataset.event_kinds`) and `date`, and optionally
            `timestamp` and a stay's other columns. Events of equal time are in row order.
    """
    has_sessions = dataset.constants.has_sessions
    if not has_sessions:
        activity = activity.drop(TIMESTAMP, strict=False)
    guest_count = len(guest_indices)
    segment_ids = np.arange(guest_count)
    activity_segments = activity[SEGMENT_ID].to_numpy().astype(np.int64)
    activity_days = to_day_numbers(activity[DATE])
    kinds = activity[KIND].to_list()
    is_stay = np.array([kind == STAY_KIND for kind in kinds], bool)
    newest_days = np.full(guest_count, dataset.as_of_day - 1)
    np.maximum.at(newest_days, activity_segments, activity_days)
    is_recent = activity_days >= newest_days[activity_segments] - MAX_SESSION_DAYS
    is_in_session = np.zeros(guest_count, bool)
    is_in_session[activity_segments[is_recent & ~is_stay]] = has_sessions
    as_of_days = np.maximum(newest_days + ~is_in_session, dataset.as_of_day)
    stored = build_histories(dataset, guest_indices, as_of_days)

    stays = _merge_stays(dataset, stored, activity.filter(is_stay)) if is_stay.any() else stored
    kind_indices = {kind: index for index, kind in enumerate(dataset.event_kinds)}
    new_events = np.column_stack(
        [
            activity_segments,
            [kind_indices.get(kind, 0) for kind in kinds],
            activity[LISTING_INDEX].to_numpy(),
            activity_days,
            _to_microseconds(to_timestamps(activity, activity_days)),
        ]
    )
    event_records = _merge_events(dataset, stored.events, new_events[~is_stay].astype(np.int64))

    moments = np.zeros(guest_count)
    event_segments = event_records.keys // max(len(kind_indices), 1)
    np.maximum.at(moments, stays.segment_ids, stays.timestamps)
    np.maximum.at(moments, event_segments, event_records.timestamps)
    moments[~is_in_session] = np.nan
    return GuestHistories(
        stays.records,
        as_of_days,
        stays.lengths,
        stays.record_indices,
        dataset=dataset,
        guest_indices=stored.guest_indices,
        events=select_latest_events(dataset, event_records, segment_ids, as_of_days, moments),
        cross_market_stays=stored.elsewhere,
        context=replace(stored.context, moments=moments),
    )


def _merge_stays(
    dataset: InteractionDataset, stored: GuestHistories, new_stays: pl.DataFrame
) -> RecordSegments:
    """Select each guest's latest distinct stays. `stored` has all that can be among them."""
    new_stays = new_stays.cast({SEGMENT_ID: pl.Int64, LISTING_INDEX: pl.Int64, KIND: pl.String})
    oldest_first = slice(None, None, -1)
    stored_stays = stored.records.frame[stored.record_indices[oldest_first]].with_columns(
        pl.Series(SEGMENT_ID, stored.segment_ids[oldest_first]),
        pl.Series(LISTING_INDEX, stored.listing_indices[oldest_first]),
    )
    stays = pl.concat([stored_stays.cast({pl.Enum: pl.String}), new_stays], how="diagonal_relaxed")
    stays = stays.unique([SEGMENT_ID, DATE, LISTING_INDEX], keep="first", maintain_order=True)
    records = InteractionRecords(
        stays, stays[SEGMENT_ID].to_numpy(), stays[LISTING_INDEX].to_numpy(), len(stored)
    )
    # Stars in the activity are known, even if the stay is dated on the as-of day.
    last_days = stored.as_of_days[records.keys] - 1
    records.rated_days = np.where(records.days > last_days, last_days, records.rated_days)
    selection = records.select_latest(
        np.arange(len(stored)), stored.as_of_days + 1, dataset.constants.max_history_stays
    )
    return RecordSegments(records, stored.as_of_days, *selection)


def _merge_events(
    dataset: InteractionDataset, stored: EventHistories, new_events: np.ndarray
) -> InteractionRecords:
    """Return the distinct events of `stored` and `new_events`, keyed by segment and kind.

    A row of `new_events` is a segment id, a kind index, a listing index, a day and a timestamp in
    microseconds. On so few rows, each call to Polars would cost more than the whole merge.
    """
    stored_events = np.column_stack(
        [
            stored.segment_ids,
            stored.kind_indices,
            stored.listing_indices,
            stored.records.days[stored.record_indices],
            _to_microseconds(stored.timestamps),
        ]
    )
    latest_first = np.vstack([new_events[::-1], stored_events])
    _, distinct_positions = np.unique(latest_first, axis=0, return_index=True)
    events = latest_first[np.sort(distinct_positions)[::-1]]
    segment_ids, kind_indices, listing_indices, days, microseconds = events.T
    columns = {DATE: days.astype("datetime64[D]")}
    if dataset.constants.has_sessions:
        # Each tie is broken by a microsecond, so that the order of rows holds across kinds too.
        microseconds = microseconds + _count_earlier_ties(segment_ids + 1j * microseconds)
        columns[TIMESTAMP] = microseconds.astype("datetime64[us]")
    keys = segment_ids * stored.kind_count + kind_indices
    key_count = len(stored) * stored.kind_count
    return InteractionRecords(pl.DataFrame(columns), keys, listing_indices.copy(), key_count)


def _to_microseconds(seconds: np.ndarray) -> np.ndarray:
    return (seconds * 1e6).round().astype(np.int64)


def _count_earlier_ties(values: np.ndarray) -> np.ndarray:
    """Count for each of `values` the equal values at earlier positions."""
    order = values.argsort(kind="stable")
    sorted_values = values[order]
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - sorted_values.searchsorted(sorted_values)
    return counts
