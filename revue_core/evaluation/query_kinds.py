"""Backtest nightly and in-session queries on a source with events, beside the recency baseline.

A test case is a guest's first new listing in the test period, also for a guest without an earlier
stay. In-session queries get the guest's rows since the cut-off as `activity`, as a site sends them.
"""

from copy import copy
from datetime import date

import numpy as np
import polars as pl

from revue_core.data.columns import DATE, GUEST_ID, KIND, LISTING_ID, TIMESTAMP
from revue_core.data.splits import GUEST_LISTING_KEY
from revue_core.evaluation.metrics import (
    PRIMARY_K,
    bootstrap_estimate,
    compute_ndcg,
    compute_target_ranks,
)
from revue_core.evaluation.recency_baseline import build_recency_lists
from revue_core.evaluation.result import DISCOVERY, IN_SESSION, NIGHTLY, QueryKindScores
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_activity import STAY_KIND
from revue_core.features.session_moments import find_session_moments
from revue_core.serving.filters import Filter
from revue_core.serving.notices import ignore_notice
from revue_core.serving.recommender import Recommender

# Columns in seconds from 1970-01-01: a row's time, and the time of a test case's query.
TIME = "time"
MOMENT = "moment"
# Bookability was measured on the snapshot's date, after the test cases, so it would leak.
WHOLE_CATALOGUE = Filter(include_unbookable=True)


def select_test_cases(
    dataset: InteractionDataset, cutoff: date | None, settings: EvaluationSettings
) -> dict[str, pl.DataFrame]:
    """Return the `guest_id`, `listing_id` and `MOMENT` of the test cases, by kind of query.

    A kind with fewer than `settings.min_trips` is omitted, as is each without events or a `cutoff`.
    """
    if cutoff is None or not len(dataset.event_records):
        return {}
    cutoff_day = np.datetime64(cutoff, "D").astype(int)
    if cutoff_day <= dataset.stay_days.min():
        return {}
    targets = np.flatnonzero(
        dataset.stay_is_first_visit
        & dataset.stay_is_dated
        & dataset.is_listed[dataset.stay_listing_indices]
        & ~dataset.is_placeholder[dataset.stay_guest_indices]
        & (dataset.stay_days >= cutoff_day)
        & (dataset.stay_days < cutoff_day + settings.horizon_days)
    )
    _, first_positions = np.unique(dataset.stay_guest_indices[targets], return_index=True)
    rng = np.random.default_rng(settings.seed)
    targets = np.sort(rng.permutation(targets[first_positions])[: settings.max_trips])

    is_known = dataset.first_interaction_day[dataset.stay_guest_indices[targets]] < cutoff_day
    sessions = find_session_moments(dataset, settings.horizon_days)
    is_test_case = np.isin(sessions.stay_indices, targets) & (sessions.as_of_days >= cutoff_day)
    queries = {NIGHTLY: (targets[is_known], np.full(is_known.sum(), -np.inf))}
    for kind, is_discovery in ((IN_SESSION, False), (DISCOVERY, True)):
        mask = is_test_case & (sessions.is_discovery == is_discovery)
        queries[kind] = sessions.stay_indices[mask], sessions.moments[mask]
    return {
        kind: dataset.stays[stay_indices].select(
            pl.col(GUEST_ID).cast(pl.String), LISTING_ID, pl.Series(MOMENT, moments)
        )
        for kind, (stay_indices, moments) in queries.items()
        if len(stay_indices) >= settings.min_trips
    }


def score_query_kinds(
    recommender: Recommender,
    dataset: InteractionDataset,
    cutoff: date,
    test_cases_by_kind: dict[str, pl.DataFrame],
    seed: int,
) -> list[QueryKindScores]:
    """Compute NDCG@10 of `recommender` and of the recency baseline for each kind of query.

    Args:
        recommender: Must have been trained only on the rows before `cutoff`.
        dataset: All stays and events, including those of the test period.
        cutoff: The first day of the test period.
        test_cases_by_kind: The result of `select_test_cases`.
        seed: The seed of the bootstrap.
    """
    rows = _merge_interactions(dataset)
    is_before_cutoff = pl.col(DATE) < cutoff
    training_rows = rows.filter(is_before_cutoff)
    scores = []
    for kind, test_cases in test_cases_by_kind.items():
        histories = rows.join(test_cases.drop(LISTING_ID), on=GUEST_ID, maintain_order="left")
        histories = histories.filter(is_before_cutoff | (pl.col(TIME) <= pl.col(MOMENT)))
        excluded = histories if kind == DISCOVERY else histories.filter(pl.col(KIND) == STAY_KIND)
        excluded = excluded.select(GUEST_LISTING_KEY).unique()
        activity = histories.filter(~is_before_cutoff).drop(TIME, MOMENT)
        ndcg, baseline_ndcg = (
            compute_ndcg(compute_target_ranks(lists, test_cases), PRIMARY_K)
            for lists in (
                _recommend_lists(recommender, test_cases[GUEST_ID], activity, excluded),
                build_recency_lists(dataset.features.catalogue, training_rows, histories, excluded),
            )
        )
        estimates = (
            bootstrap_estimate(x, seed) for x in (ndcg, baseline_ndcg, ndcg - baseline_ndcg)
        )
        scores.append(QueryKindScores(kind, len(test_cases), *estimates))
    return scores


def _merge_interactions(dataset: InteractionDataset) -> pl.DataFrame:
    """Return the events and dated stays as rows of activity, with their `TIME`, oldest first."""
    events, stays = dataset.event_records, dataset.stay_records
    frames = [
        events.frame.with_columns(pl.Series(TIME, events.timestamps)),
        stays.frame.with_columns(
            pl.Series(TIME, stays.timestamps), pl.lit(STAY_KIND).alias(KIND)
        ).filter(dataset.stay_is_dated),
    ]
    columns = pl.selectors.by_name(LISTING_ID, DATE, TIMESTAMP, TIME, require_all=False)
    frames = [frame.select(pl.col(GUEST_ID, KIND).cast(pl.String), columns) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed").sort(TIME, maintain_order=True)


def _recommend_lists(
    recommender: Recommender, guest_ids: pl.Series, activity: pl.DataFrame, excluded: pl.DataFrame
) -> pl.DataFrame:
    recommender = copy(recommender)
    recommender.guest_loader = recommender.guest_loader.add_exclusions(excluded)
    # A history would drop older events anyway, and parsing them is slow.
    later_row_count = pl.int_range(pl.len()).reverse().over(GUEST_ID, KIND)
    max_events = recommender.model.features.constants.max_history_events
    activity = activity.filter((later_row_count < max_events) | (pl.col(KIND) == STAY_KIND))
    lists = recommender.recommend(
        guest_ids, PRIMARY_K, WHOLE_CATALOGUE, activity=activity, notify=ignore_notice
    )
    return lists.cast({GUEST_ID: pl.String})
