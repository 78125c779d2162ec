"""The methods of `Recommender` that return data without ranking it."""

from numbers import Integral

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data import columns as c
from revue_core.data.ids import UNKNOWN_INDEX, Id, Ids
from revue_core.model.model import Model
from revue_core.serving.catalogue import Catalogue
from revue_core.serving.exclusions import select_excluded_pairs
from revue_core.serving.guest_batch import GuestBatch, parse_guest_ids
from revue_core.serving.guest_loader import GuestLoader
from revue_core.serving.model_scorer import GUESTS_PER_BATCH, ModelScorer
from revue_core.serving.ranked_lists import split_into_batches
from revue_core.serving.settings import MAX_HORIZON_DAYS
from revue_core.serving.stay_history import get_cross_market_stays, get_local_stays


class ModelLookups:
    """Read access to one model's listings, guests and embeddings."""

    def __init__(self, model: Model):
        self.model = model
        self._dataset = model.city
        self.scorer = ModelScorer(model)
        self.catalogue = Catalogue(model)
        self.guest_loader = GuestLoader(
            self._dataset, event_columns=model.event_columns
        ).add_exclusions(select_excluded_pairs(model))

    def return_chances(
        self, guests: Ids | None = None, horizon_days: int | None = None
    ) -> pl.DataFrame:
        """Predict each guest's probability of another stay (their return propensity).

        Args:
            guests: One or more guest ids, or None for all guests. Unknown ids are omitted.
            horizon_days: The horizon, from 1 to 3650. Defaults to the propensity model's, 180.

        Returns:
            The columns `guest_id` and `return_chance`.
        """
        is_valid = isinstance(horizon_days, Integral) and 1 <= int(horizon_days) <= MAX_HORIZON_DAYS
        if horizon_days is not None and not is_valid:
            raise QueryError(
                f"horizon_days must be from 1 to {MAX_HORIZON_DAYS}, not {horizon_days!r}."
            )
        guest_indices = self._get_known_guest_indices(guests)
        probabilities = self.scorer.predict_return_probabilities(guest_indices, horizon_days)
        guest_ids = self._dataset.guest_ids.get_ids(guest_indices)
        return pl.DataFrame({c.GUEST_ID: guest_ids, "return_chance": probabilities})

    def describe(self, results: pl.DataFrame) -> pl.DataFrame:
        """Add each listing's details to a frame.

        Args:
            results: Any frame with a `listing_id` column.

        Returns:
            `results` with `name`, `neighbourhood`, `room_type`, `accommodates`, `price`, `rating`,
            `latitude`, `longitude` and `listing_url`, which are null for an unknown listing.
        """
        listing_indices = self.catalogue.ids.get_indices(results[c.LISTING_ID])
        return results.with_columns(self.catalogue.get_details(listing_indices))

    def listings(self, listings: Ids) -> pl.DataFrame:
        """Look up the details of listings.

        Args:
            listings: One or more listing ids. Unknown ids are omitted.

        Returns:
            `listing_id` and the columns of `describe`.
        """
        listing_indices = self.catalogue.ids.get_indices(listings)
        known_indices = listing_indices[listing_indices != UNKNOWN_INDEX]
        return self.describe(self.catalogue.ids.get_ids(known_indices).to_frame())

    def amenities(self) -> pl.DataFrame:
        """Return each amenity's `name` and its number of `listings`, most frequent first."""
        return self.catalogue.matcher.get_column(c.AMENITIES).value_counts.clone()

    def history(self, guest: Id, other_markets: bool = False) -> pl.DataFrame:
        """Look up a guest's stays.

        Args:
            guest: A guest id. An unknown guest has no stays.
            other_markets: Whether to include stays in other markets. Those have a `market` and
                no `listing_id`.

        Returns:
            One row per stay, latest first, with the columns of `describe`. `upcoming` marks a
            stay that lies ahead, and `disliked` one that the guest rated poorly.
        """
        dataset = self._dataset
        (guest_index,) = dataset.guest_ids.get_indices(parse_guest_ids(dataset, [guest]))
        stays = self.describe(get_local_stays(dataset, guest_index))
        if not other_markets:
            return stays
        frames = [stays, get_cross_market_stays(dataset, guest_index)]
        stays = pl.concat(frames, how="diagonal_relaxed")
        return stays.sort(c.DATE, descending=True, maintain_order=True)

    def guests(self, min_stays: int = 1) -> pl.Series:
        """Return the sorted ids of this market's guests.

        Args:
            min_stays: The minimum number of stays. 0 includes guests who have only events.
        """
        dataset = self._dataset
        keep_mask = (np.diff(dataset.guest_offsets) >= min_stays) & ~dataset.is_placeholder
        local_guest_count = len(dataset.guest_ids.local)
        return dataset.guest_ids.get_ids(np.flatnonzero(keep_mask[:local_guest_count]))

    def listing_vectors(self) -> pl.DataFrame:
        """Return `listing_id` and the retrieval embedding, `vector`, of each listed listing.

        Its dot product with a guest's vector is their retrieval score.
        """
        columns = {c.LISTING_ID: self.catalogue.ids.ids, "vector": self.model.index.vectors}
        return pl.DataFrame(columns).filter(self._dataset.is_listed)

    def guest_vectors(self, guests: Ids | None = None) -> pl.DataFrame:
        """Compute guests' retrieval embeddings.

        Args:
            guests: One or more guest ids, or None for all guests. Unknown ids are omitted.

        Returns:
            The columns `guest_id` and `vector`.
        """
        guest_indices = self._get_known_guest_indices(guests)
        vectors = np.empty((len(guest_indices), self.model.index.vectors.shape[1]), np.float32)
        for batch in split_into_batches(len(guest_indices), GUESTS_PER_BATCH):
            histories = GuestBatch.from_indices(self._dataset, guest_indices[batch]).histories
            vectors[batch] = self.scorer.retriever.encode_queries(histories)
        guest_ids = self._dataset.guest_ids.get_ids(guest_indices)
        return pl.DataFrame({c.GUEST_ID: guest_ids, "vector": vectors})

    def _get_known_guest_indices(self, guests: Ids | None) -> np.ndarray:
        dataset = self._dataset
        guest_ids = self.guests(min_stays=0) if guests is None else parse_guest_ids(dataset, guests)
        indices = dataset.guest_ids.get_indices(guest_ids.unique(maintain_order=True))
        return indices[(indices != UNKNOWN_INDEX) & ~dataset.is_placeholder[indices]]
