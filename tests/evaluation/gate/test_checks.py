from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from revue_core.evaluation.gate.checks import CHECKS, check_against_live_release, run_gate_checks
from revue_core.evaluation.gate.stay_checks import LiveSnapshot
from revue_core.evaluation.result import IN_DEMAND, REVUE_METHOD, TOO_FEW_TEST_CASES
from revue_core.evaluation.scoring import score_lists
from revue_core.evaluation.settings import EvaluationSettings, GateSettings
from revue_core.releases.loading import locate_release
from revue_core.releases.publishing import publish_release
from tests.evaluation.frames import make_catalogue, make_lists, make_uniform_split
from tests.evaluation.gate.gate_helpers import replace_unchecked


def make_evaluation(model_hits, baseline_hits):
    """Make a backtest in which exactly one of the two methods hits each test case."""
    guest_ids = range(model_hits + baseline_hits)
    lists = {
        REVUE_METHOD: make_lists({guest_id: [2] for guest_id in guest_ids[:model_hits]}),
        IN_DEMAND: make_lists({guest_id: [2] for guest_id in guest_ids[model_hits:]}),
    }
    split = make_uniform_split(guest_ids)
    return score_lists(lists, make_catalogue(2), split, EvaluationSettings())


def run_checks(model, evaluation=None, live=None, synthetic=False):
    evaluation = evaluation or make_evaluation(model_hits=40, baseline_hits=10)
    return run_gate_checks(model, evaluation, live, synthetic, GateSettings())


def get_failed_checks(*args, **kwargs):
    return {result.name: result for result in run_checks(*args, **kwargs) if not result.passed}


def replace_index_fields(model, **fields):
    return replace(model, index=replace(model.index, **fields))


def add_infinite_weight(model, component_name):
    component = getattr(model, component_name)
    weights = component.weights | {"bias": np.array([np.inf])}
    return replace(model, **{component_name: replace_unchecked(component, weights=weights)})


def test_valid_model_passes_all_checks_without_warnings(demo_model, evaluation, live_snapshot):
    for live in (None, live_snapshot):
        results = run_checks(demo_model, evaluation, live)
        assert [result.name for result in results] == list(CHECKS)
        assert all(result.passed and not result.warning for result in results)


def test_only_a_significant_loss_to_the_popularity_baseline_fails(demo_model):
    assert not get_failed_checks(demo_model, make_evaluation(model_hits=23, baseline_hits=27))
    evaluation = make_evaluation(model_hits=10, baseline_hits=40)
    (failure,) = get_failed_checks(demo_model, evaluation).values()
    assert (failure.name, failure.overridable) == ("not_worse_than_demand", True)
    assert "-0.600" in failure.message


def test_too_few_test_cases_pass_with_a_warning(demo_model):
    results = run_checks(demo_model, make_evaluation(model_hits=0, baseline_hits=29))
    (warning,) = [result for result in results if result.warning]
    assert warning.passed
    assert TOO_FEW_TEST_CASES in warning.message


def test_non_finite_numbers_fail_and_are_not_overridable(demo_model):
    vectors = demo_model.index.vectors.copy()
    vectors[3, 0] = np.nan
    invalid_models = {
        "listing vectors": replace_index_fields(demo_model, vectors=vectors),
        "towers": add_infinite_weight(demo_model, "towers"),
        "ranker": add_infinite_weight(demo_model, "ranker"),
    }
    for component_name, model in invalid_models.items():
        (failure,) = get_failed_checks(model).values()
        assert (failure.name, failure.overridable) == ("finite_numbers", False)
        assert component_name in failure.message


@pytest.mark.parametrize("value", [0, 1])
def test_collapsed_vectors_fail_even_if_the_popularity_coordinate_varies(demo_model, value):
    vectors = demo_model.index.vectors.copy()
    vectors[:, :-1] = value
    model = replace_index_fields(demo_model, vectors=vectors)
    assert list(get_failed_checks(model)) == ["distinct_vectors"]


def test_index_recall_is_checked_at_the_configured_ef_search_unless_search_is_exact(demo_model):
    small_model = replace_index_fields(demo_model, recall_by_ef_search={1: 0.5, 2: 1.0, 512: 0.5})
    assert not get_failed_checks(replace_index_fields(small_model, ef_search=512))

    many_vectors = np.tile(demo_model.index.vectors, (200, 1))
    large_model = replace_index_fields(small_model, vectors=many_vectors)
    assert not get_failed_checks(replace_index_fields(large_model, ef_search=2))
    failures = get_failed_checks(replace_index_fields(large_model, ef_search=1))
    assert list(failures) == ["index_recall"]


def test_too_few_test_cases_fail_if_the_live_release_had_many_more(demo_model, live_snapshot):
    evaluation = make_evaluation(model_hits=20, baseline_hits=0)
    assert not get_failed_checks(demo_model, evaluation, replace(live_snapshot, test_case_count=40))
    live = replace(live_snapshot, test_case_count=400)
    (failure,) = get_failed_checks(demo_model, evaluation, live).values()
    assert failure.name == "not_worse_than_demand"
    assert "400" in failure.message


def test_gate_fails_closed_if_all_releases_are_corrupt(demo_model, tmp_path):
    evaluation = make_evaluation(model_hits=9, baseline_hits=0)

    def get_failed_names(**kwargs):
        results = check_against_live_release(
            tmp_path, demo_model, evaluation, False, GateSettings(), **kwargs
        )
        return [result.name for result in results if not result.passed]

    assert get_failed_names() == []
    publish_release(tmp_path, demo_model, GateSettings(), metrics={"trips": 500})
    assert get_failed_names() == ["not_worse_than_demand"]
    (locate_release(tmp_path) / "model_card.md").write_text("This invalidates the checksum.")
    assert get_failed_names() == ["same_city"]
    assert get_failed_names(stays_were_published=True) == []


def test_real_data_replaces_the_demo_unless_a_failure_is_not_overridable(demo_model):
    demo_snapshot = LiveSnapshot(pl.Series([-1]), demo_model.stays, synthetic=True)
    evaluation = make_evaluation(model_hits=0, baseline_hits=50)
    results = run_checks(demo_model, evaluation, demo_snapshot)
    assert all(result.passed for result in results)
    assert [result.name for result in results if result.warning] == ["not_worse_than_demand"]
    assert get_failed_checks(add_infinite_weight(demo_model, "ranker"), live=demo_snapshot)
    assert get_failed_checks(demo_model, live=demo_snapshot, synthetic=True)
