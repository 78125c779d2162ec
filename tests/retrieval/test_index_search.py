import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from revue_core.common.serialization import save_artefact
from revue_core.retrieval.exact_search import AllowedListings
from revue_core.retrieval.index_search import IndexSearcher
from revue_core.retrieval.retrieval_artefacts import build_query_vectors

K = 100


def compute_recall(exact_scores, retrieved_indices):
    """Return the fraction of results that score as high as the exact top `K`, allowing for ties."""
    min_hit_scores = np.sort(exact_scores)[:, -K, None] - 1e-4
    return (np.take_along_axis(exact_scores, retrieved_indices, 1) >= min_hit_scores).mean()


@pytest.mark.parametrize("allowed_fraction", [1, 0.92, 0.8, 0.05])
def test_recall_is_at_least_98_percent_under_filters(large_index, query_vectors, allowed_fraction):
    mask = np.random.default_rng(1).random(len(large_index.vectors)) < allowed_fraction
    _, indices = IndexSearcher(large_index).search(query_vectors, K, AllowedListings(mask))
    assert indices.min() >= 0
    assert mask[indices].all()
    exact_scores = np.where(mask, query_vectors @ large_index.vectors.T, -np.inf)
    assert compute_recall(exact_scores, indices) >= 0.98


def test_highly_selective_filter_returns_exact_results(large_index, query_vectors):
    allowed = AllowedListings(np.arange(len(large_index.vectors)) % 1000 == 0)
    _, indices = IndexSearcher(large_index).search(query_vectors, K, allowed)
    exact_order = np.argsort(-(query_vectors @ large_index.vectors[allowed.mask].T), axis=1)
    assert np.array_equal(indices, allowed.indices[exact_order])


def test_recall_remains_high_near_a_duplicate_cluster(large_index, hotel_rooms):
    """Each query equals a hotel's vector and excludes all of that hotel's rooms."""
    hotel_count, rooms_per_hotel = hotel_rooms.shape
    queries = build_query_vectors(large_index.affinity_vectors[hotel_rooms[:, 0]])
    excluded = np.arange(hotel_count).repeat(rooms_per_hotel), hotel_rooms.ravel()
    exact_scores = queries @ large_index.vectors.T
    exact_scores[excluded] = -np.inf
    _, indices = IndexSearcher(large_index).search(queries, K, excluded=excluded)
    assert compute_recall(exact_scores, indices) > 0.97


def test_results_do_not_depend_on_the_batch(large_index, query_vectors):
    searcher = IndexSearcher(large_index)
    queries = query_vectors[:40]
    unbatched_scores = np.vstack([searcher.search(query[None], K)[0] for query in queries])
    batched_scores, _ = searcher.search(queries, K)
    np.testing.assert_allclose(unbatched_scores, batched_scores, atol=1e-4)


def test_filtered_hnsw_search_is_thread_safe(large_index, query_vectors):
    searcher = IndexSearcher(large_index, force_hnsw=True)
    allowed = AllowedListings(np.arange(len(large_index.vectors)) % 3 > 0)
    _, expected_indices = searcher.search(query_vectors, K, allowed)
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(searcher.search, query_vectors, K, allowed) for _ in range(24)]
    for future in futures:
        _, indices = future.result()
        assert np.array_equal(indices, expected_indices)


def test_results_of_the_quantised_graph_are_rescored_exactly(large_index, query_vectors):
    scores, indices = IndexSearcher(large_index).search(query_vectors, K)
    assert large_index.settings.quantised
    assert not np.isin(indices, large_index.exact_search_indices).all()
    expected_scores = np.take_along_axis(query_vectors @ large_index.vectors.T, indices, 1)
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)


def test_serving_imports_no_torch_and_macos_imports_no_faiss(demo_model, tmp_path):
    save_artefact(demo_model, tmp_path)
    script = """
import sys
from dataclasses import replace
from pathlib import Path

from revue_core import Recommender
from revue_core.common.serialization import load_artefact
from revue_core.model.model import Model
from revue_core.retrieval import retrieval_artefacts

model = load_artefact(Model, Path(sys.argv[1]))
guest_ids = Recommender(model).guests(min_stays=3)[:20]
expected = Recommender(model).recommend(guest_ids)["listing_id"]
assert "torch" not in sys.modules

import revue_core.retrieval.towers  # Import torch before the platform is faked.
from revue_core.retrieval.index_building import build_index

sys.platform = "darwin"
retrieval_artefacts.EXACT_SCORES_PER_EF = 0  # On other platforms, this would select HNSW search.
rebuilt_index = build_index(model.city, model.towers, model.index.settings)
for index in (model.index, rebuilt_index):
    actual = Recommender(replace(model, index=index)).recommend(guest_ids)["listing_id"]
    assert actual.equals(expected)
assert rebuilt_index.serving_recall == 1
assert "faiss" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
