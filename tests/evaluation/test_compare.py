from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from revue_core.evaluation.compare import PairedResult, compare
from revue_core.evaluation.result import TOO_FEW_TEST_CASES, Estimate
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.model.fit import fit_model
from revue_core.settings import override_settings

IS_RETAINED_GUEST = pl.col("guest_id") % 5 > 0


@pytest.fixture(scope="module")
def comparison(demo_model, demo_settings):
    """A comparison with a model of 80% of the guests, without popularity, location or host."""
    full_settings = override_settings(
        demo_settings, towers={"min_steps": 5}, ranker={"min_steps": 5}, triplets={"max_trips": 200}
    )
    ablated_settings = override_settings(
        full_settings,
        towers={"demand": False, "fourier_frequencies": 0, "host_dim": 0},
        index={"sources": ()},
        pairs={"signals": ()},
    )
    features, stays, compute = demo_model.features, demo_model.stays, demo_settings.compute
    full_model = fit_model(features, stays, full_settings, compute)
    ablated_model = fit_model(features, stays.filter(IS_RETAINED_GUEST), ablated_settings, compute)
    return compare(
        full_model,
        ablated_model,
        full_settings,
        ablated_settings,
        windows=2,
        names=("full", "ablated"),
    )


def test_ablated_model_is_significantly_worse_on_shared_test_cases(comparison, split):
    assert comparison.settings["towers.demand"] == (True, False)
    assert len(comparison.settings) == 5
    assert len(comparison.windows) == 2
    last_window = comparison.windows[split.cutoff]
    assert last_window.test_case_count == len(split.trips.filter(IS_RETAINED_GUEST))
    overall = comparison.overall
    window_sizes = [window.test_case_count for window in comparison.windows.values()]
    assert overall.test_case_count == sum(window_sizes)
    assert overall.difference.value == pytest.approx(overall.mean_b - overall.mean_a)
    assert comparison.is_significant
    assert "full is better than ablated" in comparison.text()
    assert "towers.demand: true -> false" in comparison.text()


def test_interval_that_includes_zero_is_not_significant(comparison):
    overall = PairedResult(500, 0.1, 0.11, Estimate(0.01, -0.001, 0.02))
    inconclusive_comparison = replace(comparison, overall=overall)
    assert not inconclusive_comparison.is_significant
    assert "is noise" in inconclusive_comparison.text()


def test_comparison_repr_is_short(comparison):
    assert "'full', 'ablated'" in repr(comparison)
    assert len(repr(comparison)) < 100


def test_comparison_without_test_cases_has_no_conclusion(demo_model, demo_settings):
    settings = EvaluationSettings(cutoff=date(1990, 1, 1))
    result = compare(demo_model, demo_model, demo_settings, demo_settings, evaluation=settings)
    assert "No setting differs" in result.text()
    assert TOO_FEW_TEST_CASES in result.text()
