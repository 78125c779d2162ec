import numpy as np
import pytest

from revue_core.retrieval.exact_search import (
    LISTINGS_PER_TILE,
    AllowedListings,
    search_exact,
    select_top_k,
)
from revue_core.retrieval.index_search import NO_EXCLUSIONS


@pytest.mark.parametrize("column_count", [7, 100, 5003])
def test_top_k_matches_a_full_sort(column_count):
    scores = np.random.default_rng(column_count).normal(size=(5, column_count)).astype(np.float32)
    scores[:, ::3] = -np.inf
    top_scores, columns = select_top_k(scores, 7)
    assert np.array_equal(top_scores, -np.sort(-scores)[:, :7])
    assert np.array_equal(top_scores, np.take_along_axis(scores, columns, 1))


@pytest.mark.parametrize("k", [1, 7, 300])
def test_top_k_tie_breaking_does_not_depend_on_the_batch(k):
    scores = np.random.default_rng(k).integers(600, size=(80, 300)).astype(np.float32)
    scores[:10, 3:] = -np.inf
    unbatched_columns = np.vstack([select_top_k(row[None], k)[1] for row in scores])
    _, batched_columns = select_top_k(scores, k)
    assert np.array_equal(batched_columns, unbatched_columns)


@pytest.mark.parametrize(("k", "allowed_fraction"), [(1, 1), (100, 1), (100, 0.7), (5000, 0.9)])
def test_tiled_search_matches_a_full_sort(large_index, query_vectors, k, allowed_fraction):
    vectors = large_index.vectors
    mask = np.random.default_rng(1).random(len(vectors)) < allowed_fraction
    assert mask.sum() > LISTINGS_PER_TILE
    all_scores = np.where(mask, query_vectors @ vectors.T, -np.inf)
    excluded_ranks = [0, 50, 4500]
    excluded = (
        np.arange(len(query_vectors)).repeat(len(excluded_ranks)),
        np.argsort(-all_scores)[:, excluded_ranks].ravel(),
    )
    all_scores[excluded] = -np.inf

    scores, indices = search_exact(vectors, query_vectors, k, AllowedListings(mask), excluded)
    np.testing.assert_allclose(scores, -np.sort(-all_scores)[:, :k], atol=1e-4)
    np.testing.assert_allclose(scores, np.take_along_axis(all_scores, indices, 1), atol=1e-4)
    assert (np.diff(np.sort(indices)) > 0).all(), "A list contains a listing twice."


@pytest.mark.parametrize("query_count", [0, 40])
def test_search_handles_tiles_that_change_no_result(query_count):
    listing_count = 3 * LISTINGS_PER_TILE
    vectors = np.arange(listing_count, dtype=np.float32)[:, None]
    queries = np.ones((query_count, 1), np.float32)
    allowed = AllowedListings(np.ones(listing_count, bool))
    _, indices = search_exact(vectors, queries, 2, allowed, NO_EXCLUSIONS)
    assert indices.tolist() == [[listing_count - 1, listing_count - 2]] * query_count


def test_ties_between_duplicate_listings_do_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    # Integer values, so that no dot product has a rounding error.
    distinct_vectors = rng.integers(-9, 9, (1500, 8)).astype(np.float32)
    vectors = distinct_vectors[rng.integers(1500, size=9000)]
    queries = rng.integers(-9, 9, (40, 8)).astype(np.float32)
    allowed = AllowedListings(rng.random(len(vectors)) < 0.9)

    def search_indices(batch):
        return search_exact(vectors, batch, 100, allowed, NO_EXCLUSIONS)[1]

    unbatched_indices = np.vstack([search_indices(query[None]) for query in queries])
    assert np.array_equal(unbatched_indices, search_indices(queries))
