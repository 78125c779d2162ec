"""The signals `likeness` and `text`: content-based similarity to the listings in the history."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_criteria import has_similar_text, is_alike
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import Features, Pairs, Reasons

# The approximate mean gap per attribute between two random listings.
TYPICAL_ATTRIBUTE_GAP = 0.8
# Keeps exp() within the range of float32.
MAX_EXPONENT = 30


@dataclass(frozen=True)
class AttributeSimilaritySignal:
    """Matches in the categorical attributes, and absolute differences in the numeric ones."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {
        "same_room_type": 0.5,
        "price_gap": -0.2,
        "accommodates_gap": -0.2,
    }
    weight_signs: ClassVar[dict[str, int]] = {
        "same_*": 1,
        "*_gap": -1,
        "*_x_earlier": 1,
        "like_any": 1,
        "likeness_x_experience": 1,
    }

    def features(self, pairs: Pairs) -> Features:
        dataset = pairs.city
        category_count = len(dataset.features.category_codes)
        candidate_attributes = gather_attributes(dataset, pairs.rows)
        stay_attributes = gather_attributes(dataset, pairs.stays)
        gaps = compute_attribute_gaps(
            dataset, pairs.repeat_per_stay(candidate_attributes), stay_attributes
        )

        match_fractions = pairs.mean(1 - gaps[:, :category_count])
        for index, name in enumerate(dataset.features.category_codes):
            yield f"same_{name}", match_fractions[:, index]

        mean_gaps = pairs.mean(gaps)
        numeric_values = candidate_attributes[:, category_count:]
        feature_crosses = numeric_values * pairs.mean(stay_attributes[:, category_count:])
        for index, name in enumerate(dataset.features.numeric_features):
            yield f"{name}_level", numeric_values[:, index]
            yield f"{name}_gap", mean_gaps[:, category_count + index]
            yield f"{name}_x_earlier", feature_crosses[:, index]

        similarities = category_count - gaps.sum(axis=1)
        # Log-mean-exp is a soft maximum over the stays. These two ufuncs are faster than np.clip.
        clipped_similarities = np.minimum(np.maximum(similarities, -MAX_EXPONENT), MAX_EXPONENT)
        yield "like_any", pairs.compute_log_mean(np.exp(clipped_similarities))
        mean_similarity = pairs.mean(similarities)
        yield "likeness_x_experience", mean_similarity * pairs.log_stay_count
        yield "likeness_x_time_away", mean_similarity * pairs.log_time_away

    def reasons(self, pairs: Pairs) -> Reasons:
        stay, is_match = pairs.best_stay(is_alike(pairs.city, pairs.candidates, pairs.stays))
        yield Reason("alike", "similar in kind and size to {stay}", is_match > 0, stay=stay)


@dataclass(frozen=True)
class TextSimilaritySignal:
    """The mean cosine similarity of a listing's text embeddings to those in the history."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}

    def features(self, pairs: Pairs) -> Features:
        yield "text_cosine", _compute_text_similarity(pairs)

    def reasons(self, pairs: Pairs) -> Reasons:
        is_similar = has_similar_text(pairs.city, pairs.candidates, pairs.stays)
        stay, is_match = pairs.best_stay(is_similar)
        yield Reason("similar_text", "described much like {stay}", is_match > 0, stay=stay)


def gather_attributes(dataset: InteractionDataset, listing_indices: np.ndarray) -> np.ndarray:
    """Gather the category codes and then the numeric features of `listing_indices`.

    For indices of shape (m, n), the result has shape (m, attributes, n).
    """
    matrix = dataset.derived(_build_attribute_matrix)
    return matrix.take(listing_indices, axis=0).transpose(0, 2, 1).copy()


def compute_attribute_gaps(
    dataset: InteractionDataset, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Compare two results of `gather_attributes`.

    The gap is 0 or 1 for a category, and the absolute difference for a numeric feature.
    """
    gaps = np.abs(left - right)
    category_gaps = gaps[:, : len(dataset.features.category_codes)]
    np.minimum(category_gaps, 1, out=category_gaps)
    return gaps


def _build_attribute_matrix(dataset: InteractionDataset) -> np.ndarray:
    features = dataset.features
    zero_width = np.empty((dataset.listing_count, 0))
    columns = [zero_width, *features.category_codes.values(), *features.numeric_features.values()]
    return np.column_stack(columns).astype(np.float32)


def _compute_text_similarity(pairs: Pairs) -> np.ndarray:
    text_vectors = pairs.city.features.text
    guest_vectors = pairs.mean(text_vectors[pairs.histories.listing_indices])
    return (text_vectors.take(pairs.rows, axis=0) @ guest_vectors[:, :, None])[:, :, 0]
