"""A dataset's events in the order in which each guest made them, across kinds."""

from typing import NamedTuple

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.timeline import make_sort_keys


class EventLog(NamedTuple):
    """Parallel arrays, sorted by guest, then day, then timestamp."""

    guest_indices: np.ndarray
    listing_indices: np.ndarray
    days: np.ndarray
    timestamps: np.ndarray

    def select_events(self, selection: np.ndarray) -> EventLog:
        return EventLog(*(values[selection] for values in self))


def build_event_log(dataset: InteractionDataset) -> EventLog:
    """Merge the kinds of `dataset.event_records` into one sequence per guest."""
    records = dataset.event_records
    guest_indices = records.keys // max(len(dataset.event_kinds), 1)
    log = EventLog(guest_indices, records.listing_indices, records.days, records.timestamps)
    return log.select_events(np.lexsort((log.timestamps, make_sort_keys(guest_indices, log.days))))


def build_daily_view_log(dataset: InteractionDataset) -> EventLog:
    """Keep each guest's first event per listing and day, so that reloading a page counts once."""
    log = build_event_log(dataset)
    pair_keys = log.guest_indices * dataset.listing_count + log.listing_indices
    _, first_positions = np.unique(make_sort_keys(pair_keys, log.days), return_index=True)
    return log.select_events(np.sort(first_positions))
