"""The signal `covisits`, version 1: item-to-item co-visitation counts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.guest_histories import is_in_segments
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.timeline import Timeline

MIN_GUESTS_FOR_REASON = 2


@dataclass(frozen=True)
class CovisitSignal:
    """The number of guests who stayed at both a candidate and a listing in the history."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    window_stays: int = 20
    """The maximum gap between two co-visits in a guest's sequence. It bounds the pair count."""

    def features(self, pairs: Pairs) -> Features:
        yield "covisits", pairs.mean(np.log1p(self._count_covisits(pairs)))

    def reasons(self, pairs: Pairs) -> Reasons:
        stay, counts = pairs.best_stay(self._count_covisits(pairs))
        if counts.max(initial=0) < MIN_GUESTS_FOR_REASON:
            return
        histories = pairs.histories
        # The count of a candidate that is in the history includes the guest's own co-visit.
        includes_self = is_in_segments(pairs.rows, histories.segment_ids, histories.listing_indices)
        other_guest_counts = np.maximum(counts - includes_self, 0).astype(np.int64)
        template = "{guests} guests who stayed where you did{when} also stayed here"
        reason_mask = other_guest_counts >= MIN_GUESTS_FOR_REASON
        yield Reason("covisited", template, reason_mask, {"guests": other_guest_counts}, stay)

    def _count_covisits(self, pairs: Pairs) -> np.ndarray:
        """Return point-in-time counts, of shape (stays, candidates)."""
        timeline = pairs.city.derived(build_covisit_timeline, self.window_stays)
        keys = pairs.stays * pairs.city.listing_count + pairs.candidates
        return timeline.count_before(keys, pairs.repeat_per_stay(pairs.days))


def build_covisit_timeline(dataset: InteractionDataset, window_stays: int) -> Timeline:
    """Build a timeline with an event for each guest who visited both listings `a` and `b`.

    The key is `a * listing_count + b`, in both orders. The day is that of the later first visit.
    """
    has_several_stays = (dataset.stay_records.counts[:-1] > 1) & ~dataset.is_placeholder
    stay_indices = np.flatnonzero(
        dataset.stay_is_first_visit
        & dataset.stay_is_dated
        & has_several_stays[dataset.stay_guest_indices]
    )
    guest_indices = dataset.stay_guest_indices[stay_indices]
    listing_indices = dataset.stay_listing_indices[stay_indices]
    keys = []
    days = []
    # The positions of the visits whose guest also made the visit `gap` positions earlier.
    positions = np.arange(len(stay_indices))
    for gap in range(1, window_stays + 1):
        positions = positions[positions >= gap]
        positions = positions[guest_indices[positions] == guest_indices[positions - gap]]
        later_listings = listing_indices[positions]
        earlier_listings = listing_indices[positions - gap]
        keys.append(later_listings * dataset.listing_count + earlier_listings)
        keys.append(earlier_listings * dataset.listing_count + later_listings)
        later_days = dataset.stay_days[stay_indices[positions]]
        days += [later_days, later_days]
    return Timeline(np.concatenate(keys), np.concatenate(days))
