"""Training examples: a guest, an as-of day, and the listing that the guest chose next."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_context import QueryContext
from revue_core.features.requested_trips import build_example_context
from revue_core.features.session_moments import find_session_moments

# In a small market each stay is sampled at several as-of days. More would add only near-duplicates.
MAX_EXAMPLES_PER_STAY = 4


@dataclass(frozen=True, repr=False)
class TrainingExamples:
    """Parallel arrays, in the order of the target stays' dates."""

    guest_indices: np.ndarray
    as_of_days: np.ndarray
    listing_indices: np.ndarray
    context: QueryContext = field(default_factory=QueryContext.create_unknown)
    """What each example's query gives. By default, nothing."""

    def __post_init__(self) -> None:
        if not len(self.context):
            object.__setattr__(self, "context", QueryContext.create_unknown(len(self)))

    def __len__(self) -> int:
        return len(self.guest_indices)

    def __repr__(self) -> str:
        return f"TrainingExamples(count={len(self)})"

    def __getitem__(self, selection: np.ndarray | slice) -> TrainingExamples:
        return TrainingExamples(
            self.guest_indices[selection],
            self.as_of_days[selection],
            self.listing_indices[selection],
            self.context[selection],
        )

    @property
    def distinct_count(self) -> int:
        """The number of distinct guest-listing pairs."""
        pair_keys = (self.guest_indices.astype(np.int64) << 32) | self.listing_indices
        return pl.Series(pair_keys).n_unique()


def build_examples_from_all_stays(dataset: InteractionDataset) -> TrainingExamples:
    """Build one example per dated stay, as of its own date. Placeholder ids are excluded."""
    is_eligible = dataset.stay_is_dated & ~dataset.is_placeholder[dataset.stay_guest_indices]
    order = np.argsort(dataset.stay_days, kind="stable")
    stay_indices = order[is_eligible[order]]
    return TrainingExamples(
        dataset.stay_guest_indices[stay_indices],
        dataset.stay_days[stay_indices],
        dataset.stay_listing_indices[stay_indices],
        build_example_context(dataset, stay_indices, dataset.stay_days[stay_indices]),
    )


def count_days_as_next_visit(
    dataset: InteractionDataset, horizon_days: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count the as-of days for which each stay is the guest's next first visit.

    Returns:
        Two arrays with an element per stay, both 0 for a repeat visit. The first has the days
        since the guest's previous first visit, at most `horizon_days`. The second has `1 / n`,
        where `n` is the number of the guest's first visits on the stay's date.
    """
    visit_indices = np.flatnonzero(dataset.stay_is_first_visit)
    guest_indices = dataset.stay_guest_indices[visit_indices]
    days = dataset.stay_days[visit_indices]
    # A group is the first visits of one guest on one day.
    is_new_guest = np.diff(guest_indices, prepend=-1) != 0
    is_new_group = is_new_guest | (np.diff(days, prepend=-1) != 0)
    group_ids = is_new_group.cumsum() - 1
    gap_days = np.where(is_new_guest, horizon_days, np.diff(days, prepend=0))[is_new_group]
    day_counts, tie_weights = np.zeros((2, len(dataset.stay_days)))
    day_counts[visit_indices] = gap_days.clip(max=horizon_days)[group_ids]
    tie_weights[visit_indices] = 1 / np.bincount(group_ids)[group_ids]
    return day_counts, tie_weights


def sample_training_examples(
    dataset: InteractionDataset, max_count: int, max_lead_days: int, rng: np.random.Generator
) -> TrainingExamples:
    """Sample recent nightly examples, and in-session ones if `dataset` has events.

    Args:
        dataset: The market's interactions.
        max_count: The maximum number of examples of each kind.
        max_lead_days: The maximum number of days from an as-of day to its target stay.
        rng: The source of randomness.
    """
    stay_indices, as_of_days = _sample_nightly_queries(dataset, max_count, max_lead_days, rng)
    moments = np.full(len(stay_indices), np.nan)
    if len(dataset.event_records) and dataset.constants.has_sessions:
        session_queries = find_session_moments(dataset, max_lead_days)
        stay_indices = np.append(stay_indices, session_queries.stay_indices[-max_count:])
        order = np.argsort(dataset.stay_days[stay_indices], kind="stable")
        stay_indices = stay_indices[order]
        as_of_days = np.append(as_of_days, session_queries.as_of_days[-max_count:])[order]
        moments = np.append(moments, session_queries.moments[-max_count:])[order]
    return TrainingExamples(
        dataset.stay_guest_indices[stay_indices],
        as_of_days,
        dataset.stay_listing_indices[stay_indices],
        replace(build_example_context(dataset, stay_indices, as_of_days), moments=moments),
    )


def _sample_nightly_queries(
    dataset: InteractionDataset, max_count: int, max_lead_days: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the target stays and the as-of days of queries that are distributed like an export's.

    A query is a warm guest on some day, and its target is their next first visit. Days are sampled
    uniformly, so a stay that follows another within a day is seldom a target, and a burst of stays
    at adjacent listings is not mistaken for a preference.
    """
    horizon_days = max_lead_days + 1
    day_counts, tie_weights = count_days_as_next_visit(dataset, horizon_days)
    targets = np.flatnonzero(dataset.stay_is_warm_first_visit)
    targets = targets[np.argsort(dataset.stay_days[targets], kind="stable")]
    first_days = dataset.first_interaction_day[dataset.stay_guest_indices[targets]]
    warm_day_counts = dataset.stay_days[targets] - first_days
    day_counts = np.minimum(day_counts[targets], warm_day_counts)
    tie_weights = tie_weights[targets]

    # Stratified sampling from the cumulative weights of the targets: one draw from each of `count`
    # equal strata, which cover the most recent `sampled_weight`.
    cumulative_weights = (day_counts * tie_weights).cumsum()
    total_weight = cumulative_weights[-1] if len(targets) else 0.0
    sampled_weight = min(total_weight, max_count * horizon_days)
    count = min(max_count, MAX_EXAMPLES_PER_STAY * len(targets), round(total_weight))
    strata_from_end = np.arange(count, 0, -1) - rng.random(count)
    draws = total_weight - sampled_weight * strata_from_end / max(count, 1)
    positions = cumulative_weights.searchsorted(draws).clip(max=len(targets) - 1)

    # A draw's offset within its target's weight determines the lead time.
    lead_days = (cumulative_weights[positions] - draws) / tie_weights[positions]
    lead_days = lead_days.clip(0, day_counts[positions] - 1).astype(np.int32)
    stay_indices = targets[positions]
    return stay_indices, dataset.stay_days[stay_indices] - lead_days
