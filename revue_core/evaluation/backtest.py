"""Refit a model without the held-out stays, and measure how well it predicts them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from typing import Protocol

import polars as pl

from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.data.columns import GUEST_ID
from revue_core.data.splits import Split, get_listed_ids, split_at_cutoff, split_leave_last_out
from revue_core.evaluation.baselines import build_baseline_lists
from revue_core.evaluation.metrics import LIST_LENGTH
from revue_core.evaluation.peer_validation import validate_peer_lists
from revue_core.evaluation.query_kinds import WHOLE_CATALOGUE, score_query_kinds, select_test_cases
from revue_core.evaluation.result import RETRIEVAL_ONLY, REVUE_METHOD, Evaluation
from revue_core.evaluation.rule_effects import measure_rule_effects
from revue_core.evaluation.scoring import score_lists
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.features.listing_features import ListingFeatures
from revue_core.model.fit import fit_model
from revue_core.model.model import Model
from revue_core.model.settings import ModelSettings
from revue_core.ranking.prior_pooling import extract_prior, pool_priors
from revue_core.serving.recommender import Recommender
from revue_core.training.prior import Prior
from revue_core.training.settings import ComputeSettings


class FitFunction(Protocol):
    """The part of `fit_model`'s signature that a backtest uses."""

    def __call__(
        self,
        features: ListingFeatures,
        stays: pl.DataFrame,
        settings: ModelSettings,
        compute: ComputeSettings,
        /,
        *,
        events: pl.DataFrame,
        cross_market_stays: pl.DataFrame,
        prior: Prior,
        for_serving: bool,
    ) -> Model: ...


def backtest(
    model: Model,
    settings: EvaluationSettings,
    compute: ComputeSettings,
    *,
    priors: Iterable[Prior] = (),
    fit: FitFunction = fit_model,
) -> Evaluation:
    """Evaluate the settings of `model` offline: split its stays, refit, and score the refit.

    The weights of `model` are not scored, because they were trained on the held-out stays too.

    Args:
        model: The source of the features, stays, events, model settings and business rules.
        settings: The split and the sample of test cases.
        compute: The device and threads of the refit.
        priors: Other markets' priors. Only those whose training data ends before the cut-off
            are used.
        fit: The training function: `fit_model`, or a partial of it with a cache.

    Returns:
        The metrics of ReVue and of the baselines; no methods if the split has no test case.
        With events, also those of nightly and in-session queries, as `query_kinds`.
    """
    split = hold_out(model.stays, settings, model.features.catalogue)
    evaluation = score_lists({}, model.features.catalogue, split, settings)
    test_cases_by_kind = {}
    if len(model.events):
        test_cases_by_kind = select_test_cases(model.city, split.cutoff, settings)
    if split.trips.is_empty() and not test_cases_by_kind:
        return evaluation
    log.info(
        "Backtest: fitting on %d stays, for %d test cases", len(split.training), len(split.trips)
    )
    refitted_model = refit(model, split, compute, priors=priors, fit=fit)
    recommender = Recommender(refitted_model)
    if len(split.trips):
        rule_effects = measure_rule_effects(refitted_model, model.rules, split, settings.seed)
        evaluation = replace(evaluate(recommender, split, settings), rule_effects=rule_effects)
    if split.cutoff and test_cases_by_kind:
        query_kinds = score_query_kinds(
            recommender, model.city, split.cutoff, test_cases_by_kind, settings.seed
        )
        evaluation = replace(evaluation, query_kinds=query_kinds)
    return replace(evaluation, prior=extract_prior(refitted_model.towers, refitted_model.ranker))


def hold_out(
    stays: pl.DataFrame, settings: EvaluationSettings, catalogue: pl.DataFrame | None = None
) -> Split:
    """Make the train/test split that `settings` specifies.

    Args:
        stays: The interactions to split, such as `model.stays`.
        settings: The kind of split, its test period, and the size and seed of the sample.
        catalogue: If given, only stays at its listed listings can be test cases.

    Returns:
        The training stays as `training`, and one test case per guest as `trips`.
    """
    candidate_ids = None if catalogue is None else get_listed_ids(catalogue)
    if settings.split == "cutoff":
        split = split_at_cutoff(stays, settings.horizon_days, settings.cutoff, candidate_ids)
    else:
        split = split_leave_last_out(stays, candidate_ids)
    return split.sample_test_cases(settings.max_trips, settings.seed)


def refit(
    model: Model,
    split: Split,
    compute: ComputeSettings,
    *,
    priors: Iterable[Prior] = (),
    fit: FitFunction = fit_model,
) -> Model:
    """Train a new model with the features and settings of `model`, on the training period only.

    Args:
        model: The source of the features, events, cross-market stays and model settings.
        split: Its `training` replaces the stays of `model`, and its cut-off limits the events and
            the cross-market stays.
        compute: The device and threads to train with.
        priors: Other markets' priors. Only those whose training data ends before the cut-off
            are used.
        fit: The training function: `fit_model`, or a partial of it with a cache.
    """
    cutoff = split.cutoff or date.min
    leak_free_priors = (
        prior for prior in priors if prior.training_end_date and prior.training_end_date < cutoff
    )
    return fit(
        model.features,
        split.training,
        model.settings,
        compute,
        events=split.filter_to_training_period(model.events),
        cross_market_stays=split.filter_to_training_period(model.cross_market_stays),
        prior=pool_priors(leak_free_priors),
        for_serving=False,
    )


def evaluate(
    recommender: Recommender,
    split: Split,
    settings: EvaluationSettings,
    peers: Mapping[str, pl.DataFrame] | None = None,
) -> Evaluation:
    """Score a recommender and the baselines on the test cases of `split`.

    Args:
        recommender: Must have been trained on `split.training` only, as by `refit`.
        split: The result of `hold_out`.
        settings: The minimum number of test cases, and the seed of the bootstrap.
        peers: External methods to score too, by name. Each is a frame with the columns
            `guest_id`, `rank` (from 1) and `listing_id`.

    Raises:
        RevueError: If `split` has no test case, or a peer has an invalid frame or the name of a
            built-in method.
    """
    if split.trips.is_empty():
        raise RevueError("split.trips is empty, so there is no test case to score.")
    catalogue = recommender.model.features.catalogue
    peer_lists = {
        name: validate_peer_lists(name, frame, catalogue, split)
        for name, frame in (peers or {}).items()
    }
    built_in_lists = {
        REVUE_METHOD: build_recommender_lists(recommender, split),
        RETRIEVAL_ONLY: build_recommender_lists(recommender, split, rerank=False),
        **build_baseline_lists(catalogue, split),
    }
    if reserved_names := built_in_lists.keys() & peer_lists.keys():
        raise RevueError(
            f"An entry of peers cannot be named {min(reserved_names)!r}, which is the name of a "
            "built-in method."
        )
    return score_lists(built_in_lists | peer_lists, catalogue, split, settings)


def build_recommender_lists(
    recommender: Recommender, split: Split, rerank: bool = True, k: int = LIST_LENGTH
) -> pl.DataFrame:
    """Recommend the top `k` of the whole catalogue to each guest of `split.trips`."""
    return recommender.recommend(split.trips[GUEST_ID], k, WHOLE_CATALOGUE, rerank=rerank)
