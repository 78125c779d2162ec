"""Hybrid search: score listings against a phrase by embedding similarity and by keywords."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from revue_core.common.errors import QueryError
from revue_core.features.listing_features import ListingFeatures
from revue_core.features.reason_types import Explanation
from revue_core.search.amenity_matching import AmenityMatcher
from revue_core.search.inverted_index import upcast_float16
from revue_core.search.keyword_query import KeywordQuery
from revue_core.serving.notices import Notice
from revue_core.serving.search_explanations import explain_search_result

# Up to this multiple of `rescore_count` listings, exact cosines are as fast as estimated ones.
EXACT_SEARCH_FACTOR = 8
# Ties at the cut-off are rescored too, up to this multiple of `rescore_count` listings.
MAX_RESCORE_FACTOR = 4
PROJECTION_SAMPLE_SIZE = 8_000
PROJECTION_BATCH_SIZE = 8_192
AMENITY_CACHE_SIZE = 1_000

SEMANTIC_EXPLANATION = Explanation(
    "search_meaning", {}, "among the closest in meaning, which may be a weak match"
)
WEAK_MATCH_NOTICE = Notice("weak_match", "Even the best result is a weak match for this search.")


@dataclass(frozen=True)
class SearchScores:
    """The score of every listing for one phrase."""

    scores: np.ndarray = field(repr=False)
    query: KeywordQuery | None = None
    """None if the keyword index is empty."""
    similar_amenity_index: int | None = None
    """The amenity that was boosted for its similarity to the phrase."""
    notices: tuple[Notice, ...] = ()

    def explain_listings(self, listing_indices: np.ndarray) -> list[Explanation]:
        """Return one explanation for each of `listing_indices`."""
        if self.query is None:
            return [SEMANTIC_EXPLANATION] * len(listing_indices)
        return [
            explain_search_result(self.query, listing_index, self.similar_amenity_index)
            for listing_index in listing_indices.tolist()
        ]


class TextSearch:
    """Searches the listings of one release. Its state is built lazily, by the first query."""

    def __init__(self, features: ListingFeatures) -> None:
        self._features = features
        self._weights = features.keyword_index.weights

    def score_listings(self, phrase: str, allowed_indices: np.ndarray) -> SearchScores:
        """Score every listing against a phrase.

        Args:
            phrase: The search text.
            allowed_indices: The sorted indices of the listings that pass the query's filter. In
                a large catalogue only the best of these get exact scores.

        Raises:
            QueryError: `phrase` has no words, or the listings have no text.
        """
        if not any(character.isalnum() for character in phrase):
            raise QueryError("The search text has no words.")
        index = self._features.keyword_index
        if not (self._has_vectors or len(index.texts.terms) or len(index.amenities)):
            raise QueryError("This market's listings have no text to search.")
        if not len(index.texts):  # Without a keyword index, the score is the cosine alone.
            return SearchScores(self._vectors @ self._features.encoder.encode([phrase])[0])

        query = KeywordQuery(index, phrase, self._find_amenities)
        scores = self._weights.keyword_weight * query.score_listings()
        similar_amenity_index = None
        if self._has_vectors:
            affirmed_text, negated_text = query.split_by_negation()
            query_vector = self._embed_text(affirmed_text)
            if not (query.has_amenity_keyword or negated_text):
                similar_amenity_index = self._find_similar_amenity(query_vector)
            if similar_amenity_index is not None:
                boosted_indices = index.listings_by_amenity[similar_amenity_index]
                scores[boosted_indices] += self._weights.similar_amenity_boost
            query_vector -= self._weights.negation_weight * self._embed_text(negated_text)
            scores = self._add_cosines(scores, query_vector, allowed_indices)

        notices: tuple[Notice, ...] = ()
        if len(allowed_indices):
            best_index = allowed_indices[_select_allowed_scores(scores, allowed_indices).argmax()]
            if query.match_listing(best_index).is_weak:
                notices = (WEAK_MATCH_NOTICE,)
        return SearchScores(scores, query, similar_amenity_index, notices)

    def _embed_text(self, text: str) -> np.ndarray:
        if not text.strip():
            return np.zeros(self._features.search_vectors.shape[1], np.float32)
        return self._features.encoder.encode([text])[0]

    def _find_similar_amenity(self, query_vector: np.ndarray) -> int | None:
        """Return the nearest amenity by embedding: queries can differ in wording or language."""
        cosines = self._features.keyword_index.amenity_vectors @ query_vector
        if cosines.max(initial=0) >= self._weights.min_amenity_cosine:
            return int(cosines.argmax())
        return None

    def _add_cosines(
        self, scores: np.ndarray, query_vector: np.ndarray, allowed_indices: np.ndarray
    ) -> np.ndarray:
        """In a large catalogue, estimate the cosines and rescore the best allowed listings."""
        rescore_count = self._weights.rescore_count
        if len(scores) <= EXACT_SEARCH_FACTOR * rescore_count:
            return scores + self._vectors @ query_vector

        axes, projected_vectors = self._projection
        estimates = scores + (axes @ query_vector) @ projected_vectors
        top_indices = allowed_indices
        if len(allowed_indices) > rescore_count:
            allowed_estimates = _select_allowed_scores(estimates, allowed_indices)
            threshold = np.partition(allowed_estimates, -rescore_count)[-rescore_count]
            top_indices = allowed_indices[allowed_estimates >= threshold]
            top_indices = top_indices[: MAX_RESCORE_FACTOR * rescore_count]
        if len(top_indices):
            top_vectors = upcast_float16(self._features.search_vectors[top_indices])
            exact_scores = scores[top_indices] + top_vectors @ query_vector
            # Shift the estimates so that the other listings rank below the rescored ones.
            estimates -= max(estimates[top_indices].min() - exact_scores.min(), 0)
            estimates[top_indices] = exact_scores
        return estimates

    @cached_property
    def _find_amenities(self) -> Callable[[str], np.ndarray]:
        """A cached function from a name to the indices of its amenity variants."""
        amenities = self._features.keyword_index.amenities
        index_by_name = {amenities.get_document(index): index for index in range(len(amenities))}
        matcher = AmenityMatcher(index_by_name)

        # It must not capture `self`: the reference cycle would keep the release in memory.
        @lru_cache(AMENITY_CACHE_SIZE)
        def find_amenities(name: str) -> np.ndarray:
            variants = matcher.find_variants(name)
            return np.array([index_by_name[variant] for variant in variants], np.int64)

        return find_amenities

    @cached_property
    def _has_vectors(self) -> bool:
        return bool(self._features.search_vectors[:, 0].any())

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self._features.search_vectors.astype(np.float32)

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray]:
        """The top principal axes of the search vectors, and each listing's projection on them."""
        vectors = self._features.search_vectors
        sample = vectors[:: len(vectors) // PROJECTION_SAMPLE_SIZE + 1].astype(np.float32)
        axes = np.linalg.eigh(sample.T @ sample).eigenvectors.T[::-1]
        axes = axes[: self._weights.projection_dimensions].copy()
        batches = np.array_split(vectors, len(vectors) // PROJECTION_BATCH_SIZE + 1)
        return axes, np.hstack([axes @ batch.astype(np.float32).T for batch in batches])


def _select_allowed_scores(scores: np.ndarray, allowed_indices: np.ndarray) -> np.ndarray:
    """Return `scores[allowed_indices]`, without the copy if every listing is allowed."""
    return scores if len(allowed_indices) == len(scores) else scores[allowed_indices]
