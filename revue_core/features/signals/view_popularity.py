"""The signal `interest`: how many guests view a listing and its categories, and how many book."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.event_log import build_daily_view_log
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.timeline import Days, Timeline, count_by_day

# Whether a listing has neither a stay nor an event.
UNSEEN_FEATURE = "never_seen"


@dataclass(frozen=True)
class ViewPopularitySignal:
    """Log decayed counts of views of the listing, and of views and stays in each of its categories.

    Their differences are the listing's fraction of a category's views, and a category's conversion
    rate. An event of any kind counts as a view, once per guest, listing and day.
    """

    version: ClassVar[int] = 1
    learns_from_events: ClassVar[bool] = True
    start_weights: ClassVar[dict[str, float]] = {}
    half_lives_days: tuple[float, float] = (30, 365)
    """The short and the long half-life. Categories use the long one."""
    prior_views: float = 0.5
    """The pseudo-count of views per listing."""
    prior_category_counts: tuple[float, float] = (5, 1)
    """The pseudo-counts of views and of stays per category."""

    def features(self, pairs: Pairs) -> Features:
        names = [*(f"views_{days:g}d" for days in self.half_lives_days), UNSEEN_FEATURE]
        for name in pairs.city.features.category_codes:
            names += [f"views_of_{name}", f"stays_of_{name}"]
        return zip(names, pairs.compute_for_candidates(self._stack_features), strict=True)

    def reasons(self, pairs: Pairs) -> Reasons:
        return ()

    def _stack_features(
        self, dataset: InteractionDataset, listing_indices: np.ndarray, as_of_days: Days
    ) -> np.ndarray:
        views = dataset.derived(build_view_timeline).before(listing_indices, as_of_days)
        features = [np.log(views.total(days) + self.prior_views) for days in self.half_lives_days]
        features.append(dataset.first_seen_day[listing_indices] >= as_of_days)
        for name, codes in dataset.features.category_codes.items():
            timelines = dataset.derived(_build_category_timelines, name)
            for timeline, pseudo_count in zip(timelines, self.prior_category_counts, strict=True):
                past_counts = timeline.before(codes[listing_indices] + 1, as_of_days)
                features.append(np.log(past_counts.total(self.half_lives_days[1]) + pseudo_count))
        return np.stack(features, dtype=np.float32)


def build_view_timeline(dataset: InteractionDataset) -> Timeline:
    """Build a timeline of daily views, keyed by listing index."""
    log = dataset.derived(build_daily_view_log)
    return count_by_day(log.listing_indices, log.days)


def _build_category_timelines(dataset: InteractionDataset, name: str) -> tuple[Timeline, Timeline]:
    """Build the timelines of views and of stays, keyed by 1 + the code in the column `name`."""
    keys = dataset.features.category_codes[name] + 1
    log = dataset.derived(build_daily_view_log)
    stays = dataset.reviews
    view_timeline = count_by_day(keys[log.listing_indices], log.days)
    return view_timeline, count_by_day(keys[stays.keys], stays.days)
