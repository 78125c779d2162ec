from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from revue_core.retrieval.index_building import _build_hnsw_graph


def test_recall_grows_with_ef_search_and_reaches_the_target(large_index):
    recall_curve = large_index.recall_by_ef_search
    assert not large_index.uses_exact_search
    assert recall_curve[min(recall_curve)] < recall_curve[max(recall_curve)]
    assert large_index.serving_recall == recall_curve[large_index.ef_search] >= 0.98


def test_serving_recall_ignores_the_graph_of_a_small_catalogue(demo_model):
    index = replace(demo_model.index, recall_by_ef_search={16: 0.5}, ef_search=16)
    assert index.serving_recall == 1


@pytest.mark.parametrize("thread_count", [1, 3])
def test_graph_does_not_depend_on_the_thread_count(large_index, thread_count):
    listing_indices = np.arange(3000)
    with threadpool_limits(2, "openmp"):
        expected = _build_hnsw_graph(large_index.vectors, listing_indices, large_index.settings)
    with threadpool_limits(thread_count, "openmp"):
        actual = _build_hnsw_graph(large_index.vectors, listing_indices, large_index.settings)
    assert actual == expected
