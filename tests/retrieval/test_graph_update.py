from dataclasses import replace

import numpy as np
import pytest

from revue_core.retrieval import index_building
from revue_core.retrieval.index_building import update_graph
from revue_core.retrieval.index_search import IndexSearcher

ADDED_COUNT = 50


def search_scores(index, queries):
    return IndexSearcher(index, force_hnsw=bool(index.hnsw)).search(queries, 100)[0]


def test_graph_is_reindexed_and_extended_without_a_rebuild(
    large_dataset, linear_towers, large_index, query_vectors, monkeypatch
):
    """The old index lacks the first listings, so every other listing has moved."""
    exact_index = replace(large_index, hnsw=b"")
    old_vectors = large_index.vectors[ADDED_COUNT:] * np.float32(0.9)
    outside_graph = large_index.exact_search_indices
    outside_graph = outside_graph[outside_graph >= ADDED_COUNT] - ADDED_COUNT
    nodes = np.setdiff1d(np.arange(len(old_vectors)), outside_graph)
    hnsw = index_building._build_hnsw_graph(old_vectors, nodes, large_index.settings)
    old_index = replace(
        large_index, vectors=old_vectors, hnsw=hnsw, exact_search_indices=outside_graph
    )
    monkeypatch.setattr(index_building, "add_graph", None)
    new_indices = np.arange(ADDED_COUNT, large_dataset.listing_count)
    index = update_graph(large_dataset, linear_towers, exact_index, old_index, new_indices)
    min_hit_scores = search_scores(exact_index, query_vectors)[:, -1:] - 1e-3
    assert np.mean(search_scores(index, query_vectors) >= min_hit_scores) > 0.95


@pytest.mark.slow
def test_graph_with_low_recall_is_built_anew(large_dataset, linear_towers, large_index):
    exact_index = replace(large_index, hnsw=b"")
    shuffled_indices = np.random.default_rng(0).permutation(large_dataset.listing_count)
    index = update_graph(large_dataset, linear_towers, exact_index, large_index, shuffled_indices)
    assert np.array_equal(index.exact_search_indices, large_index.exact_search_indices)
