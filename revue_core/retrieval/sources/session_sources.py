"""Candidates from the order of a guest's events."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.data.columns import NEIGHBOURHOOD
from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import concat_ranges
from revue_core.features.signals.view_popularity import build_view_timeline
from revue_core.retrieval.popularity_score import round_to_monthly_grid
from revue_core.retrieval.sources.protocol import NO_NOMINATIONS, Nominations, concat_nominations


@dataclass(frozen=True)
class LatestViewsSource:
    """Generates the listings of the guest's events, the latest first.

    The towers retrieve similar listings, but not always these listings themselves.
    """

    version: ClassVar[int] = 2
    share: float = 0.2

    def nominate(
        self, city: InteractionDataset, histories: GuestHistories, allowed: np.ndarray
    ) -> Nominations:
        events = histories.events
        if not len(events.record_indices):
            return NO_NOMINATIONS
        strengths = 1 / (1 + events.recency_ranks)
        return Nominations(events.segment_ids, events.listing_indices, strengths)


@dataclass(frozen=True)
class BrowsedAreasSource:
    """Generates the most viewed and booked listings in the neighbourhoods of the latest events."""

    version: ClassVar[int] = 1
    share: float = 0.4
    max_per_area: int = 40
    """The maximum number of candidates per neighbourhood."""
    stay_weight: float = 4
    """The number of views that one stay counts as."""
    half_life_days: float = 365

    def nominate(
        self, city: InteractionDataset, histories: GuestHistories, allowed: np.ndarray
    ) -> Nominations:
        events = histories.events
        if not len(events.record_indices) or NEIGHBOURHOOD not in city.features.category_codes:
            return NO_NOMINATIONS
        # Sum the weights of each guest's events by area, so that an area is looked up once.
        event_areas = city.features.category_codes[NEIGHBOURHOOD][events.listing_indices] + 1
        keys, key_positions = np.unique(
            (events.segment_ids << 32) + event_areas, return_inverse=True
        )
        weights = np.bincount(key_positions, (1 + events.recency_ranks) ** -2)
        segment_ids, areas = np.divmod(keys, 1 << 32)
        grid_days, month_indices = round_to_monthly_grid(city, histories.as_of_days)
        batches = []
        for month_index, day in enumerate(grid_days.tolist()):
            offsets, listing_indices, fractions = city.derived(self._build_area_table, day)
            lengths = np.minimum(offsets[areas + 1] - offsets[areas], self.max_per_area)
            lengths *= (month_indices[segment_ids] == month_index) & (areas > 0)
            positions = offsets[areas].repeat(lengths) + concat_ranges(lengths)
            strengths = fractions[positions] * weights.repeat(lengths)
            batches.append(
                Nominations(segment_ids.repeat(lengths), listing_indices[positions], strengths)
            )
        return concat_nominations(batches)

    def _build_area_table(
        self, dataset: InteractionDataset, as_of_day: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each area's listings in CSR form: offsets, indices and fractions of its demand."""
        all_indices = np.arange(dataset.listing_count)
        views = dataset.derived(build_view_timeline).before(all_indices, as_of_day)
        stays = dataset.reviews.before(all_indices, as_of_day)
        demand = views.total(self.half_life_days) + self.stay_weight * stays.total(
            self.half_life_days
        )
        # Area 0 has the listings without a neighbourhood.
        areas = dataset.features.category_codes[NEIGHBOURHOOD] + 1
        fractions = demand / np.maximum(np.bincount(areas, demand), 1)[areas]
        order = np.lexsort((-demand, areas))
        order = order[(demand[order] > 0) & dataset.is_listed[order]]
        return areas[order].searchsorted(np.arange(areas.max() + 2)), order, fractions[order]
