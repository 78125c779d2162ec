"""Baselines from the `implicit` library, trained on ReVue's stays."""

import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy.sparse as sp
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender
from implicit.recommender_base import RecommenderBase
from implicit.utils import ParameterWarning
from threadpoolctl import threadpool_limits

from revue_core.data.splits import Split
from revue_core.evaluation.baselines import ACTIVITY_WINDOW_DAYS
from revue_core.evaluation.metrics import LIST_LENGTH

MAX_POPULAR_LISTINGS = 1000


@dataclass(frozen=True, repr=False)
class InteractionMatrix:
    """A binary matrix with a row per guest, and a column per listing that has a stay."""

    matrix: sp.csr_matrix
    guest_ids: np.ndarray
    listing_ids: np.ndarray

    @classmethod
    def from_stays(cls, stays: pl.DataFrame) -> InteractionMatrix:
        guest_ids, rows = np.unique(stays["guest_id"].to_numpy(), return_inverse=True)
        listing_ids, columns = np.unique(stays["listing_id"].to_numpy(), return_inverse=True)
        matrix = sp.csr_matrix((np.ones(len(stays), np.float32), (rows, columns)))
        return cls(matrix.sign(), guest_ids, listing_ids)


def fit_als(interactions: InteractionMatrix, **options: int) -> AlternatingLeastSquares:
    """Fit ALS for 15 iterations. It has its own threads, which BLAS threads would slow down."""
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(iterations=15, use_gpu=False, **options)
        als.fit(interactions.matrix, show_progress=False)
    return als


def build_implicit_lists(split: Split, seed: int) -> dict[str, pl.DataFrame]:
    """Return the top 100 lists of ALS and BM25, regularised for guests who mostly have one stay."""
    interactions = InteractionMatrix.from_stays(split.training)
    als = fit_als(interactions, factors=32, regularization=30, alpha=10, random_state=seed)
    bm25 = BM25Recommender(K=200, B=0.25)
    # BM25 converts the matrix to another sparse format, and then warns about that format.
    with warnings.catch_warnings(action="ignore", category=ParameterWarning):
        bm25.fit(interactions.matrix.astype(np.float64), show_progress=False)
    models = {"implicit ALS": als, "implicit BM25": bm25}
    return {name: _build_lists(model, interactions, split) for name, model in models.items()}


def _build_lists(
    model: RecommenderBase, interactions: InteractionMatrix, split: Split
) -> pl.DataFrame:
    """As in the built-in baselines, popular listings pad a list and inactive listings rank last."""
    age_days = (pl.col("date").max() - pl.col("date")).dt.total_days()
    recent_counts = (
        split.training.filter(age_days < ACTIVITY_WINDOW_DAYS).group_by("listing_id").len()
    )
    active_ids = recent_counts.sort("len", "listing_id", descending=True)["listing_id"].to_numpy()
    lists = []
    for guest_id in split.trips["guest_id"]:
        guest_index = np.searchsorted(interactions.guest_ids, guest_id)
        history = interactions.matrix[guest_index].astype(np.float64)
        candidate_count = min(10 * LIST_LENGTH, history.shape[1])
        candidate_indices, _ = model.recommend(guest_index, history, candidate_count)
        candidates = interactions.listing_ids[candidate_indices]
        active_candidates = candidates[np.isin(candidates, active_ids)]
        ranking = pl.Series([*active_candidates, *active_ids[:MAX_POPULAR_LISTINGS], *candidates])
        ranking = ranking.filter(~ranking.is_in(interactions.listing_ids[history.indices].tolist()))
        top_k = ranking.unique(maintain_order=True).head(LIST_LENGTH).to_frame("listing_id")
        top_k = top_k.with_row_index("rank", 1).with_columns(guest_id=pl.lit(guest_id, pl.Int64))
        lists.append(top_k)
    return pl.concat(lists)
