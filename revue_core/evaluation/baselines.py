"""Four non-learned baselines that a trained model must outperform.

They share no code with the model's features, so a bug there cannot weaken the baselines too.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from revue_core.data.columns import DATE, GUEST_ID, HOST_ID, LATITUDE, LISTING_ID, LONGITUDE
from revue_core.data.splits import (
    CHRONOLOGICAL_SORT_KEY,
    Split,
    drop_placeholder_guests,
    drop_undated_stays,
    get_listed_ids,
    select_guest_stays,
)
from revue_core.evaluation.metrics import LIST_LENGTH
from revue_core.evaluation.result import CO_VISITS, IN_DEMAND, MOST_REVIEWED, NEAR_AND_SAME_HOST

LISTING_INDEX = "listing_index"
POPULARITY_DECAY_DAYS = 120
# A listing with no stay within this window is inactive.
ACTIVITY_WINDOW_DAYS = 365
KM_PER_DEGREE = 111.2

# The proximity baseline scores a listing as
#   ln(popularity + POPULARITY_OFFSET) - DISTANCE_WEIGHT * ln(km + DISTANCE_OFFSET_KM),
# plus SAME_HOST_BONUS if the guest has stayed with its host.
POPULARITY_OFFSET = 0.05
DISTANCE_WEIGHT = 0.7
DISTANCE_OFFSET_KM = 0.3
SAME_HOST_BONUS = 1.5
# The k-th best score among this many of the most popular listings is a lower bound on the k-th
# best overall. It prunes most of the catalogue before the top-k selection.
PRUNING_SAMPLE_SIZE = 4096

# Maps a guest's listing indices (oldest first) and k to at least k listing indices (best first).
type RankFunction = Callable[[np.ndarray, int], np.ndarray]


def build_baseline_lists(catalogue: pl.DataFrame, split: Split) -> dict[str, pl.DataFrame]:
    """Return each baseline's top 100 unvisited listings for each guest of `split.trips`."""
    listing_ids = catalogue[LISTING_ID]
    listing_index = pl.col(LISTING_ID).replace_strict(
        listing_ids, pl.int_range(len(listing_ids), eager=True)
    )
    stays = split.training.with_columns(listing_index.alias(LISTING_INDEX))
    test_guest_stays = select_guest_stays(split.trips, stays).sort(CHRONOLOGICAL_SORT_KEY)
    histories_by_guest = test_guest_stays.group_by(GUEST_ID).agg(LISTING_INDEX).sort(GUEST_ID)
    histories = [np.array(history) for history in histories_by_guest[LISTING_INDEX].to_list()]
    baselines = _Baselines(catalogue, drop_undated_stays(stays))
    rank_functions = {
        NEAR_AND_SAME_HOST: baselines.rank_by_proximity_and_host,
        CO_VISITS: baselines.rank_by_covisitation,
        IN_DEMAND: baselines.rank_by_popularity,
        MOST_REVIEWED: baselines.rank_by_stay_count,
    }
    return {
        name: _build_lists(rank_listings, histories_by_guest[GUEST_ID], histories, listing_ids)
        for name, rank_listings in rank_functions.items()
    }


def _build_lists(
    rank_listings: RankFunction,
    guest_ids: pl.Series,
    histories: list[np.ndarray],
    listing_ids: pl.Series,
) -> pl.DataFrame:
    lists = []
    is_unvisited = np.ones(len(listing_ids), bool)
    for history in histories:
        ranked_indices = rank_listings(history, LIST_LENGTH + len(history))
        is_unvisited[history] = False
        lists.append(ranked_indices[is_unvisited[ranked_indices]][:LIST_LENGTH])
        is_unvisited[history] = True
    lengths = [len(listing_indices) for listing_indices in lists]
    return pl.DataFrame(
        {
            GUEST_ID: guest_ids.gather(np.arange(len(lists)).repeat(lengths)),
            "rank": np.concatenate([np.arange(1, length + 1) for length in lengths]),
            LISTING_ID: listing_ids.gather(np.concatenate(lists)),
        }
    )


class _MultiMap:
    """A vectorised one-to-many map, in CSR layout, from integer keys below `key_count`."""

    def __init__(self, keys: ArrayLike, values: ArrayLike, key_count: int) -> None:
        self._values = np.asarray(values)[np.argsort(np.asarray(keys), kind="stable")]
        self._lengths = np.bincount(np.asarray(keys), minlength=key_count)
        self._end_offsets = self._lengths.cumsum()

    def get_values(self, keys: np.ndarray) -> np.ndarray:
        """Return the concatenated values of `keys`."""
        lengths = self._lengths[keys]
        shifts = self._end_offsets[keys] - lengths.cumsum()
        return self._values[shifts.repeat(lengths) + np.arange(lengths.sum())]


class _Baselines:
    """Each `rank_by_*` method is a `RankFunction`. A listing index is a row of the catalogue."""

    def __init__(self, catalogue: pl.DataFrame, stays: pl.DataFrame) -> None:
        listing_count = len(catalogue)
        stay_listing_indices = stays[LISTING_INDEX].to_numpy()
        is_listed = catalogue[LISTING_ID].is_in(get_listed_ids(catalogue).implode())
        listed_indices = np.flatnonzero(is_listed)

        age = pl.col(DATE).max() - pl.col(DATE)
        age_days = stays.select(age.dt.total_days())[DATE].to_numpy()
        decay_weights = np.exp(-age_days / POPULARITY_DECAY_DAYS)
        self.popularity = np.bincount(stay_listing_indices, decay_weights, listing_count)
        is_recent = age_days < ACTIVITY_WINDOW_DAYS
        self.is_active = np.bincount(stay_listing_indices, is_recent, listing_count) > 0
        order = np.argsort(-self.popularity[listed_indices], kind="stable")
        self.by_popularity = listed_indices[order]
        stay_counts = np.bincount(stay_listing_indices, minlength=listing_count)
        self.by_stay_count = self._sort_by_score(listed_indices, stay_counts[listed_indices])

        visits = drop_placeholder_guests(stays).select(GUEST_ID, LISTING_INDEX).unique()
        # A guest with one listing contributes no co-visit.
        visits = visits.filter(pl.col(GUEST_ID).is_duplicated())
        visits = visits.with_columns(pl.col(GUEST_ID).rank("dense").cast(pl.Int64))
        self.guests_by_listing = _MultiMap(visits[LISTING_INDEX], visits[GUEST_ID], listing_count)
        visits = visits.filter(pl.col(LISTING_INDEX).is_in(pl.Series(listed_indices).implode()))
        self.listings_by_guest = _MultiMap(visits[GUEST_ID], visits[LISTING_INDEX], len(stays) + 1)

        self.coordinates_km = _project_coordinates(catalogue)
        self.host_codes = _encode_hosts(catalogue)
        # The candidates of the proximity baseline are indexed by position in `by_popularity`.
        self.positions_by_host = _MultiMap(
            self.host_codes[self.by_popularity], range(len(listed_indices)), 2 * listing_count + 1
        )
        self.candidate_coordinates_km = self.coordinates_km.take(self.by_popularity, axis=1)
        smoothed_popularity = self.popularity[self.by_popularity] + POPULARITY_OFFSET
        self.base_scores = (smoothed_popularity ** (1 / DISTANCE_WEIGHT)).astype(np.float32)

    def rank_by_stay_count(self, history: np.ndarray, k: int) -> np.ndarray:
        return self.by_stay_count[:k]

    def rank_by_popularity(self, history: np.ndarray, k: int) -> np.ndarray:
        """Rank by the stay count with exponential time decay."""
        return self.by_popularity[:k]

    def rank_by_covisitation(self, history: np.ndarray, k: int) -> np.ndarray:
        """Rank by how often the guests of the listings in `history` stayed at each listing."""
        co_guests = self.guests_by_listing.get_values(np.unique(history))
        covisited_indices = self.listings_by_guest.get_values(co_guests)
        # Popular listings pad the result to at least k. Their added count is subtracted below.
        padding_indices = self.by_popularity[:k]
        listing_indices, counts = np.unique(
            np.append(covisited_indices, padding_indices), return_counts=True
        )
        counts[listing_indices.searchsorted(padding_indices)] -= 1
        return self._sort_by_score(listing_indices, counts)

    def rank_by_proximity_and_host(self, history: np.ndarray, k: int) -> np.ndarray:
        """Rank by exp(score / DISTANCE_WEIGHT), which is monotonic and needs no logarithm."""
        scores = self.base_scores.copy()
        geolocated_history = history[np.isfinite(self.coordinates_km[0, history])]
        if len(geolocated_history):
            last_stay_km = self.coordinates_km[:, geolocated_history[-1:]]
            north_squared, east_squared = np.square(self.candidate_coordinates_km - last_stay_km)
            scores /= np.sqrt(north_squared + east_squared) + np.float32(DISTANCE_OFFSET_KM)
        same_host_positions = self.positions_by_host.get_values(self.host_codes[history])
        scores[same_host_positions] *= np.exp(SAME_HOST_BONUS / DISTANCE_WEIGHT)

        k = min(k, len(scores))
        threshold = np.partition(scores[: max(PRUNING_SAMPLE_SIZE, k)], -k)[-k]
        positions = np.flatnonzero(scores >= threshold)
        positions = positions[np.argpartition(-scores[positions], k - 1)[:k]]
        return self._sort_by_score(self.by_popularity[positions], scores[positions])

    def _sort_by_score(self, listing_indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Sort active listings first, then by descending score, with popularity to break ties."""
        is_inactive = ~self.is_active[listing_indices]
        popularity = self.popularity[listing_indices]
        return listing_indices[np.lexsort((listing_indices, -popularity, -scores, is_inactive))]


def _project_coordinates(catalogue: pl.DataFrame) -> np.ndarray:
    """Return the equirectangular projection in km, with shape (north and east, listings)."""
    latitude, longitude = catalogue[LATITUDE].to_numpy(), catalogue[LONGITUDE].to_numpy()
    km_per_degree_east = KM_PER_DEGREE * np.cos(np.radians(np.nanmedian(latitude)))
    return np.array([latitude * KM_PER_DEGREE, longitude * km_per_degree_east], np.float32)


def _encode_hosts(catalogue: pl.DataFrame) -> np.ndarray:
    """Return integer host codes up to 2 * len(catalogue). Each null host gets a unique code."""
    codes = catalogue[HOST_ID].rank("dense").cast(pl.Int64).to_numpy()
    unique_codes = len(catalogue) + 1 + np.arange(len(catalogue))
    return np.where(np.isnan(codes), unique_codes, codes).astype(np.int64)
