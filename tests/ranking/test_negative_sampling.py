import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from revue_core.ranking.negative_sampling import sample_list_columns


@given(st.integers(1, 500), st.integers(1, 500), st.integers(0, 2**32))
def test_samples_are_distinct_and_represent_every_candidate(first_count, second_count, seed):
    sample_count, candidate_count = sorted([first_count, second_count])
    rng = np.random.default_rng(seed)
    positives = rng.integers(candidate_count, size=5)
    columns, log_weights = sample_list_columns(positives, candidate_count, sample_count, rng)
    assert np.array_equal(columns[:, 0], positives)
    assert all(len(set(row)) == sample_count for row in columns.tolist())
    assert 0 <= columns.min() <= columns.max() < candidate_count
    assert np.exp(log_weights).sum(axis=1) == pytest.approx(candidate_count, rel=1e-4)


def test_log_weights_remove_the_bias_of_sampling():
    rng = np.random.default_rng(0)
    feature = -np.log(np.arange(1, 401))
    true_weight = 0.8
    positives = rng.choice(400, 5000, p=softmax(true_weight * feature))
    columns, log_weights = sample_list_columns(positives, 400, 32, rng)

    def fit_weight(offsets):
        def compute_loss(weight):
            return -log_softmax(weight * feature[columns] + offsets, axis=1)[:, 0].mean()

        return minimize_scalar(compute_loss).x

    assert fit_weight(log_weights) == pytest.approx(true_weight, abs=0.03)
    assert fit_weight(0) < true_weight / 2
