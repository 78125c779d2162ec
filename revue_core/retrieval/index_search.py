"""Maximum inner-product search: by HNSW, or by exact search where that is faster."""

import sys

import numpy as np

from revue_core.features.guest_histories import is_in_segments
from revue_core.retrieval.exact_search import (
    MIN_LARGE_BATCH_SIZE,
    AllowedListings,
    ExcludedPairs,
    TopK,
    search_exact,
    select_top_k_unsorted,
    sort_by_score,
)
from revue_core.retrieval.retrieval_artefacts import (
    RECALL_DEPTH,
    ListingIndex,
    is_exact_search_faster,
)

NO_EXCLUSIONS = np.zeros(0, np.int64), np.zeros(0, np.int64)
# The recall of HNSW falls towards the end of its efSearch results. If a query's top k needs more
# than this fraction of them, the query is retried with a larger efSearch.
RELIABLE_RESULT_FRACTION = 0.75
RETRY_EF_FACTOR = 3
# HNSW must search past a query's excluded listings, such as those of earlier exports, while exact
# search of a batch is one matrix product. This is the equivalent efSearch per excluded listing.
EF_PER_BATCH_EXCLUSION = 16
# A filter that allows more than this fraction of listings is faster to apply after the HNSW search
# than during it.
MIN_POST_FILTER_FRACTION = 0.9


def is_faiss_safe() -> bool:
    """Return False on macOS, where the OpenMP runtimes of FAISS and torch crash in one process."""
    return sys.platform != "darwin"


class IndexSearcher:
    """Searches one `ListingIndex`. It is thread-safe.

    Args:
        index: The index to search.
        force_hnsw: Use the graph even where exact search is faster, to measure its recall.
    """

    def __init__(self, index: ListingIndex, force_hnsw: bool = False):
        self.all_listings = AllowedListings(np.ones(len(index.vectors), bool))
        self._vectors = index.vectors
        self._ef_search = index.ef_search
        self._force_hnsw = force_hnsw
        self._is_quantised = index.settings.quantised
        self._has_graph = (force_hnsw or not index.uses_exact_search) and is_faiss_safe()
        if self._has_graph:
            import faiss

            # Read without copying, so that processes which memory-map one file share its pages.
            # FAISS holds a raw pointer, so this attribute must keep the buffer alive.
            self._buffer = np.frombuffer(index.hnsw, np.uint8)
            reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(self._buffer), self._buffer.size)
            self._graph = faiss.read_index(reader)
            self._exact_indices = index.exact_search_indices
            self._exact_vectors = index.vectors[self._exact_indices]
            # Per listing: its column in `_search_outside_graph`'s scores. Listings in the graph
            # map to the last column, which is padding.
            self._exact_columns = np.full(len(index.vectors), -1)
            self._exact_columns[self._exact_indices] = np.arange(len(self._exact_indices))

    def search(
        self,
        queries: np.ndarray,
        k: int,
        allowed: AllowedListings | None = None,
        excluded: ExcludedPairs | None = None,
    ) -> TopK:
        """Return each query's top `k` listings. Even an empty slot has a valid listing index.

        Args:
            queries: One vector per query, from `build_query_vectors`.
            k: The number of results per query. It is capped at the number of allowed listings.
            allowed: A filter for all queries. By default every listing is allowed.
            excluded: Listings to exclude for individual queries.
        """
        allowed = allowed or self.all_listings
        k = min(int(k), len(allowed.indices))
        ef_search = int(self._ef_search * max(k / RECALL_DEPTH, 1))
        excluded = excluded or NO_EXCLUSIONS
        if len(queries) >= MIN_LARGE_BATCH_SIZE and not self._force_hnsw:
            extra_ef = EF_PER_BATCH_EXCLUSION * len(excluded[0]) // len(queries)
            if is_exact_search_faster(len(allowed.indices), len(allowed.mask), extra_ef):
                return search_exact(self._vectors, queries, k, allowed, excluded)
        return self._search_with_retries(queries, k, allowed, excluded, ef_search)

    def _search_with_retries(
        self,
        queries: np.ndarray,
        k: int,
        allowed: AllowedListings,
        excluded: ExcludedPairs,
        ef_search: int,
        outside_graph: TopK | None = None,
    ) -> TopK:
        """Search, and retry with a larger `ef_search`. A retry reuses `outside_graph`."""
        if not self._should_use_hnsw(allowed, ef_search):
            return search_exact(self._vectors, queries, k, allowed, excluded)

        should_post_filter = len(allowed.indices) > MIN_POST_FILTER_FRACTION * len(allowed.mask)
        graph_filter = self.all_listings if should_post_filter else allowed
        graph_scores, graph_indices = self._search_graph(queries, ef_search, graph_filter)
        unreliable_scores = graph_scores[:, int(RELIABLE_RESULT_FRACTION * ef_search)].copy()
        is_excluded = is_in_segments(graph_indices, *excluded)
        graph_scores[(graph_indices < 0) | ~allowed.mask[graph_indices] | is_excluded] = -np.inf

        if outside_graph is None:
            outside_graph = self._search_outside_graph(queries, k, allowed, excluded)
        exact_scores, exact_indices = outside_graph
        if self._is_quantised:
            # Rescore in full precision the results that can reach the top k.
            rows, columns = (graph_scores > exact_scores.min(axis=1, keepdims=True)).nonzero()
            vectors = self._vectors[graph_indices[rows, columns]]
            graph_scores[rows, columns] = np.vecdot(queries[rows], vectors)
        scores = np.concatenate([graph_scores, exact_scores], axis=1)
        indices = np.concatenate([np.maximum(graph_indices, 0), exact_indices], axis=1)
        scores, indices = sort_by_score(scores, indices, k)

        needs_retry = (unreliable_scores >= scores[:, -1]) | (scores[:, -1] == -np.inf)
        if needs_retry.any():
            scores[needs_retry], indices[needs_retry] = self._search_with_retries(
                queries[needs_retry],
                k,
                allowed,
                select_exclusions(excluded, needs_retry),
                RETRY_EF_FACTOR * ef_search,
                (exact_scores[needs_retry], exact_indices[needs_retry]),
            )
        return scores, indices

    def _should_use_hnsw(self, allowed: AllowedListings, ef_search: int) -> bool:
        allowed_count = len(allowed.indices)
        if not self._has_graph:
            return False
        if self._force_hnsw and ef_search < allowed_count:
            return True
        return not is_exact_search_faster(allowed_count, len(allowed.mask), ef_search)

    def _search_graph(self, queries: np.ndarray, ef_search: int, allowed: AllowedListings) -> TopK:
        """Return `ef_search` results per query. An empty slot has the index -1."""
        import faiss

        # FAISS writes to the parameters during a search, so threads must not share them.
        parameters = faiss.SearchParametersHNSW()
        # The search also visits listings that the filter rejects, so scale it by their number.
        parameters.efSearch = int(ef_search * (len(allowed.mask) / len(allowed.indices)))
        if not allowed.allows_all:
            parameters.sel = allowed.faiss_selector
        return self._graph.search(queries, ef_search, params=parameters)

    def _search_outside_graph(
        self, queries: np.ndarray, k: int, allowed: AllowedListings, excluded: ExcludedPairs
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the unsorted top `k` of `exact_search_indices`, padded with empty slots."""
        exact_count = len(self._exact_indices)
        excluded_queries, excluded_listings = excluded
        scores = np.empty((len(queries), max(exact_count + 1, k)), np.float32)
        np.matmul(queries, self._exact_vectors.T, out=scores[:, :exact_count])
        scores[:, exact_count:] = -np.inf
        scores[:, (~allowed.mask.take(self._exact_indices)).nonzero()[0]] = -np.inf
        scores[excluded_queries, self._exact_columns[excluded_listings]] = -np.inf
        top_scores, columns = select_top_k_unsorted(scores, k)
        if not exact_count:
            return top_scores, columns
        return top_scores, self._exact_indices.take(columns, mode="clip")


def select_exclusions(excluded: ExcludedPairs, query_mask: np.ndarray) -> ExcludedPairs:
    """Keep the exclusions of the queries in `query_mask`, and renumber those queries from 0."""
    query_positions, listing_indices = excluded
    keep_mask = query_mask[query_positions]
    new_positions = query_mask.cumsum() - 1
    return new_positions[query_positions[keep_mask]], listing_indices[keep_mask]
