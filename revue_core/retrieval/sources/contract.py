"""Check that a candidate source satisfies the invariants that training and serving rely on."""

import numpy as np

from revue_core.common.errors import RevueError
from revue_core.features.components import create_component, describe_component, restore_component
from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.leak_trials import (
    CUTOFF_QUANTILES,
    LeakTrial,
    build_nightly_trial,
    build_session_trials,
)
from revue_core.retrieval.popularity_score import GRID_STEP_DAYS, round_to_monthly_grid
from revue_core.retrieval.sources import BUILT_IN_SOURCES, CandidateSource


def check_source(name: str, city: InteractionDataset) -> None:
    """Check a candidate source for data leakage, dependence on the batch and invalid output.

    Args:
        name: The name of a built-in source, or `module:Class`.
        city: The interaction dataset to test on, such as `recommender.model.city`.

    Raises:
        RevueError: With the first invariant that the source violates.
    """
    source = create_component(name, BUILT_IN_SOURCES)
    if not 0 < source.share <= 1:
        raise RevueError(f"Source {name} has share={source.share}, which is not in (0, 1].")
    # Use days on the monthly grid, on which a source's tables are as fresh as in serving.
    quantile_days = np.quantile(city.stay_days, CUTOFF_QUANTILES, method="lower")
    cutoff_days, _ = round_to_monthly_grid(city, quantile_days)
    for cutoff_day in cutoff_days.tolist():
        truncation_day = max(cutoff_day, city.stay_days.min() + 1)
        _check_trial(name, source, city, build_nightly_trial(city, truncation_day, cutoff_day))
    for trial in build_session_trials(city, GRID_STEP_DAYS):
        _check_trial(name, source, city, trial)


def _check_trial(
    name: str, source: CandidateSource, dataset: InteractionDataset, trial: LeakTrial
) -> None:
    """Compare training on the full `dataset` with serving from the truncated one of `trial`."""
    past_data, histories = trial.truncated, trial.truncated_histories
    restored = restore_component(describe_component(name, source), BUILT_IN_SOURCES)
    serving_strengths = _compute_strength_matrix(name, restored, past_data, histories)

    unbatched_strengths = [
        _compute_strength_matrix(name, restored, past_data, histories.take(np.array([position])))
        for position in range(len(histories))
    ]
    if not np.allclose(np.vstack(unbatched_strengths), serving_strengths, atol=1e-4):
        raise RevueError(
            f"Source {name} returns strengths that depend on the other guests in the batch."
        )

    training_strengths = _compute_strength_matrix(name, source, dataset, trial.full_histories)
    if not np.allclose(training_strengths, serving_strengths, atol=0.02, rtol=0.02):
        raise RevueError(f"Source {name} leaks data: it reads {trial.hidden_rows}.")


def _compute_strength_matrix(
    name: str, source: CandidateSource, dataset: InteractionDataset, histories: GuestHistories
) -> np.ndarray:
    """Validate the source's output, and return it as a matrix of shape (guests, listings)."""
    listing_count = dataset.listing_count
    allowed_mask = np.ones(listing_count, bool)
    segment_ids, listing_indices, strengths = source.nominate(dataset, histories, allowed_mask)
    if not ((listing_indices >= 0) & (listing_indices < listing_count)).all():
        raise RevueError(f"Source {name} returns rows outside the range 0 to {listing_count - 1}.")
    if not np.isfinite(strengths).all():
        raise RevueError(f"Source {name} returns strengths that are not finite.")
    matrix = np.zeros((len(histories), listing_count))
    np.add.at(matrix, (segment_ids, listing_indices), strengths)
    return matrix
