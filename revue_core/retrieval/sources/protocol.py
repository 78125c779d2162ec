"""The interface of a candidate source."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset


class Nominations(NamedTuple):
    """The candidates that a source generates, as parallel arrays in any order.

    If a pair of guest and listing occurs more than once, its strengths are summed.
    """

    owners: np.ndarray
    """Segment ids: the position of each candidate's guest in `histories`."""
    rows: np.ndarray
    """Listing indices: the row of each candidate in `city.features.catalogue`."""
    strengths: np.ndarray
    """Scores that rank one guest's candidates. They are never compared across sources."""


NO_NOMINATIONS = Nominations(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))


def concat_nominations(batches: Sequence[Nominations]) -> Nominations:
    if not batches:
        return NO_NOMINATIONS
    return Nominations(*map(np.concatenate, zip(*batches, strict=True)))


class CandidateSource(Protocol):
    """A candidate generator, which adds listings that the towers may miss.

    A source is a frozen dataclass whose fields are its parameters, which a release stores. The
    class can also implement `Signal`, to provide ranker features and explanations.
    """

    version: ClassVar[int]
    """Increment it whenever the same parameters would produce different candidates."""

    @property
    def share(self) -> float:
        """The maximum fraction of a guest's candidates that this source may supply."""

    def nominate(
        self, city: InteractionDataset, histories: GuestHistories, allowed: np.ndarray
    ) -> Nominations:
        """Generate candidates for each guest, using only data from before the guest's as-of day.

        Args:
            city: The interaction dataset.
            histories: One query per guest.
            allowed: A boolean mask over the listings. Applying it is optional: the retriever drops
                disallowed listings, and the listings that the guest has stayed at.
        """
