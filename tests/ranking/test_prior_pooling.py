from dataclasses import replace
from datetime import date

import pytest

from revue_core.ranking.model_summary import describe_active_components
from revue_core.ranking.prior_pooling import extract_prior, pool_priors
from revue_core.settings import override_settings
from revue_core.training.prior import Prior
from tests.model_helpers import fit_test_model

DEFAULT_NEAR_WEIGHT = 0.4
PRIOR_NEAR_WEIGHT = -1.0


def test_weights_start_at_the_prior_and_move_further_with_more_examples(demo_model, demo_settings):
    demo_prior = extract_prior(demo_model.towers, demo_model.ranker)
    assert demo_prior.training_end_date == demo_model.stays["date"].max()
    prior = replace(
        demo_prior,
        ranker_weights=demo_prior.ranker_weights | {"near": PRIOR_NEAR_WEIGHT},
        training_end_date=date(2040, 1, 1),
        whole_ranker=None,
    )
    overrides = {"min_examples_for_layers": 999}
    settings = override_settings(demo_settings, towers=overrides, ranker=overrides)

    def fit_from_prior(stays):
        return fit_test_model(demo_model.features, stays, settings, prior=prior)

    # With one stay per guest, there is no training example.
    model = fit_from_prior(demo_model.stays.unique("guest_id", maintain_order=True))
    initial_weight = model.ranker.weights["start"][model.ranker.feature_names.index("near")]
    prior_fraction = prior.example_count / (prior.example_count + 500)
    expected = DEFAULT_NEAR_WEIGHT + (PRIOR_NEAR_WEIGHT - DEFAULT_NEAR_WEIGHT) * prior_fraction
    assert initial_weight == pytest.approx(expected)
    assert model.towers.linear_weights["host"] == prior.tower_weights["host"]
    assert extract_prior(model.towers, model.ranker) == Prior()
    summary = describe_active_components(model.towers, model.ranker)
    assert "what other markets learned" in summary[0]

    small_model = fit_from_prior(demo_model.stays.head(100))
    large_model = fit_from_prior(demo_model.stays.head(1500))
    assert "too few" in describe_active_components(small_model.towers, small_model.ranker)[1]
    assert initial_weight - 0.2 < small_model.ranker.linear_weights["near"]
    assert small_model.ranker.linear_weights["near"] < large_model.ranker.linear_weights["near"]
    small_prior = extract_prior(small_model.towers, small_model.ranker)
    assert small_prior.training_end_date == prior.training_end_date


def test_pooling_weights_priors_by_example_count():
    small_prior = Prior({"a": 0.0}, {"x": 0.0, "y": 5.0}, 500, date(2024, 1, 1))
    large_prior = Prior({"a": 1.0}, {"x": 2.0}, 8000, date(2023, 1, 1))
    assert pool_priors([small_prior, Prior(), large_prior]) == Prior(
        tower_weights={"a": 0.8},
        ranker_weights={"x": 1.6, "y": 5.0},
        example_count=8500,
        training_end_date=date(2024, 1, 1),
    )
    assert pool_priors([]) == Prior()
