"""Check that a signal satisfies the invariants that training and serving rely on."""

from fnmatch import fnmatchcase

import numpy as np

from revue_core.common.errors import RevueError
from revue_core.features.components import create_component
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.leak_trials import (
    CUTOFF_QUANTILES,
    LeakTrial,
    build_nightly_trial,
    build_session_trials,
)
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.settings import PairSettings
from revue_core.features.signals import BUILT_IN_SIGNALS

SAMPLE_CANDIDATE_COUNT = 200
EXPLAINED_CANDIDATE_COUNT = 10
TOLERANCE = 1e-4


def check_signal(name: str, city: InteractionDataset) -> None:
    """Check a signal for data leakage, non-finite values, batch dependence and misspelt names.

    Leakage is detected by comparing the features for a past query with those computed from a
    dataset that ends at its time: the start of a day, or a moment within one if there are events.

    Args:
        name: A built-in signal's name, or `module:Class`.
        city: The dataset to test on, such as `model.city`.

    Raises:
        RevueError: For the first invariant that the signal violates.
    """
    extractor = PairFeatureExtractor(city, PairSettings(signals=(name,)))
    # A signal may yield no feature if the source lacks its columns.
    if name in extractor.signal_names:
        for pattern in create_component(name, BUILT_IN_SIGNALS).start_weights:
            if not any(fnmatchcase(feature, pattern) for feature in extractor.names):
                raise RevueError(f"Signal {name}: {pattern} in start_weights matches no feature.")
    for quantile in CUTOFF_QUANTILES:
        cutoff_day = int(np.quantile(city.stay_days, quantile, method="lower")) + 1
        _check_trial(name, extractor, build_nightly_trial(city, cutoff_day))
    for trial in build_session_trials(city):
        _check_trial(name, extractor, trial)


def _check_trial(name: str, full_extractor: PairFeatureExtractor, trial: LeakTrial) -> None:
    truncated, histories = trial.truncated, trial.truncated_histories
    all_listings = np.tile(np.arange(truncated.listing_count), (len(histories), 1))
    candidates = np.random.default_rng(0).permuted(all_listings, axis=1)[:, :SAMPLE_CANDIDATE_COUNT]
    # A leak within a day affects only the listings of that day's events, so they come first.
    candidates[:, : len(trial.hidden_listing_indices)] = trial.hidden_listing_indices
    affinity = np.zeros(candidates.shape)
    feature_names = full_extractor.names
    extractor = PairFeatureExtractor(
        truncated, PairSettings(signals=(name,)), full_extractor.signal_specs, feature_names
    )
    expected = extractor(histories, candidates, affinity)

    def require_all(is_valid: np.ndarray, violation: str) -> None:
        if invalid_names := np.array(feature_names)[~is_valid.all(axis=(0, 1))].tolist():
            raise RevueError(f"Signal {name} {violation}. Features: {', '.join(invalid_names)}.")

    require_all(np.isfinite(expected), "yields non-finite values, perhaps for guests without stays")

    require_all(
        _is_close(full_extractor(trial.full_histories, candidates, affinity), expected),
        f"leaks data: it reads {trial.hidden_rows}",
    )

    # One guest at a time, with every second candidate.
    per_guest = [
        extractor(histories.take(position), candidates[position, ::2], affinity[position, ::2])
        for position in np.arange(len(histories))[:, None]
    ]
    require_all(
        _is_close(np.vstack(per_guest), expected[:, ::2]), "depends on the other pairs of its batch"
    )

    subset = candidates[:, :EXPLAINED_CANDIDATE_COUNT]
    try:
        extractor.explain(histories, subset, {name: np.ones(subset.shape)})
    except KeyError as error:
        raise RevueError(
            f"Signal {name}: a reason's wording uses {error}, which is not in its values."
        ) from error


def _is_close(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.isclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
