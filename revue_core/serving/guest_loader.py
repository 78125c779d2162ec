"""Build the `GuestBatch` of a query, with its trip and its guests' exclusions."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from revue_core.data.columns import GUEST_ID, LISTING_ID
from revue_core.data.ids import UNKNOWN_INDEX, Ids
from revue_core.features.guest_histories import build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.serving.activity_columns import ColumnMapping
from revue_core.serving.activity_parsing import Activity
from revue_core.serving.exclusions import NO_PAIR_EXCLUSIONS, ExclusionTable, PairExclusions
from revue_core.serving.filters import Filter
from revue_core.serving.guest_batch import GuestBatch, look_up_guests
from revue_core.serving.notices import NoticeCallback


@dataclass(frozen=True, repr=False)
class GuestLoader:
    """Every query and the export load guests through this class, so their exclusions agree."""

    dataset: InteractionDataset
    exclusion_tables: tuple[ExclusionTable, ...] = ()
    is_personalised: bool = True
    """If False, every guest is ranked as a cold-start guest, but keeps their exclusions."""
    event_columns: ColumnMapping | None = None

    def load_guests(
        self,
        guests: Ids,
        where: Filter | None = None,
        activity: Activity | None = None,
        notify: NoticeCallback | None = None,
    ) -> tuple[pl.Series, GuestBatch]:
        """Return the distinct ids of `guests` in their given order, and the matching batch."""
        guest_ids, batch = look_up_guests(
            self.dataset, guests, activity, notify, self.event_columns
        )
        if (exclusions := self.look_up_exclusions(guest_ids)) is not NO_PAIR_EXCLUSIONS:
            batch = replace(batch, exclusions=exclusions)
        return guest_ids, self._prepare_batch(batch, where)

    def load_stays(self, listing_indices: np.ndarray, where: Filter | None) -> GuestBatch:
        """Return one anonymous guest who stayed at `listing_indices`, oldest first."""
        batch = GuestBatch.from_stayed_listings(self.dataset, listing_indices)
        return self._prepare_batch(batch, where)

    def look_up_exclusions(self, guest_ids: pl.Series) -> PairExclusions:
        exclusions = NO_PAIR_EXCLUSIONS
        for table in self.exclusion_tables:
            exclusions = exclusions.merge(table.look_up(guest_ids))
        return exclusions

    def add_exclusions(self, pairs: pl.DataFrame) -> GuestLoader:
        """Return a loader that also excludes the `guest_id` and `listing_id` rows of `pairs`."""
        pairs = pairs.drop_nulls([GUEST_ID, LISTING_ID])
        if pairs.is_empty():
            return self
        table = ExclusionTable(pairs, self.dataset.listing_ids)
        return replace(self, exclusion_tables=(*self.exclusion_tables, table))

    def _prepare_batch(self, batch: GuestBatch, where: Filter | None) -> GuestBatch:
        if not self.is_personalised:
            unknown_indices = np.full(len(batch), UNKNOWN_INDEX)
            histories = build_histories(self.dataset, unknown_indices, batch.histories.as_of_days)
            batch = replace(batch, histories=histories)
        return batch.with_trip(where)
