"""The signal `covisits`, version 2: co-visitation counts, normalised by popularity."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.signals.covisit_counts import CovisitSignal
from revue_core.features.signals.protocol import Features, Pairs
from revue_core.features.timeline import Days

# Factors that bring the small ratios into the non-linear range of log1p.
COSINE_SCALE = 100
PROBABILITY_SCALE = 300


@dataclass(frozen=True)
class NormalisedCovisitSignal(CovisitSignal):
    """Adds the item-item cosine similarity and the conditional probability of a co-visit."""

    version: ClassVar[int] = 2
    prior_stays: float = 10
    """The pseudo-count of stays per listing, which shrinks similarities with low support."""

    def features(self, pairs: Pairs) -> Features:
        covisit_counts = self._count_covisits(pairs)
        candidate_totals = pairs.compute_for_candidates(_count_stays) + self.prior_stays
        history_totals = pairs.compute_for_stays(_count_stays) + self.prior_stays
        yield "covisits", pairs.mean(np.log1p(covisit_counts))
        # The candidate's norm is the same for all stays, so it is applied after pooling.
        dot_products = pairs.mean(covisit_counts / np.sqrt(history_totals))
        yield "covisit_cosine", np.log1p(COSINE_SCALE * dot_products / np.sqrt(candidate_totals))
        probabilities = pairs.mean(covisit_counts / history_totals)
        yield "covisit_chance", np.log1p(PROBABILITY_SCALE * probabilities)
        # The mean popularity of the history: whether the guest prefers head or long-tail listings.
        yield "usual_fame", pairs.mean(np.log(history_totals / self.prior_stays))


def _count_stays(
    dataset: InteractionDataset, listing_indices: np.ndarray, as_of_days: Days
) -> np.ndarray:
    return dataset.reviews.before(listing_indices, as_of_days).total()
