"""Retrieve candidates from the index and the other sources, for both training and serving.

To merge candidates for a whole batch at once, a (query, listing) pair is encoded as the integer
key `query_position * listing_count + listing_index`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from revue_core.features.components import restore_component
from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import concat_ranges
from revue_core.retrieval.exact_search import AllowedListings, ExcludedPairs, TopK, sort_by_score
from revue_core.retrieval.guest_tower import GuestEncoder
from revue_core.retrieval.index_search import IndexSearcher
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers, build_query_vectors
from revue_core.retrieval.sources import BUILT_IN_SOURCES, Nominations
from revue_core.retrieval.trip_search import search_for_trips


@dataclass(frozen=True)
class RetrievedCandidates:
    """Arrays of shape (guests, candidates)."""

    listing_indices: np.ndarray
    scores: np.ndarray
    """Affinity plus popularity, or minus infinity for an empty slot."""
    affinities: np.ndarray
    """The dot product of the two towers' vectors, or 0 for an empty slot."""

    def __repr__(self) -> str:
        return f"RetrievedCandidates(shape={self.listing_indices.shape})"


class Retriever:
    """Retrieves candidates with the listing vectors and popularity scores in `index`."""

    def __init__(self, dataset: InteractionDataset, towers: Towers, index: ListingIndex):
        self._dataset = dataset
        self._index = index
        self._searcher = IndexSearcher(index)
        self._sources = [restore_component(spec, BUILT_IN_SOURCES) for spec in index.sources]
        self._encode_guests = GuestEncoder(towers, index.affinity_vectors)
        listed_count = int(dataset.is_listed.sum())
        self.candidate_count = index.settings.get_first_page_candidate_count(listed_count)
        """The number of candidates for the ranker."""
        self.has_trip_quota = index.settings.trip_quota
        self.deep_candidate_count = index.settings.get_candidate_count(listed_count)
        """The number of candidates for the ranks after the first page."""

    def encode_queries(self, histories: GuestHistories) -> np.ndarray:
        """Return a vector per guest, whose dot product with `index.vectors` gives the scores."""
        return build_query_vectors(self._encode_guests(histories))

    def retrieve(
        self,
        histories: GuestHistories,
        k: int,
        allowed: AllowedListings | None = None,
        excluded: ExcludedPairs | None = None,
    ) -> RetrievedCandidates:
        """Retrieve each guest's candidates, in descending order of the towers' score.

        Args:
            histories: One query per guest.
            k: The number of candidates per guest. It is capped at the number of allowed listings.
            allowed: A filter for all queries. By default every listing is allowed.
            excluded: Listings to exclude for individual queries.
        """
        queries = self.encode_queries(histories)
        allowed = allowed or self._searcher.all_listings
        search = self._searcher.search
        if self.has_trip_quota:
            search = partial(search_for_trips, self._searcher, self._dataset, histories)
        scores, listing_indices = search(queries, k, allowed, excluded)
        k = listing_indices.shape[1]
        if k < len(allowed.indices):
            source_outputs = [
                source.nominate(self._dataset, histories, allowed.mask) for source in self._sources
            ]
            if _may_have_new_candidates(source_outputs, listing_indices, excluded):
                keys = self._select_source_keys(source_outputs, k, allowed, excluded)
                scores, listing_indices = self._merge_keys(queries, scores, listing_indices, keys)
        return self._build_candidates(listing_indices, scores)

    def score_listings(
        self, histories: GuestHistories, listing_indices: np.ndarray
    ) -> RetrievedCandidates:
        """Score a given row of listings per guest as `retrieve` would, keeping their order."""
        queries = self.encode_queries(histories)
        scores = (self._index.vectors[listing_indices] @ queries[:, :, None])[:, :, 0]
        return self._build_candidates(listing_indices, scores)

    def _select_source_keys(
        self,
        source_outputs: list[Nominations],
        k: int,
        allowed: AllowedListings,
        excluded: ExcludedPairs | None,
    ) -> np.ndarray:
        """Return the sorted keys of the `share * k` best eligible pairs per source and query."""
        listing_count = self._dataset.listing_count
        excluded_keys = np.zeros(0, np.int64)
        if excluded:
            excluded_queries, excluded_listings = excluded
            excluded_keys = np.sort(excluded_queries * listing_count + excluded_listings)
        keys_by_source = []
        for source, output in zip(self._sources, source_outputs, strict=True):
            query_positions, listing_indices, strengths = output
            if not len(listing_indices):
                continue
            keys = np.int64(listing_count) * query_positions + listing_indices
            is_eligible = allowed.mask[listing_indices]
            if len(excluded_keys):
                nearest_keys = excluded_keys.take(excluded_keys.searchsorted(keys), mode="clip")
                is_eligible &= nearest_keys != keys
            keys = keys[is_eligible]

            unique_keys = _sort_unique(keys)
            segment_ids = unique_keys // listing_count
            counts_per_query = np.bincount(segment_ids)
            quota = source.share * k
            if counts_per_query.max(initial=0) > quota:
                # Sum the strengths of repeated pairs, and rank the pairs within each query.
                totals = np.bincount(unique_keys.searchsorted(keys), strengths[is_eligible])
                order = np.lexsort((-totals, segment_ids))
                ranks = concat_ranges(counts_per_query)
                unique_keys = np.sort(unique_keys[order[ranks < quota]])
            keys_by_source.append(unique_keys)
        if len(keys_by_source) == 1:
            return keys_by_source[0]
        return _sort_unique(np.concatenate(keys_by_source))

    def _merge_keys(
        self,
        queries: np.ndarray,
        scores: np.ndarray,
        listing_indices: np.ndarray,
        source_keys: np.ndarray,
    ) -> TopK:
        """Insert the sources' candidates that are missing from a list, and sort it again.

        They replace the list's lowest-scored candidates that no source generated.
        `scores` and `listing_indices` are overwritten.
        """
        if not len(source_keys):
            return scores, listing_indices
        listing_count = self._dataset.listing_count
        query_count, k = listing_indices.shape

        # Match the retrieved pairs against `source_keys`.
        retrieved_keys = np.arange(query_count)[:, None] * listing_count + listing_indices
        matches = np.minimum(source_keys.searchsorted(retrieved_keys), len(source_keys) - 1)
        is_from_source = source_keys[matches] == retrieved_keys
        is_new = np.ones(len(source_keys), bool)
        is_new[matches[is_from_source]] = False
        query_positions, new_listings = np.divmod(source_keys[is_new], listing_count)

        # Number each query's new listings, and drop those that exceed its replaceable slots.
        ordinals = concat_ranges(np.bincount(query_positions))
        replaceable_counts = k - is_from_source.sum(axis=1)
        has_slot = ordinals < replaceable_counts[query_positions]
        query_positions = query_positions[has_slot]
        new_listings = new_listings[has_slot]
        ordinals = ordinals[has_slot]

        # A query's n-th new listing takes its n-th replaceable slot from the end.
        slots_from_end = np.argsort(is_from_source[:, ::-1], axis=1, kind="stable")
        slots = k - 1 - slots_from_end[query_positions, ordinals]
        listing_indices[query_positions, slots] = new_listings
        new_vectors = self._index.vectors[new_listings]
        scores[query_positions, slots] = np.vecdot(queries[query_positions], new_vectors)
        return sort_by_score(scores, listing_indices, k)

    def _build_candidates(
        self, listing_indices: np.ndarray, scores: np.ndarray
    ) -> RetrievedCandidates:
        popularity_scores = self._index.popularity_scores.take(listing_indices)
        affinities = np.where(scores > -np.inf, scores - popularity_scores, 0)
        return RetrievedCandidates(listing_indices, scores, affinities)


def _sort_unique(keys: np.ndarray) -> np.ndarray:
    """Sort and deduplicate `keys`. The hash table of `np.unique` takes twenty times as long."""
    keys = np.sort(keys)
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def _may_have_new_candidates(
    source_outputs: list[Nominations], retrieved_indices: np.ndarray, excluded: ExcludedPairs | None
) -> bool:
    """Check cheaply whether merging could change the result.

    For a single query, the towers have usually retrieved every source candidate already.
    """
    if len(retrieved_indices) != 1:
        return any(len(output.rows) for output in source_outputs)
    source_indices = {index for output in source_outputs for index in output.rows.tolist()}
    if not source_indices:
        return False
    excluded_indices = excluded[1] if excluded else ()
    return bool(source_indices.difference(retrieved_indices[0].tolist(), excluded_indices))
