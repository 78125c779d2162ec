"""Item-to-item similarity: the mean of the listing-tower cosine and the text cosine."""

from functools import cached_property

import numpy as np

from revue_core.features.listing_features import normalise_rows
from revue_core.model.model import Model
from revue_core.serving.ranked_lists import (
    CandidateGenerator,
    RankedLists,
    select_top_candidates,
    split_into_batches,
)

# Up to this many listings, exact search is as fast as approximate search. It is also the minimum
# sample size for the PCA.
MAX_EXACT_SEARCH_LISTINGS = 4000
LISTINGS_PER_BATCH = 4096


class SimilarListingSearch:
    """In a large market, PCA projections select a shortlist, which is then rescored exactly."""

    def __init__(self, model: Model):
        self._tower_vectors = model.index.affinity_vectors
        self._text_vectors = model.features.search_vectors
        self._component_count = model.features.constants.sketch_dims
        is_large_market = len(self._text_vectors) > MAX_EXACT_SEARCH_LISTINGS
        self._is_approximate = is_large_market and self._component_count > 0

    def build_candidate_generator(
        self, query_index: int, allowed_indices: np.ndarray
    ) -> CandidateGenerator:
        """Return a generator of the `allowed_indices` nearest to `query_index`, excluding it."""
        if self._is_approximate:
            query_vector = self._concat_vectors(np.array([query_index]))[0]
            projections = self._projections
            scores = np.append(projections[:-1, query_index], np.float32(1)) @ projections
        else:
            scores = self._all_vectors @ self._all_vectors[query_index] / 2
        scores[query_index] = -np.inf
        if len(allowed_indices) < len(scores):
            scores = scores[allowed_indices]

        def generate_candidates(_: np.ndarray, count: int) -> RankedLists:
            shortlist = select_top_candidates(allowed_indices, scores, count)
            if not self._is_approximate:
                return shortlist
            exact_scores = self._concat_vectors(shortlist.indices[0]) @ query_vector / 2
            rescored_shortlist = RankedLists(shortlist.indices, exact_scores[None])
            return rescored_shortlist.mask_out(~shortlist.filled_mask)

        return generate_candidates

    def _concat_vectors(self, listing_indices: np.ndarray | slice) -> np.ndarray:
        """Concatenate the tower and text unit vectors, so that a dot product sums both cosines."""
        tower_vectors = normalise_rows(self._tower_vectors[listing_indices])
        return np.hstack([tower_vectors, self._text_vectors[listing_indices]], dtype=np.float32)

    @cached_property
    def _all_vectors(self) -> np.ndarray:
        return self._concat_vectors(slice(None))

    @cached_property
    def _projections(self) -> np.ndarray:
        """One column per listing: its centred vector times the principal axes, then the mean."""
        listing_count = len(self._text_vectors)
        sample = self._concat_vectors(slice(None, None, listing_count // MAX_EXACT_SEARCH_LISTINGS))
        mean = sample.mean(axis=0)
        scatter_matrix = (sample - mean).T @ (sample - mean)
        principal_axes = np.linalg.eigh(scatter_matrix).eigenvectors[:, -self._component_count :]
        basis = np.column_stack([principal_axes, mean])
        batches = split_into_batches(listing_count, LISTINGS_PER_BATCH)
        return np.hstack([basis.T @ (self._concat_vectors(batch) - mean).T for batch in batches])
