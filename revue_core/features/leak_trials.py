"""The same past queries on a whole dataset and on one that ends at their time.

A signal or a source leaks data if its results differ between the two.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from revue_core.data.columns import CHECK_OUT, DATE, KIND, LANGUAGE, STARS
from revue_core.features.guest_histories import GuestHistories, build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import to_day_numbers, to_timestamps
from revue_core.features.query_context import QueryContext

SAMPLE_GUEST_COUNT = 60
MAX_HIDDEN_LISTINGS = 100
# The as-of days of the nightly queries, as quantiles of the stays' dates.
CUTOFF_QUANTILES = (0.5, 0.95)


class LeakTrial(NamedTuple):
    """One batch of queries, with its histories from each of the two datasets."""

    truncated: InteractionDataset
    truncated_histories: GuestHistories
    full_histories: GuestHistories
    hidden_rows: str
    """A description of the rows that `truncated` lacks, for error messages."""
    hidden_listing_indices: np.ndarray = np.zeros(0, np.int64)
    """Some listings with an event between the moment of in-session queries and the day's end."""


def build_nightly_trial(
    dataset: InteractionDataset, cutoff_day: int, min_as_of_day: int = 0
) -> LeakTrial:
    """Query the day after the newest row before `cutoff_day`, or else `min_as_of_day`."""
    truncated = truncate_dataset(dataset, cutoff_day)
    as_of_day = max(truncated.as_of_day, min_as_of_day)
    guest_indices = _sample_guests(truncated, truncated.stay_records.counts[:-1])
    histories = _build_both_histories(truncated, dataset, guest_indices, as_of_day, np.nan)
    hidden_rows = f"rows dated on or after as_of_day={as_of_day} ({np.datetime64(as_of_day, 'D')})"
    return LeakTrial(truncated, *histories, hidden_rows)


def build_session_trials(dataset: InteractionDataset, step_days: int = 1) -> list[LeakTrial]:
    """Query in the middle of the day with the most events. Without such a day, there is no trial.

    Args:
        dataset: The whole dataset.
        step_days: The day is a multiple of this many days before the dataset's last one.
    """
    events = dataset.event_records
    is_eligible = (dataset.as_of_day - 1 - events.days) % step_days == 0
    is_eligible &= events.days > dataset.stay_days.min()
    if not is_eligible.any():
        return []
    day = int(np.bincount(events.days[is_eligible]).argmax())
    moment = float(np.quantile(events.timestamps[events.days == day], 0.5, method="lower"))
    truncated = truncate_dataset(dataset, day, moment)
    session_keys = truncated.event_records.keys[truncated.event_records.days == day]
    session_lengths = np.bincount(session_keys // len(truncated.event_kinds))
    guest_indices = _sample_guests(truncated, session_lengths)
    histories = _build_both_histories(truncated, dataset, guest_indices, day, moment)
    hidden_rows = f"rows later than the query's moment, {np.datetime64(int(moment), 's')}"
    hidden_listings = events.listing_indices[(events.days == day) & (events.timestamps > moment)]
    return [
        LeakTrial(
            truncated, *histories, hidden_rows, np.unique(hidden_listings)[:MAX_HIDDEN_LISTINGS]
        )
    ]


def truncate_dataset(
    dataset: InteractionDataset, cutoff_day: int, moment: float = -np.inf
) -> InteractionDataset:
    """Build the dataset of a snapshot taken at the start of `cutoff_day`, or at `moment` in it."""

    def truncate_frame(frame: pl.DataFrame, end_time: float) -> pl.DataFrame:
        days = to_day_numbers(frame[DATE])
        is_before_end = (days == cutoff_day) & (to_timestamps(frame, days) <= end_time)
        frame = frame.filter((days < cutoff_day) | is_before_end)
        if CHECK_OUT not in frame.columns:
            return frame
        is_rated = pl.coalesce(CHECK_OUT, DATE).to_physical() < cutoff_day
        review_columns = pl.col(f"^({STARS}|{LANGUAGE})$")
        return frame.with_columns(pl.when(is_rated).then(review_columns).name.keep())

    # As an Enum, the kinds stay the same even if one has no event before the cutoff.
    kinds = pl.col(KIND).cast(pl.String).cast(pl.Enum(dataset.event_kinds), strict=False)
    return InteractionDataset(
        dataset.features,
        truncate_frame(dataset.stays, moment),
        truncate_frame(dataset.events, moment).with_columns(kinds),
        truncate_frame(dataset.cross_market_stays, -np.inf),
    )


def add_sample_trips(histories: GuestHistories) -> GuestHistories:
    """Give every second query a check-in day, and two of three a party size."""
    positions = np.arange(len(histories))
    check_in_days = np.where(positions % 2, histories.as_of_days + 7 * positions, np.nan)
    party_sizes = np.where(positions % 3, 1 + positions % 7, np.nan)
    context = replace(
        histories.context,
        check_in_days=check_in_days.astype(np.float32),
        party_sizes=party_sizes.astype(np.float32),
    )
    return histories.with_context(context)


def _sample_guests(dataset: InteractionDataset, activity_counts: np.ndarray) -> np.ndarray:
    """Return guest indices: half have the highest `activity_counts`, and half are random."""
    guest_indices = np.random.default_rng(0).integers(
        len(dataset.guest_ids), size=SAMPLE_GUEST_COUNT
    )
    half_count = SAMPLE_GUEST_COUNT // 2
    guest_indices[:half_count] = np.resize(np.argsort(-activity_counts, kind="stable"), half_count)
    return guest_indices


def _build_both_histories(
    truncated: InteractionDataset,
    dataset: InteractionDataset,
    guest_indices: np.ndarray,
    as_of_day: int,
    moment: float,
) -> tuple[GuestHistories, GuestHistories]:
    """Build the histories of `guest_indices`, which index the guests of `truncated`."""
    count = len(guest_indices)
    as_of_days = np.full(count, as_of_day)
    context = replace(QueryContext.create_unknown(count), moments=np.full(count, moment))
    full_indices = dataset.guest_ids.get_indices(truncated.guest_ids.get_ids(guest_indices))
    return (
        add_sample_trips(build_histories(truncated, guest_indices, as_of_days, context)),
        add_sample_trips(build_histories(dataset, full_indices, as_of_days, context)),
    )
