import threading
import time

import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from revue_core import Recommender
from revue_core.common.threads import map_in_threads
from revue_core.features.interaction_dataset import InteractionDataset


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_pool_limits_blas_to_one_thread_and_restores_the_limit():
    barrier = threading.Barrier(2, timeout=60)

    def run_task(number):
        barrier.wait()
        return number, get_blas_thread_counts(), map_in_threads(np.sqrt, [4, 9])

    with threadpool_limits(2):
        initial_counts = get_blas_thread_counts()
        assert map_in_threads(run_task, range(4)) == [(number, {1}, [2, 3]) for number in range(4)]
        with pytest.raises(ZeroDivisionError):
            map_in_threads(lambda number: 1 / number, [1, 0])
        assert get_blas_thread_counts() == initial_counts


def test_thread_limit_of_one_is_respected():
    with threadpool_limits(1):
        assert len(set(map_in_threads(lambda _: threading.get_ident(), range(50)))) == 1


@pytest.mark.parametrize("explain", [False, True])
def test_recommendations_do_not_depend_on_thread_count(demo_model, explain):
    guests = Recommender(demo_model).guests().head(1100)
    frames = []
    for thread_count in (1, 4):
        with threadpool_limits(thread_count):
            frames.append(Recommender(demo_model).recommend(guests, explain=explain))
    assert frames[0].filter(pl.col("rank") == 1).height == 1100
    assert frames[0].equals(frames[1])


def test_derived_table_is_computed_once_across_threads(demo_dataset):
    calls = []

    def compute_table(dataset):
        calls.append(dataset)
        time.sleep(0.05)
        return object()

    dataset = InteractionDataset(demo_dataset.features, demo_dataset.stays)
    with threadpool_limits(4):
        tables = map_in_threads(lambda _: dataset.derived(compute_table), range(4))
    assert len(set(tables)) == len(calls) == 1
