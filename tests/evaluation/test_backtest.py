from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import polars as pl
import pytest

from revue_core.common.errors import RevueError
from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.data.splits import Split
from revue_core.evaluation.backtest import backtest, build_recommender_lists, evaluate, hold_out
from revue_core.evaluation.result import (
    IN_DEMAND,
    RETRIEVAL_ONLY,
    REVUE_METHOD,
    TOO_FEW_TEST_CASES,
    Evaluation,
)
from revue_core.evaluation.scoring import score_lists
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.features.cross_market import build_cross_market_stays
from revue_core.model.fit import fit_model
from revue_core.model.refresh import replace_interactions
from revue_core.training.prior import Prior
from tests.evaluation.frames import make_catalogue, make_lists, make_stays


def test_model_outperforms_popularity_baseline_on_demo_data(evaluation):
    assert list(evaluation.methods)[:2] == [REVUE_METHOD, RETRIEVAL_ONLY]
    assert len(evaluation.methods) == 6
    assert evaluation.methods[IN_DEMAND].behind_revue.low > 0
    assert evaluation.figures["ndcg@10"] > evaluation.figures["in_demand_ndcg@10"]


def test_refit_receives_no_data_from_the_cutoff_onwards(
    demo_model, demo_settings, split, refitted_recommender
):
    last_training_date = split.cutoff - timedelta(days=1)
    events = demo_model.stays.select("guest_id", "listing_id", "date", kind=pl.lit("view"))
    model = replace(
        replace_interactions(demo_model, demo_model.stays, events),
        cross_market_stays=build_cross_market_stays(
            demo_model.features, demo_model.stays, "another market"
        ),
    )
    valid_prior = Prior(
        ranker_weights={"x": 1}, example_count=100, training_end_date=last_training_date
    )
    leaky_prior = Prior(ranker_weights={"x": 9}, example_count=100, training_end_date=split.cutoff)
    fit_arguments = {}

    def record_fit(features, stays, settings, compute, **kwargs):
        fit_arguments.update(kwargs, stays=stays)
        return refitted_recommender.model

    result = backtest(
        model,
        EvaluationSettings(max_trips=5),
        demo_settings.compute,
        priors=[valid_prior, leaky_prior],
        fit=record_fit,
    )
    assert fit_arguments.pop("prior") == valid_prior
    assert fit_arguments.pop("for_serving") is False
    newest_dates = {name: rows["date"].max() for name, rows in fit_arguments.items()}
    table_names = "stays", "events", "cross_market_stays"
    assert newest_dates == dict.fromkeys(table_names, last_training_date)
    assert result.prior.example_count
    assert result.prior.training_end_date == last_training_date


def test_slices_of_each_dimension_partition_the_test_cases(evaluation):
    counts = Counter()
    for result_slice in evaluation.slices:
        counts[result_slice.dimension] += result_slice.test_case_count
    assert list(counts.values()) == [evaluation.trips] * 4


def test_evaluation_round_trips_through_serialization(evaluation, tmp_path):
    save_artefact(evaluation, tmp_path)
    assert load_artefact(Evaluation, tmp_path) == evaluation


def test_evaluation_repr_is_short(evaluation):
    assert f"trips={evaluation.trips}" in repr(evaluation)
    assert len(repr(evaluation)) < 100


def test_candidates_include_unbookable_listings(recommender):
    split = hold_out(recommender.model.stays, EvaluationSettings())
    recommended_listings = recommender.model.features.catalogue.join(
        build_recommender_lists(recommender, split), on="listing_id", how="semi"
    )
    assert not recommended_listings["bookable"].all()


def test_peer_is_scored_on_the_same_test_cases(recommender):
    settings = EvaluationSettings(max_trips=40)
    split = hold_out(recommender.model.stays, settings)
    result = evaluate(recommender, split, settings, {"Oracle": split.trips.with_columns(rank=1)})
    assert result.methods["Oracle"].metrics["MRR"].value == 1
    assert f"40 test cases, sampled from {result.held_out_count}," in result.headline_markdown()


@pytest.mark.parametrize(
    ("corrupt_lists", "expected_message"),
    [
        (lambda lists: lists.with_columns(rank=0), "has rank 0"),
        (lambda lists: lists.with_columns(rank=1.5), "has rank 1.5"),
        (lambda lists: lists.with_columns(rank=pl.int_range(1, pl.len() + 1)), "must be 1, 2, 3"),
        (lambda lists: lists.with_columns(rank=pl.lit("1")), "must contain numbers"),
        (lambda lists: lists.with_columns(rank=None), "rank has null values"),
        (lambda lists: pl.concat([lists, lists]), "must be 1, 2, 3"),
        (lambda lists: pl.concat([lists, lists.with_columns(pl.col("rank") + 1)]), "twice"),
        (lambda lists: lists.with_columns(listing_id=-1), "listing_id are unknown"),
        (lambda lists: lists.with_columns(guest_id=-1), "guest_id are unknown"),
        (lambda lists: lists.cast({"listing_id": pl.Float64}), "floats"),
        (lambda lists: lists.drop("rank"), "no column rank"),
        (lambda lists: lists.clear(), "no row for any guest"),
    ],
)
def test_invalid_peer_lists_are_rejected(recommender, corrupt_lists, expected_message):
    settings = EvaluationSettings(max_trips=5)
    split = hold_out(recommender.model.stays, settings)
    invalid_lists = corrupt_lists(split.trips.with_columns(rank=1))
    with pytest.raises(RevueError, match=f"'External'.*{expected_message}"):
        evaluate(recommender, split, settings, {"External": invalid_lists})


def test_peer_may_use_pandas_and_string_ids_but_not_a_reserved_name(recommender):
    settings = EvaluationSettings(max_trips=5)
    split = hold_out(recommender.model.stays, settings)
    lists = split.trips.select(pl.col("guest_id", "listing_id").cast(pl.String), rank=1.0)
    result = evaluate(recommender, split, settings, {"External": lists.to_pandas()})
    assert result.methods["External"].metrics["MRR"].value == 1
    with pytest.raises(RevueError, match="cannot be named"):
        evaluate(recommender, split, settings, {REVUE_METHOD: lists})


def test_slices_below_the_minimum_size_have_no_estimates():
    training = make_stays((1, 1, 0), (2, 1, 0), (3, 1, 0), (3, 2, 1))
    split = Split(training, make_stays((1, 2, 9), (2, 3, 9), (3, 3, 9)), repeat_guest_count=0)
    lists = {REVUE_METHOD: make_lists({1: [2, 3], 2: [2], 3: [3]})}
    result = score_lists(lists, make_catalogue(3), split, EvaluationSettings(min_trips=2))
    slices = {result_slice.value: result_slice for result_slice in result.slices}
    for value in ("1 stay", "Never reviewed"):
        assert (
            slices[value].test_case_count,
            slices[value].ndcg_by_method[REVUE_METHOD].value,
        ) == (2, 0.5)
    for value in ("2 stays", "Reviewed before"):
        assert (slices[value].test_case_count, slices[value].ndcg_by_method) == (1, {})


@pytest.mark.parametrize("cutoff", [date(1990, 1, 1), date(2990, 1, 1)])
def test_cutoff_outside_the_data_yields_no_metrics(demo_model, demo_settings, cutoff):
    result = backtest(demo_model, EvaluationSettings(cutoff=cutoff), demo_settings.compute)
    assert (result.trips, result.methods, result.figures["ndcg@10"]) == (0, {}, None)
    assert TOO_FEW_TEST_CASES in result.headline_markdown()


def test_leave_last_out_supports_a_single_guest(demo_model, demo_settings):
    first_id, second_id = demo_model.features.catalogue["listing_id"][:2]
    stays = make_stays((1, first_id, 0), (1, second_id, 400))
    stays = stays.with_columns(stars=pl.lit(None, pl.Float32))
    model = fit_model(demo_model.features, stays, demo_settings, demo_settings.compute)
    result = backtest(model, EvaluationSettings(split="leave_last_out"), demo_settings.compute)
    assert (result.trips, result.training_stay_count) == (1, 1)
    assert result.headline_markdown().startswith("Leave-last-out")
    assert TOO_FEW_TEST_CASES in result.headline_markdown()
