"""Boost listings without a stay, so that their exposure approaches their fraction of the stays.

A cold-start listing's probability is about average, and far below that of a top-10 listing. Ranked
by probability alone, it would get no impressions, and therefore no first stay. A listing that has
events is not boosted, since it is being seen, and the ranker reads how often.
"""

from dataclasses import replace

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING
from revue_core.features.signals.view_popularity import UNSEEN_FEATURE
from revue_core.ranking.ranker_scoring import RankerScorer
from revue_core.ranking.ranking_artefacts import Ranker, RankerDataset

COLD_START_FEATURE = "never_reviewed"
TOP_K = 10
# The target exposure, relative to `Triplets.cold_start_fraction`. It is below 1 because some
# cold-start positives were not yet listed on their example's as-of day.
TARGET_EXPOSURE_RATIO = 0.7
CALIBRATION_LIST_COUNT = 4_000
BOOST_GRID_SIZE = 31


def apply_cold_start_boost(
    dataset: InteractionDataset, ranker: Ranker, ranker_dataset: RankerDataset
) -> Ranker:
    """Add the smallest boost that reaches the target exposure in the latest training lists.

    The boost is at most `ranker.settings.max_unreviewed_bonus`. It is added to the linear weight of
    `UNSEEN_FEATURE` if the ranker has it, and otherwise to that of `COLD_START_FEATURE`.
    """
    triplets = ranker_dataset.triplets
    list_length = triplets.listing_indices.shape[1]
    feature = UNSEEN_FEATURE if UNSEEN_FEATURE in ranker.feature_names else COLD_START_FEATURE
    if feature not in ranker.linear_weights or list_length <= TOP_K:
        return ranker
    feature_index = ranker.feature_names.index(feature)
    window = slice(-CALIBRATION_LIST_COUNT, None)
    listing_indices = triplets.listing_indices[window]
    pair_features = ranker_dataset.pair_features[window]
    is_valid = listing_indices != PADDING
    scorer = RankerScorer(dataset, ranker)
    scores = scorer(triplets.guest_indices[window], listing_indices.clip(min=0), pair_features)
    scores = np.where(is_valid, scores, -np.inf)
    cold_start_indicators = pair_features[..., feature_index] * is_valid
    weights = np.exp(triplets.log_weights[window])

    def compute_exposure(boost: float) -> float:
        top_columns = np.argsort(-scores - boost * cold_start_indicators, axis=1)[:, :TOP_K]
        # A sampled listing fills as many slots as it represents candidates.
        end_slots = np.take_along_axis(weights, top_columns, 1).cumsum(axis=1).clip(max=TOP_K)
        slot_counts = np.diff(end_slots, axis=1, prepend=0)
        return (slot_counts * np.take_along_axis(cold_start_indicators, top_columns, 1)).mean()

    target_exposure = TARGET_EXPOSURE_RATIO * triplets.cold_start_fraction
    max_boost = ranker.settings.max_unreviewed_bonus
    grid = np.linspace(0, max_boost, BOOST_GRID_SIZE).tolist()
    sufficient_boosts = (boost for boost in grid if compute_exposure(boost) >= target_exposure)
    boost = next(sufficient_boosts, max_boost)

    # "start" is the stored name of `RankerNetwork.initial_weights`.
    initial_weights = ranker.weights["start"].copy()
    initial_weights[feature_index] += boost
    return replace(
        ranker, weights=ranker.weights | {"start": initial_weights}, cold_start_boost=boost
    )
