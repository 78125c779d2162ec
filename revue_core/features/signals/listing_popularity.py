"""The signals `demand` and `sentiment`: a listing's decayed popularity and its mean stars."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.data.columns import CHECK_IN, LANGUAGE
from revue_core.features.decayed_popularity import compute_popularity_features
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_criteria import RECENT_WINDOW_DAYS, count_in_demand_stays
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.timeline import Days, Timeline

POPULARITY_FEATURES = (
    "demand_90d",
    "demand_365d",
    "never_reviewed",
    "days_silent",
    "age",
    "host_demand",
)
STARS_HALF_LIFE_DAYS = 365
# A product of two centred mean stars is small, so it is scaled to the range of other features.
STARS_CROSS_SCALE = 10


@dataclass(frozen=True)
class PopularitySignal:
    """Decayed popularity of the listing and its host, the listing's age and its inactive time."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {"demand_90d": 0.8}

    def features(self, pairs: Pairs) -> Features:
        values = pairs.compute_for_candidates(stack_popularity_features)
        return zip(POPULARITY_FEATURES, values, strict=True)

    def reasons(self, pairs: Pairs) -> Reasons:
        counts = pairs.city.derived(count_in_demand_stays)[pairs.rows]
        noun = pairs.city.derived(_choose_stay_noun)
        template = f"in demand: {{count}} {noun} in {{days}} days"
        values = {"count": counts, "days": RECENT_WINDOW_DAYS}
        yield Reason("in_demand", template, counts > 0, values)


@dataclass(frozen=True)
class SentimentSignal:
    """A listing's smoothed mean stars, also crossed with the mean stars of the history."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    prior_stays: float = 5
    """The pseudo-count of stays with neutral stars, per listing."""

    def features(self, pairs: Pairs) -> Features:
        candidate_stars = pairs.compute_for_candidates(_compute_mean_stars, self.prior_stays)
        history_stars = pairs.compute_for_stays(_compute_mean_stars, self.prior_stays)
        yield "stars", candidate_stars
        yield "stars_x_earlier", STARS_CROSS_SCALE * candidate_stars * pairs.mean(history_stars)

    def reasons(self, pairs: Pairs) -> Reasons:
        candidate_stars = pairs.compute_for_candidates(_compute_mean_stars, self.prior_stays)
        yield Reason("well_liked", "well liked by its guests", candidate_stars > 0)


def stack_popularity_features(
    dataset: InteractionDataset, listing_indices: np.ndarray, as_of_days: Days
) -> np.ndarray:
    """Compute `POPULARITY_FEATURES`, stacked along a new first axis."""
    past_stays = dataset.reviews.before(listing_indices, as_of_days)
    age_days = (as_of_days - dataset.first_review_day[listing_indices]).clip(min=0)
    host_timeline = dataset.derived(_build_host_timeline)
    past_host_stays = host_timeline.before(dataset.host_indices[listing_indices], as_of_days)
    host_popularity = past_host_stays.total(half_life_days=90) + dataset.constants.prior_stays
    features = compute_popularity_features(dataset, past_stays) | {
        "days_silent": np.log1p(past_stays.days_since / 7),
        "age": np.log1p(age_days / 30),
        "host_demand": np.log(host_popularity),
    }
    return np.stack([features[name] for name in POPULARITY_FEATURES], dtype=np.float32)


def _build_host_timeline(dataset: InteractionDataset) -> Timeline:
    return dataset.build_timeline(dataset.host_indices[dataset.stay_listing_indices])


def _choose_stay_noun(dataset: InteractionDataset) -> str:
    """Return the plural noun for the source's rows. Only review texts have a language."""
    if CHECK_IN in dataset.stays.columns:
        return "bookings"
    return "reviews" if dataset.stays[LANGUAGE].count() > len(dataset.stays) / 2 else "stays"


def _compute_mean_stars(
    dataset: InteractionDataset, listing_indices: np.ndarray, as_of_days: Days, prior_stays: float
) -> np.ndarray:
    """Return the decayed mean of the centred stars, shrunk towards 0 by `prior_stays`."""
    past_stars = dataset.derived(_build_stars_timeline).before(listing_indices, as_of_days)
    past_stays = dataset.reviews.before(listing_indices, as_of_days)
    stay_counts = past_stays.total(STARS_HALF_LIFE_DAYS)
    return past_stars.total(STARS_HALF_LIFE_DAYS) / (stay_counts + prior_stays)


def _build_stars_timeline(dataset: InteractionDataset) -> Timeline:
    rated_days = dataset.stay_records.rated_days
    return Timeline(dataset.stay_listing_indices, rated_days, dataset.stay_centred_stars)
