"""Split one score into a baseline and a contribution per signal, which sum to the score."""

import numpy as np

from revue_core.retrieval.exact_search import AllowedListings
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.model_scorer import ModelScorer

# The sources of a score that does not come from the ranker's signals.
POPULARITY_PART = "popularity"
REPEAT_PART = "repeat_stay"
PERMUTATION_COUNT = 16


def attribute_score(
    scorer: ModelScorer, guest: GuestBatch, listing_index: int, score: float
) -> tuple[float, dict[str, float]]:
    """Return the score of the guest's average candidate, and each signal's part of the rest.

    Args:
        scorer: The model's scores.
        guest: A batch of one guest.
        listing_index: A listed listing.
        score: Its score for `guest`, without business rules.
    """
    is_listed = scorer.dataset.is_listed
    histories = guest.histories
    if not histories.is_warm[0]:
        offsets = scorer.trip_scorer.compute_popularity_offsets(histories.context)
        terms = {POPULARITY_PART: scorer.popularity} | offsets
        means = {name: float(values[is_listed].mean()) for name, values in terms.items()}
        parts = {name: float(values[listing_index]) - means[name] for name, values in terms.items()}
        return sum(means.values()), parts

    # Past stays are included, so that there is a candidate even if the guest stayed everywhere.
    retrieved = scorer.retriever.retrieve(
        histories, scorer.retriever.candidate_count, AllowedListings(is_listed)
    )
    mean_features = scorer.feature_extractor(
        histories, retrieved.listing_indices, retrieved.affinities
    ).mean(axis=1)
    features = scorer.compute_pair_features(histories, np.array([[listing_index]]))[0]

    def score_masked(is_actual: np.ndarray) -> np.ndarray:
        """Score each row of `is_actual`, with the mean for every feature that it leaves out."""
        variants = np.where(is_actual, features, mean_features)[None]
        listing_indices = np.full((1, len(is_actual)), listing_index)
        return scorer.score_pairs(histories.guest_indices, listing_indices, variants)[0]

    baseline = float(score_masked(np.zeros(features.shape, bool))[0])
    if listing_index in guest.past_stays.listing_indices:
        return baseline, {REPEAT_PART: score - baseline}

    # The ranker's MLP is not additive, so the parts are Shapley values: each signal's mean gain
    # over sampled orders in which the signals are switched from the mean to their actual values.
    signal_names, signal_indices = np.unique(
        scorer.feature_extractor.signal_names, return_inverse=True
    )
    signal_count = len(signal_names)
    rng = np.random.default_rng(0)
    gains = np.zeros(signal_count)
    for _ in range(PERMUTATION_COUNT // 2):
        permutation = rng.permutation(signal_count)
        for positions in (permutation, signal_count - 1 - permutation):
            is_actual = positions[signal_indices] < np.arange(signal_count + 1)[:, None]
            gains += np.diff(score_masked(is_actual))[positions] / PERMUTATION_COUNT
    order = np.argsort(-np.abs(gains), kind="stable")
    return baseline, dict(zip(signal_names[order].tolist(), gains[order].tolist(), strict=True))
