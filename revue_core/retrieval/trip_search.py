"""Search the index for listings that suit each query's trip, which the towers do not know."""

from collections.abc import Callable

import numpy as np

from revue_core.features.guest_histories import GuestHistories, is_in_segments
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_context import QueryContext
from revue_core.features.seasonality import TABLE_PERIOD_DAYS, to_months, to_year_bins
from revue_core.features.trip_fit import compute_party_fit, compute_season_fit
from revue_core.retrieval.exact_search import AllowedListings, ExcludedPairs, TopK, sort_by_score
from revue_core.retrieval.index_search import NO_EXCLUSIONS, IndexSearcher, select_exclusions

# A listing is in season from this log lift.
MIN_SEASON_FIT = np.float32(np.log(0.4))


def search_for_trips(
    searcher: IndexSearcher,
    dataset: InteractionDataset,
    histories: GuestHistories,
    queries: np.ndarray,
    k: int,
    allowed: AllowedListings,
    excluded: ExcludedPairs | None,
) -> TopK:
    """Run `searcher.search`, with quotas for listings that suit each query's trip.

    With dates, all results are in season. The coming season is only a guess, so it gets half. With
    a party size, half are in season and have a capacity that such a party favours. If too few
    listings are suitable, the least unsuitable ones fill a quota.
    """
    scores, listing_indices = searcher.search(queries, k, allowed, excluded)
    k = listing_indices.shape[1]
    if k == len(allowed.indices):
        return scores, listing_indices
    as_of_days, context = histories.as_of_days, histories.context

    def fill_quotas(compute_deficits: Callable[..., np.ndarray], quotas: np.ndarray) -> None:
        """Search again, among the listings without a deficit, for each query that has too few."""
        deficits = compute_deficits(dataset, as_of_days, context, listing_indices)
        suitable_counts = (deficits == 0).sum(axis=1)
        (positions,) = np.nonzero(suitable_counts < quotas)
        for group in _group_by_trip(histories, positions):
            first, quota = group[:1], quotas[group[0]]
            (deficits,) = compute_deficits(
                dataset, as_of_days[first], context[first], allowed.indices[None]
            )
            suitable_mask = np.zeros_like(allowed.mask)
            suitable_mask[allowed.indices] = (
                deficits <= np.partition(deficits, quota - 1)[quota - 1]
            )
            query_mask = np.zeros(len(queries), bool)
            query_mask[group] = True
            group_excluded = select_exclusions(excluded or NO_EXCLUSIONS, query_mask)
            suitable = searcher.search(
                queries[group], quota, AllowedListings(suitable_mask), group_excluded
            )
            others = scores[group], listing_indices[group]
            scores[group], listing_indices[group] = _merge_results(suitable, others, k)

    fill_quotas(_compute_season_deficits, np.where(np.isnan(context.check_in_days), k // 2, k))
    if (has_party := context.party_sizes > 0).any():
        fill_quotas(compute_trip_deficits, has_party * (k // 2))
    return scores, listing_indices


def compute_trip_deficits(
    dataset: InteractionDataset, as_of_days: np.ndarray, context: QueryContext, indices: np.ndarray
) -> np.ndarray:
    """Return how far each listing is from being in season and of a favoured capacity, or 0."""
    party_deficits = np.maximum(-compute_party_fit(dataset, as_of_days, context, indices), 0)
    return _compute_season_deficits(dataset, as_of_days, context, indices) + party_deficits


def _compute_season_deficits(
    dataset: InteractionDataset, as_of_days: np.ndarray, context: QueryContext, indices: np.ndarray
) -> np.ndarray:
    return np.maximum(MIN_SEASON_FIT - compute_season_fit(dataset, as_of_days, context, indices), 0)


def _group_by_trip(histories: GuestHistories, positions: np.ndarray) -> list[np.ndarray]:
    """Split `positions` into groups of queries whose trips give each listing the same fit."""
    if len(positions) <= 1:
        return list(positions[:, None])
    context = histories.context[positions]
    as_of_days = histories.as_of_days[positions]
    has_dates = ~np.isnan(context.check_in_days)
    months = to_months(np.where(has_dates, context.check_in_days, 0))
    keys = np.column_stack(
        [
            as_of_days // TABLE_PERIOD_DAYS,
            np.where(has_dates, months, -1 - to_year_bins(as_of_days)),
            np.nan_to_num(context.party_sizes),
        ]
    )
    groups: dict[tuple[float, ...], list[int]] = {}
    for position, key in zip(positions.tolist(), keys.tolist(), strict=True):
        groups.setdefault(tuple(key), []).append(position)
    return list(map(np.array, groups.values()))


def _merge_results(preferred: TopK, others: TopK, k: int) -> TopK:
    """Return per query all of `preferred` and the best of `others`, `k` distinct results in all."""
    (preferred_scores, preferred_indices), (other_scores, other_indices) = preferred, others
    rows, slots = np.nonzero(preferred_scores > -np.inf)
    if len(rows) == other_scores.size:
        return preferred
    is_duplicate = is_in_segments(other_indices, rows, preferred_indices[rows, slots])
    scores = np.hstack([preferred_scores, np.where(is_duplicate, -np.inf, other_scores)])
    indices = np.hstack([preferred_indices, other_indices])
    columns = np.argsort(scores == -np.inf, axis=1, kind="stable")[:, :k]
    return sort_by_score(
        np.take_along_axis(scores, columns, axis=1), np.take_along_axis(indices, columns, axis=1), k
    )
