"""Item-to-item candidates from co-visitation counts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import concat_ranges
from revue_core.features.signals.covisit_counts import build_covisit_timeline
from revue_core.retrieval.popularity_score import round_to_monthly_grid
from revue_core.retrieval.sources.protocol import Nominations, concat_nominations


@dataclass(frozen=True)
class CovisitationSource:
    """Generates the listings that other guests of the guest's past listings also stayed at."""

    version: ClassVar[int] = 1
    share: float = 0.3
    window_stays: int = 20
    """The maximum gap, in a guest's sequence of stays, between the two stays of a co-visit."""
    max_neighbours: int = 30
    """The maximum number of candidates per past stay."""
    min_guests: int = 2
    """The minimum number of guests that two listings must share."""
    prior_stays: float = 10
    """A pseudo-count that is added to each listing's number of stays."""
    popularity_exponent: float = 0.25
    """The exponent of the discount on popular candidates, which the towers already retrieve."""

    def nominate(
        self, city: InteractionDataset, histories: GuestHistories, allowed: np.ndarray
    ) -> Nominations:
        grid_days, month_indices = round_to_monthly_grid(city, histories.as_of_days)
        past_listings = histories.listing_indices
        segment_ids = histories.segment_ids
        batches = []
        for month_index, day in enumerate(grid_days.tolist()):
            offsets, neighbours, similarities = city.derived(self._build_neighbour_table, day)
            starts = offsets[past_listings]
            is_in_month = month_indices[segment_ids] == month_index
            lengths = np.where(is_in_month, offsets[past_listings + 1] - starts, 0)
            if lengths.any():
                positions = starts.repeat(lengths) + concat_ranges(lengths)
                strengths = similarities[positions] * histories.weights.repeat(lengths)
                batches.append(
                    Nominations(segment_ids.repeat(lengths), neighbours[positions], strengths)
                )
        return concat_nominations(batches)

    def _build_neighbour_table(
        self, dataset: InteractionDataset, as_of_day: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each listing's top neighbours in CSR form: offsets, indices and similarities."""
        listing_count = dataset.listing_count
        covisits = dataset.derived(build_covisit_timeline, self.window_stays)
        pair_keys, counts = np.unique(covisits.keys[covisits.days < as_of_day], return_counts=True)
        is_frequent = counts >= self.min_guests
        listings, neighbours = np.divmod(pair_keys[is_frequent], listing_count)
        stay_counts = dataset.reviews.before(np.arange(listing_count), as_of_day).total()
        smoothed_counts = stay_counts + self.prior_stays
        probabilities = counts[is_frequent] / smoothed_counts[listings]
        similarities = probabilities / smoothed_counts[neighbours] ** self.popularity_exponent

        order = np.lexsort((-similarities, listings))
        ranks = concat_ranges(np.bincount(listings, minlength=listing_count))
        selected_positions = order[ranks < self.max_neighbours]
        offsets = listings[selected_positions].searchsorted(np.arange(listing_count + 1))
        return offsets, neighbours[selected_positions], similarities[selected_positions]
