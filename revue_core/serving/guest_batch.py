"""The guests of one query: their stored histories, merged with the query's `activity`."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data.ids import UNKNOWN_INDEX, Ids
from revue_core.features.guest_histories import (
    GuestHistories,
    build_anonymous_history,
    build_histories,
)
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_activity import STAY_KIND, build_histories_with_activity
from revue_core.features.reason_selection import EPOCH
from revue_core.ranking.propensity_features import PastStays, get_past_stays
from revue_core.serving.activity_columns import ColumnMapping
from revue_core.serving.activity_parsing import ACTIVITY_SCHEMA, Activity, encode_activity
from revue_core.serving.exclusions import NO_PAIR_EXCLUSIONS, PairExclusions
from revue_core.serving.filters import Filter
from revue_core.serving.notices import NoticeCallback
from revue_core.serving.trips import Trip, add_trip

# Matches a numeric id that pandas or a spreadsheet has converted to a float.
FLOAT_ID_PATTERN = r"^-?(?:\d+\.0+|\d+[.,]\d+[eE]\+?\d+|\d+[eE]\+\d+|\d[eE]1[0-8])$"


@dataclass(frozen=True)
class GuestBatch:
    """The truncated histories and the complete past stays of a batch of guests, aligned."""

    histories: GuestHistories
    past_stays: PastStays
    exclusions: PairExclusions = NO_PAIR_EXCLUSIONS
    """The listings that no list of the guest may contain, whatever the filter."""

    def __len__(self) -> int:
        return len(self.histories)

    def __repr__(self) -> str:
        return f"GuestBatch(guest_count={len(self)})"

    def select_guests(self, positions: np.ndarray) -> GuestBatch:
        """Return the guests at `positions`, which must be strictly increasing."""
        if len(self) == len(positions):
            return self
        return GuestBatch(
            self.histories.take(positions),
            self.past_stays.select_guests(positions),
            self.exclusions.select_guests(positions),
        )

    def get_excluded_pairs(self, include_stayed: bool) -> PairExclusions:
        """Return `exclusions`, and the listings of past stays unless `include_stayed`."""
        if include_stayed:
            return self.exclusions
        stays = self.past_stays
        return PairExclusions(stays.segment_ids, stays.listing_indices).merge(self.exclusions)

    def with_trip(self, where: Filter | Trip | None) -> GuestBatch:
        """Return the same guests, asking for the `check_in` and the party size of `where`."""
        if where is None or not (where.check_in or where.guests):
            return self
        context = add_trip(self.histories.context, where)
        return replace(self, histories=self.histories.with_context(context))

    @classmethod
    def from_indices(cls, dataset: InteractionDataset, guest_indices: np.ndarray) -> GuestBatch:
        as_of_days = np.full(len(guest_indices), dataset.as_of_day)
        return cls(
            build_histories(dataset, guest_indices, as_of_days),
            get_past_stays(dataset, guest_indices, as_of_days),
        )

    @classmethod
    def from_stayed_listings(
        cls, dataset: InteractionDataset, listing_indices: np.ndarray
    ) -> GuestBatch:
        """Build one anonymous guest from the listings of their stays, oldest first."""
        history = build_anonymous_history(dataset, listing_indices)
        stay_count = len(listing_indices)
        gap_days = dataset.constants.undated_stay_gap_days
        past_stays = PastStays(
            as_of_days=history.as_of_days,
            segment_ids=np.zeros(stay_count, np.int64),
            listing_indices=listing_indices,
            age_days=gap_days * np.arange(stay_count, 0, -1, dtype=np.float32),
            stars=np.zeros(stay_count, np.float32),
        )
        return cls(history, past_stays)


def parse_guest_ids(dataset: InteractionDataset, guests: Ids) -> pl.Series:
    """Return `guests` as Int64 if they and the market's ids are all integers, else as String."""
    guest_ids = dataset.guest_ids.parse_ids(guests)
    if guest_ids.dtype == pl.String and not dataset.guest_ids.is_text:
        float_ids = guest_ids.filter(guest_ids.str.contains(FLOAT_ID_PATTERN))
        invalid_ids = float_ids.filter(dataset.guest_ids.get_indices(float_ids) == UNKNOWN_INDEX)
        if len(invalid_ids):
            raise QueryError(
                f"{invalid_ids[0][:40]!r} is not an id: it is formatted as a float, which can "
                "lose digits. Pass the integer."
            )
    return guest_ids


def look_up_guests(
    dataset: InteractionDataset,
    guests: Ids,
    activity: Activity | None = None,
    notify: NoticeCallback | None = None,
    column_mapping: ColumnMapping | None = None,
) -> tuple[pl.Series, GuestBatch]:
    """Return the distinct ids of `guests` in their given order, and the matching batch."""
    guest_ids = parse_guest_ids(dataset, guests)
    if len(guest_ids) > 1:
        guest_ids = guest_ids.unique(maintain_order=True)
    guest_indices = dataset.guest_ids.get_indices(guest_ids)
    if activity is None:
        return guest_ids, GuestBatch.from_indices(dataset, guest_indices)
    activity_rows = encode_activity(dataset, guest_ids, activity, notify, column_mapping)
    activity_frame = pl.DataFrame(activity_rows, ACTIVITY_SCHEMA, orient="row")
    histories = build_histories_with_activity(dataset, guest_indices, activity_frame)
    stored_stays = get_past_stays(dataset, guest_indices, histories.as_of_days)
    past_stays = _merge_stays(stored_stays, activity_rows, dataset.constants.neutral_stars)
    return guest_ids, GuestBatch(histories, past_stays)


def _merge_stays(stays: PastStays, activity_rows: list[tuple], neutral_stars: float) -> PastStays:
    """Merge the stays in `activity_rows` into `stays`, sorted by guest and then oldest first."""
    added_rows = []
    for segment_id, listing_index, kind, date, stars, *_ in activity_rows:
        if kind == STAY_KIND:
            age_days = stays.as_of_days[segment_id] - (date - EPOCH).days
            centred_stars = (stars or neutral_stars) - neutral_stars
            added_rows.append((segment_id, listing_index, age_days, centred_stars))
    stored_rows = np.column_stack(
        [stays.segment_ids, stays.listing_indices, stays.age_days, stays.stars]
    )
    rows = np.vstack([stored_rows, np.reshape(added_rows, (-1, 4))])
    # Callers lack the release's exact cutoff, so `activity` may duplicate a stored stay.
    sort_keys = rows[:, [0, 2, 1]] * [1, -1, 1]  # Segment id, descending age, listing index.
    _, first_positions = np.unique(sort_keys, axis=0, return_index=True)
    segment_ids, listing_indices = rows[first_positions, :2].T.astype(np.int64)
    age_days, stars = rows[first_positions, 2:].T.astype(np.float32)
    # An in-session query may have a stay from its as-of day.
    age_days = np.maximum(age_days, 1)
    return PastStays(stays.as_of_days, segment_ids, listing_indices, age_days, stars)
