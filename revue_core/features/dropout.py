"""Input dropout: training examples that lack the inputs which a query may lack.

If an input is always present in training, its weight offsets the weights of correlated features,
as the price paid does the listing's price. Without the input only the offset remains, and it can
have the wrong sign.

Stars and dates are imputed instead, with values that training covers: see `neutral_stars` and
`undated_stay_gap_days` in `FeatureConstants`.
"""

import numpy as np
import polars as pl

from revue_core.data.columns import (
    DATE,
    GUEST_ID,
    LISTING_ID,
    PARTY_SIZE,
    PRICE_PAID,
    STARS,
    TIMESTAMP,
)
from revue_core.features.guest_histories import EventHistories, GuestHistories, build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import InteractionRecords, RecordSegments
from revue_core.features.query_context import QueryContext

# The fraction of examples that keep only their stays, as in `recommend_for_stays`.
STAYS_ONLY_PROBABILITY = 0.25
# In the other examples each input is dropped independently, as in a query's partial `activity`.
DROPOUT_PROBABILITY = 0.1

STAYS = "stays"
EVENTS = "events"
CROSS_MARKET_STAYS = "cross_market_stays"
OTHER_COLUMNS = "other_columns"
# An input's position determines the seed of its mask.
INPUTS = (STAYS, EVENTS, CROSS_MARKET_STAYS, PRICE_PAID, PARTY_SIZE, OTHER_COLUMNS)
RETAINED_COLUMNS = (GUEST_ID, LISTING_ID, DATE, TIMESTAMP, STARS)


def has_optional_inputs(dataset: InteractionDataset) -> bool:
    """Return whether `dataset` has events or booking values, which a query may lack."""
    has_booking_values = not {PRICE_PAID, PARTY_SIZE}.isdisjoint(dataset.stays.columns)
    return len(dataset.event_records) > 0 or has_booking_values


def build_training_histories(
    dataset: InteractionDataset,
    guest_indices: np.ndarray,
    as_of_days: np.ndarray,
    context: QueryContext | None = None,
) -> GuestHistories:
    """Build histories with input dropout. At least one interaction per example is kept.

    The masks depend only on the guest and the day, so retrieval and the ranker's features get the
    same inputs for an example, in any batch.

    Args:
        dataset: The market's interactions.
        guest_indices: The guest of each example.
        as_of_days: The day of each example.
        context: What the query of each example gives. By default, nothing.
    """
    histories = build_histories(dataset, guest_indices, as_of_days, context)
    drop_masks = _draw_drop_masks(guest_indices, as_of_days)
    has_stays = histories.lengths > 0
    # An in-session query has events by definition.
    can_lack_events = has_stays & ~histories.context.is_in_session
    events = _drop_segments(histories.events, drop_masks[EVENTS] & can_lack_events)
    cross_market = _drop_segments(histories.elsewhere, drop_masks[CROSS_MARKET_STAYS] & has_stays)
    has_other_inputs = events.lengths + cross_market.lengths > 0
    stays = _drop_segments(histories, drop_masks[STAYS] & has_other_inputs)
    kind_count = histories.events.kind_count
    return GuestHistories(
        _drop_columns(stays, drop_masks),
        as_of_days,
        stays.lengths,
        _reverse_segments(stays),
        dataset=dataset,
        guest_indices=histories.guest_indices,
        events=EventHistories(
            events.records, as_of_days, events.lengths, events.record_indices, kind_count
        ),
        cross_market_stays=cross_market,
        context=histories.context,
    )


def _draw_drop_masks(guest_indices: np.ndarray, as_of_days: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each of `INPUTS`, a mask of the examples from which it is dropped."""
    keys = pl.Series((guest_indices.astype(np.int64) << 32) | as_of_days)

    def draw_uniform(seed: int) -> np.ndarray:
        return keys.hash(seed).to_numpy() / 2**64

    is_stays_only = draw_uniform(0) < STAYS_ONLY_PROBABILITY
    return {
        name: np.where(is_stays_only, name != STAYS, draw_uniform(seed) < DROPOUT_PROBABILITY)
        for seed, name in enumerate(INPUTS, start=1)
    }


def _drop_segments(segments: RecordSegments, drop_mask: np.ndarray) -> RecordSegments:
    lengths = np.where(drop_mask, 0, segments.lengths)
    record_indices = segments.record_indices[~drop_mask[segments.segment_ids]]
    return RecordSegments(segments.records, segments.as_of_days, lengths, record_indices)


def _drop_columns(stays: RecordSegments, drop_masks: dict[str, np.ndarray]) -> InteractionRecords:
    """Return the rows of `stays`, keyed by example, with nulls in the dropped columns."""
    frame = stays.records.frame[stays.record_indices]
    masked_columns = []
    for column in frame.columns:
        if column not in RETAINED_COLUMNS:
            keep_mask = ~drop_masks.get(column, drop_masks[OTHER_COLUMNS])[stays.segment_ids]
            masked_columns.append(pl.when(pl.Series(keep_mask)).then(column))
    # Without its check-out date, a stay's stars would be visible before the review existed.
    visible_stars = pl.Series(STARS, stays.given_stars, nan_to_null=True)
    frame = frame.with_columns(*masked_columns, visible_stars)
    order = _reverse_segments(stays)
    listing_indices = stays.listing_indices[order]
    return InteractionRecords(frame[order], stays.segment_ids, listing_indices, len(stays))


def _reverse_segments(segments: RecordSegments) -> np.ndarray:
    """Return the permutation that reverses each segment: `InteractionRecords` are oldest first."""
    endpoint_sums = 2 * segments.offsets + segments.lengths - 1
    return endpoint_sums[segments.segment_ids] - np.arange(len(segments.record_indices))
