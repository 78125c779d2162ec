"""The signal `coviews`: what guests viewed in the same session as this guest's latest listings."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.event_log import build_daily_view_log
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import SECONDS_PER_DAY, RecordSegments
from revue_core.features.signals.protocol import ALL_ZERO, Features, Pairs, Reasons
from revue_core.features.timeline import Timeline, count_by_day

LISTING_FEATURE = "coviews"
CATEGORY_KEY_BITS = 20
# In a category timeline, the key of all pairs. As a second category, it matches every category.
ANY_CATEGORY = (1 << CATEGORY_KEY_BITS) - 1


@dataclass(frozen=True)
class CoviewSignal:
    """Co-view counts of listings and of their categories, and the categories' log lift over chance.

    Two listings are co-viewed if one guest has events at both on one day, close in sequence.
    Categories generalise to the many pairs of listings that nobody has co-viewed.
    """

    version: ClassVar[int] = 1
    learns_from_events: ClassVar[bool] = True
    start_weights: ClassVar[dict[str, float]] = {}
    window_views: int = 3
    """The maximum gap, in a guest's sequence of listings on one day, between two co-views."""
    max_events: int = 20
    """The number of the guest's latest events that are compared with each candidate."""
    rank_decay: float = 0.7
    """The weight of an event relative to the next later one."""
    half_life_days: float = 10
    prior_coviews: float = 2
    """The pseudo-count that shrinks the lift of a rare pair of categories towards 1."""

    def features(self, pairs: Pairs) -> Features:
        dataset = pairs.city
        if not len(pairs.histories.events.record_indices):
            yield LISTING_FEATURE, ALL_ZERO
            for name in dataset.features.category_codes:
                yield f"coviews_of_{name}", ALL_ZERO
                yield f"coview_lift_of_{name}", ALL_ZERO
                yield f"mean_coview_lift_of_{name}", ALL_ZERO
            return
        events, weights = self._select_latest_events(pairs)
        equal_weights = events.normalise_weights(np.ones_like(weights))
        viewed = events.listing_indices[:, None]
        days = pairs.days[events.segment_ids]
        pair_keys = _make_pair_keys(dataset, viewed, pairs.rows[events.segment_ids])
        timeline = dataset.derived(_build_listing_timeline, self.window_views)
        counts = timeline.count_before(pair_keys, days)
        yield LISTING_FEATURE, events.pool_weighted(weights, np.log1p(counts))

        for name, codes in dataset.features.category_codes.items():
            timeline = dataset.derived(_build_category_timeline, name, self.window_views)
            viewed_codes, candidate_codes = codes[viewed] + 1, codes[pairs.rows] + 1
            row_codes = candidate_codes[events.segment_ids]
            counts = _count_category_pairs(timeline, viewed_codes, row_codes, days)
            viewed_totals = _count_category_pairs(timeline, viewed_codes, ANY_CATEGORY, days)
            # The last column is the total of all categories.
            total_codes = np.column_stack([candidate_codes, np.full(len(events), ANY_CATEGORY)])
            totals = _count_category_pairs(timeline, total_codes, ANY_CATEGORY, pairs.days) + 1
            expected_counts = viewed_totals * (totals[:, :-1] / totals[:, -1:])[events.segment_ids]
            log_lifts = np.log(
                (counts + self.prior_coviews) / (expected_counts + self.prior_coviews)
            )
            yield f"coviews_of_{name}", events.pool_weighted(weights, np.log1p(counts))
            yield f"coview_lift_of_{name}", events.pool_weighted(weights, log_lifts)
            # Equal weights capture a lasting preference, such as for a price class.
            yield f"mean_coview_lift_of_{name}", events.pool_weighted(equal_weights, log_lifts)

    def reasons(self, pairs: Pairs) -> Reasons:
        return ()

    def _select_latest_events(self, pairs: Pairs) -> tuple[RecordSegments, np.ndarray]:
        """Return each guest's `max_events` latest events, and weights that sum to 1 per guest."""
        events = pairs.histories.events
        keep_mask = events.recency_ranks < self.max_events
        lengths = np.minimum(events.lengths, self.max_events)
        latest = RecordSegments(
            events.records, events.as_of_days, lengths, events.record_indices[keep_mask]
        )
        half_lives = pairs.histories.event_age_seconds / (self.half_life_days * SECONDS_PER_DAY)
        # The lower bound keeps very old events from underflowing to 0.
        decays = np.maximum(np.exp2(-half_lives), 1e-9) * self.rank_decay**events.recency_ranks
        return latest, latest.normalise_weights(decays[keep_mask])


def _find_coviews(
    dataset: InteractionDataset, window_views: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the earlier listing, the later listing and the day of each co-view."""
    log = dataset.derived(build_daily_view_log)
    earlier, later = [], []
    for gap in range(1, window_views + 1):
        is_same_guest = log.guest_indices[gap:] == log.guest_indices[:-gap]
        positions = np.flatnonzero(is_same_guest & (log.days[gap:] == log.days[:-gap]))
        earlier.append(positions)
        later.append(positions + gap)
    first, second = np.concatenate(earlier), np.concatenate(later)
    return log.listing_indices[first], log.listing_indices[second], log.days[first]


def _make_pair_keys(dataset: InteractionDataset, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a key per unordered pair of listing indices."""
    return np.minimum(left, right) * dataset.listing_count + np.maximum(left, right)


def _build_listing_timeline(dataset: InteractionDataset, window_views: int) -> Timeline:
    first, second, days = _find_coviews(dataset, window_views)
    return Timeline(_make_pair_keys(dataset, first, second), days)


def _build_category_timeline(dataset: InteractionDataset, name: str, window_views: int) -> Timeline:
    """Count the ordered pairs of 1 + the codes in the column `name`, and their marginal totals."""
    first, second, days = _find_coviews(dataset, window_views)
    codes = dataset.features.category_codes[name].astype(np.int64) + 1
    pairs = count_by_day((codes[first] << CATEGORY_KEY_BITS) + codes[second], days)
    first, second = np.divmod(pairs.keys, 1 << CATEGORY_KEY_BITS)
    anything = np.full_like(first, ANY_CATEGORY)
    left = np.concatenate([first, second, first, second, anything, anything])
    right = np.concatenate([second, first, anything, anything, anything, anything])
    assert pairs.values is not None
    keys = (left << CATEGORY_KEY_BITS) + right
    return count_by_day(keys, np.tile(pairs.days, 6), np.tile(pairs.values, 6))


def _count_category_pairs(
    timeline: Timeline, left: np.ndarray, right: np.ndarray | int, as_of_days: np.ndarray
) -> np.ndarray:
    keys = (left.astype(np.int64) << CATEGORY_KEY_BITS) + right
    return timeline.before(keys, as_of_days).total()
