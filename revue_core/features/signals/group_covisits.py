"""The signal `group_covisits`: co-visitation between hosts, and between cells of the map."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.signals.covisit_counts import build_covisit_timeline
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.timeline import Days, Timeline


class _GroupCovisits(NamedTuple):
    group_ids: np.ndarray
    """Per listing."""
    by_pair: Timeline
    """Keyed by `group_id * listing_count + other_group_id`."""
    by_group: Timeline
    total_by_day: np.ndarray
    """The number of all co-visits before each day."""


@dataclass(frozen=True)
class GroupCovisitSignal:
    """Counts co-visits per pair of hosts or cells, since most pairs of listings have none."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    window_stays: int = 20
    """The maximum gap between two co-visits in a guest's sequence."""
    cell_km: float = 0.7
    """The side of a square cell."""
    prior_covisits: float = 2
    """The pseudo-count that shrinks a lift with low support towards 1."""

    def features(self, pairs: Pairs) -> Features:
        days = pairs.repeat_per_stay(pairs.days)
        for grouping in ("host", "cell"):
            group_ids, by_pair, _, _ = pairs.city.derived(self._count_covisits, grouping)
            keys = group_ids[pairs.stays] * pairs.city.listing_count + group_ids[pairs.candidates]
            counts = by_pair.count_before(keys, days)
            stay_margins = pairs.compute_for_stays(self._compute_margins, grouping)
            candidate_margins = pairs.compute_for_candidates(self._compute_margins, grouping)
            expected_counts = stay_margins * pairs.repeat_per_stay(candidate_margins)
            lifts = (counts + self.prior_covisits) / (expected_counts + self.prior_covisits)
            yield f"{grouping}_covisit_lift", pairs.mean(np.log(lifts))
            yield f"{grouping}_covisits", pairs.mean(np.log1p(counts))

    def reasons(self, pairs: Pairs) -> Reasons:
        return ()

    def _compute_margins(
        self,
        dataset: InteractionDataset,
        listing_indices: np.ndarray,
        as_of_days: Days,
        grouping: str,
    ) -> np.ndarray:
        """Return values whose product is two groups' expected co-visit count, if independent."""
        group_ids, _, by_group, total_by_day = dataset.derived(self._count_covisits, grouping)
        counts = by_group.before(group_ids[listing_indices], as_of_days).total()
        return counts / np.sqrt(1 + total_by_day.take(as_of_days, mode="clip"), dtype=np.float32)

    def _count_covisits(self, dataset: InteractionDataset, grouping: str) -> _GroupCovisits:
        if grouping == "host":
            group_ids = dataset.host_indices.astype(np.int64)
        else:
            group_ids = dataset.derived(assign_cells, self.cell_km)
        covisits = dataset.derived(build_covisit_timeline, self.window_stays)
        groups, other_groups = group_ids[np.stack(np.divmod(covisits.keys, dataset.listing_count))]
        return _GroupCovisits(
            group_ids,
            by_pair=Timeline(groups * dataset.listing_count + other_groups, covisits.days),
            by_group=Timeline(groups, covisits.days),
            total_by_day=np.bincount(covisits.days + 1, minlength=1).cumsum(),
        )


def assign_cells(dataset: InteractionDataset, cell_km: float) -> np.ndarray:
    """Return each listing's cell index. The listings without coordinates share one."""
    positions = dataset.position_km / cell_km
    corners = np.floor(positions.real) + 1j * np.floor(positions.imag)
    return np.unique(np.where(dataset.has_coordinates, corners, np.inf), return_inverse=True)[1]
