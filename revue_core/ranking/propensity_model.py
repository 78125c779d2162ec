"""Two logit models: whether a guest returns, and whether they then repeat a past listing."""

from dataclasses import dataclass, field

import numpy as np

from revue_core.features.guest_histories import count_stays_before
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.requested_trips import build_example_context
from revue_core.ranking.propensity_features import (
    DEFAULT_HORIZON_DAYS,
    FeatureColumns,
    PropensityFeatures,
    get_past_stays,
)

# The means of the Gaussian priors on the weights, by feature. Other features have a mean of 0.
RETURN_PRIOR_MEANS = {
    "constant": -3.5,
    "time_away": -0.5,
    "stays": 1.0,
    "recent_events": 1.0,
    "season": 0.5,
}
REPEAT_PRIOR_MEANS = {
    "constant": -0.5,
    "times": 1.0,
    "listings_known": -1.0,
    "time_away": -0.3,
    "rejected": -3.0,
    "trip_fit": 1.0,
}
PRIOR_PRECISION = 3.0
# The return model's as-of days, in horizons before the dataset's. They are recent, because a
# market's return rate drifts.
RETURN_CUTOFF_HORIZONS = (1, 1.5, 2, 2.5)
MIN_OBSERVED_DAYS = 30
REPEAT_SAMPLES_PER_STAY = 4
# Caps the examples of one fit, and their past stays, to bound its time.
MAX_SAMPLE_SIZE = 400_000
MAX_NEWTON_ITERATIONS = 30
MAX_NEWTON_STEP = 1.0
NEWTON_TOLERANCE = 1e-4
MAX_LOGIT = 30

FeatureWeights = dict[str, float]


@dataclass(frozen=True)
class PropensityModel:
    """The weights of the return and repeat models. They are empty until the models are fitted."""

    horizon_days: int = DEFAULT_HORIZON_DAYS
    """The period that `predict_return_probabilities` predicts for."""
    return_weights: FeatureWeights = field(default_factory=dict)
    """Weights of the log odds that a guest stays again within `observed_days`."""
    observed_days: int = DEFAULT_HORIZON_DAYS
    """Equal to `horizon_days`, or shorter if the data spans less than two horizons."""
    repeat_weights: FeatureWeights = field(default_factory=dict)
    """Weights of the log odds that a guest's next stay is at a given past listing, rather than at
    any new listing."""

    def predict_return_probabilities(self, features: FeatureColumns) -> np.ndarray:
        """Predict for `horizon_days`, assuming a constant hazard rate beyond `observed_days`."""
        log_survival = -np.logaddexp(0, compute_log_odds(self.return_weights, features))
        return -np.expm1(log_survival * self.horizon_days / self.observed_days)


def fit_propensity_model(
    dataset: InteractionDataset, horizon_days: int = DEFAULT_HORIZON_DAYS
) -> PropensityModel:
    """Fit the return model and the repeat model.

    Args:
        dataset: The training data.
        horizon_days: The period within which a further stay counts as a return.
    """
    features = PropensityFeatures(dataset)
    rng = np.random.default_rng(0)
    span_days = dataset.as_of_day - int(dataset.stay_days.min())
    observed_days = min(horizon_days, max(span_days // 2, MIN_OBSERVED_DAYS))
    return PropensityModel(
        horizon_days=horizon_days,
        return_weights=_fit_return_weights(dataset, features, observed_days, rng),
        observed_days=observed_days,
        repeat_weights=_fit_repeat_weights(dataset, features, horizon_days, rng),
    )


def compute_log_odds(weights: FeatureWeights, features: FeatureColumns) -> np.ndarray:
    return np.sum([weight * features[name] for name, weight in weights.items()], axis=0)


def _fit_return_weights(
    dataset: InteractionDataset,
    features: PropensityFeatures,
    horizon_days: int,
    rng: np.random.Generator,
) -> FeatureWeights:
    """Fit to a sample of guests at each cutoff, labelled by a stay within the next horizon."""
    cutoff_offsets = (horizon_days * np.array(RETURN_CUTOFF_HORIZONS)).astype(np.int64)
    cutoff_days = dataset.as_of_day - cutoff_offsets
    sampled_guests = rng.permutation(len(dataset.guest_ids))[: MAX_SAMPLE_SIZE // len(cutoff_days)]
    guest_indices = sampled_guests.repeat(len(cutoff_days))
    as_of_days = np.tile(cutoff_days, len(sampled_guests))
    keep_mask = _mask_usable_examples(dataset, guest_indices, as_of_days)
    guest_indices = guest_indices[keep_mask]
    as_of_days = as_of_days[keep_mask]

    offsets = dataset.guest_offsets[guest_indices]
    horizon_starts = offsets + count_stays_before(dataset, guest_indices, as_of_days)
    horizon_ends = offsets + count_stays_before(dataset, guest_indices, as_of_days + horizon_days)
    # Count only dated stays: an undated booking may have been made outside the horizon.
    cumulative_dated_counts = np.append(0, dataset.stay_is_dated.cumsum())
    has_returned = cumulative_dated_counts[horizon_ends] > cumulative_dated_counts[horizon_starts]
    return _fit_conditional_logit(
        features.compute_return_features(guest_indices, as_of_days, horizon_days),
        np.arange(len(guest_indices)),
        has_returned,
        RETURN_PRIOR_MEANS,
    )


def _fit_repeat_weights(
    dataset: InteractionDataset,
    features: PropensityFeatures,
    horizon_days: int,
    rng: np.random.Generator,
) -> FeatureWeights:
    """Fit to examples like serving's queries: any as-of day, labelled by the guest's next stay."""
    subsequent_stays = np.flatnonzero(np.diff(dataset.stay_guest_indices) == 0) + 1
    stays = rng.permutation(subsequent_stays.repeat(REPEAT_SAMPLES_PER_STAY))[:MAX_SAMPLE_SIZE]
    as_of_days = dataset.stay_days[stays] - rng.integers(horizon_days, size=len(stays))
    is_next_stay = as_of_days > dataset.stay_days[stays - 1]
    stays = stays[is_next_stay]
    as_of_days = as_of_days[is_next_stay]
    keep_mask = _mask_usable_examples(dataset, dataset.stay_guest_indices[stays], as_of_days)
    stays = stays[keep_mask]
    as_of_days = as_of_days[keep_mask]

    past_stays = get_past_stays(dataset, dataset.stay_guest_indices[stays], as_of_days)
    latest_stays, _ = past_stays.distinct_listings
    segment_ids = past_stays.segment_ids[latest_stays]
    next_listings = dataset.stay_listing_indices[stays]
    labels = past_stays.listing_indices[latest_stays] == next_listings[segment_ids]
    context = build_example_context(dataset, stays, as_of_days)
    return _fit_conditional_logit(
        features.compute_repeat_features(past_stays, context),
        segment_ids,
        labels,
        REPEAT_PRIOR_MEANS,
    )


def _mask_usable_examples(
    dataset: InteractionDataset, guest_indices: np.ndarray, as_of_days: np.ndarray
) -> np.ndarray:
    """Mark the examples whose guest has a history, up to `MAX_SAMPLE_SIZE` past stays in total."""
    has_history = dataset.first_interaction_day[guest_indices] < as_of_days
    cumulative_stays = count_stays_before(dataset, guest_indices, as_of_days).cumsum()
    return has_history & (cumulative_stays <= MAX_SAMPLE_SIZE)


def _fit_conditional_logit(
    features: FeatureColumns,
    segment_ids: np.ndarray,
    labels: np.ndarray,
    prior_means: FeatureWeights,
) -> FeatureWeights:
    """Find the MAP weights of a conditional logit model by Newton's method.

    Args:
        features: One value per alternative.
        segment_ids: Per alternative: its choice set, in ascending order. Each choice set also has
            an outside option with a logit of 0.
        labels: Per alternative: whether it was chosen.
        prior_means: The means of the weights' Gaussian prior.
    """
    inputs = np.column_stack(list(features.values())).astype(np.float64)
    prior = np.array([prior_means.get(name, 0.0) for name in features])
    weights = prior.copy()
    if not len(inputs):
        return dict(zip(features, weights.tolist(), strict=True))
    segment_starts = np.flatnonzero(np.diff(segment_ids, prepend=-1))
    is_binary = len(segment_starts) == len(inputs)
    for _ in range(MAX_NEWTON_ITERATIONS):
        odds = np.exp((inputs @ weights).clip(max=MAX_LOGIT))
        probabilities = odds / (1 + np.bincount(segment_ids, odds)[segment_ids])
        weighted = inputs * probabilities[:, None]
        means = weighted if is_binary else np.add.reduceat(weighted, segment_starts)
        gradient = (labels - probabilities) @ inputs - PRIOR_PRECISION * (weights - prior)
        hessian = weighted.T @ inputs - means.T @ means + PRIOR_PRECISION * np.eye(len(prior))
        step = np.linalg.solve(hessian, gradient)
        step_size = np.abs(step).max()
        weights += step / max(1, step_size / MAX_NEWTON_STEP)
        if step_size < NEWTON_TOLERANCE:
            break
    return dict(zip(features, weights.tolist(), strict=True))
