import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import scipy.stats

from revue_core.evaluation.metrics import (
    METRICS,
    bootstrap_estimate,
    compute_exposure,
    compute_target_ranks,
)
from revue_core.evaluation.result import Estimate
from tests.evaluation.frames import make_lists, make_stays

RANX_SCRIPT = """
import json, sys
from ranx import Qrels, Run, evaluate
qrels, run, metrics = json.load(sys.stdin)
print(json.dumps(evaluate(Qrels(qrels), Run(run), metrics)))
"""


def test_metrics_match_ranx(tmp_path):
    rng = np.random.default_rng(0)
    rankings = {guest_id: rng.permutation(120)[: rng.integers(1, 101)] for guest_id in range(300)}
    targets = {guest_id: int(rng.integers(120)) for guest_id in rankings}
    test_cases = make_stays(*[(guest_id, target, 0) for guest_id, target in targets.items()])
    ranks = compute_target_ranks(make_lists(rankings), test_cases)
    actual = {name.lower(): metric(ranks).mean() for name, metric in METRICS.items()}

    qrels = {guest_id: {target: 1} for guest_id, target in targets.items()}
    run = {
        guest_id: {int(listing_id): -float(index) for index, listing_id in enumerate(ranking)}
        for guest_id, ranking in rankings.items()
    }
    # A subprocess, because JIT compilation takes a minute and must be disabled before the import.
    process = subprocess.run(
        [sys.executable, "-c", RANX_SCRIPT],
        input=json.dumps([qrels, run, list(actual)]).encode(),
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "IR_DATASETS_HOME": str(tmp_path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert actual == pytest.approx(json.loads(process.stdout), abs=1e-12)
    assert min(actual.values()) > 0


def test_missing_list_and_rank_above_100_are_misses():
    lists = make_lists({1: [5, 6], 2: range(1000, 1200)})
    ranks = compute_target_ranks(lists, make_stays((3, 5, 0), (1, 6, 0), (2, 1100, 0)))
    assert ranks.tolist() == [np.inf, 2, np.inf]


def test_bootstrap_interval_matches_scipy():
    values = METRICS["NDCG@10"](np.random.default_rng(0).integers(1, 40, 500).astype(float))
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    estimate = bootstrap_estimate(values)
    assert estimate.value == values.mean()
    assert (estimate.low, estimate.high) == pytest.approx(expected.confidence_interval, abs=0.002)


def test_estimate_is_formatted_without_negative_zero():
    assert f"{Estimate(-1e-5, -0.0004, 0.01):+.3f}" == "+0.000 (+0.000 to +0.010)"
    assert f"{Estimate(-1e-5, -0.002, 0):.3f}" == "0.000 (-0.002 to 0.000)"


def test_disjoint_lists_have_uniform_exposure():
    lists = make_lists({index: range(10 * index, 10 * index + 10) for index in range(10)})
    exposure = compute_exposure(lists, listing_count=100, reviewed_ids=pl.Series(range(90)))
    assert (exposure.coverage, exposure.gini) == pytest.approx((1, 0))
    assert exposure.cold_start_fraction == pytest.approx(0.1)


def test_identical_lists_have_concentrated_exposure():
    lists = make_lists({guest_id: range(50) for guest_id in range(10)})
    exposure = compute_exposure(lists, listing_count=100, reviewed_ids=pl.Series(range(90)))
    assert (exposure.coverage, exposure.gini) == pytest.approx((0.1, 0.9))
    assert exposure.cold_start_fraction == 0
    assert exposure.lorenz_curve[1] == pytest.approx(0.1)
    assert exposure.lorenz_curve[10] == pytest.approx(1)
