"""Exact inner-product search, and top-k selection."""

from functools import cached_property

import numpy as np

ExcludedPairs = tuple[np.ndarray, np.ndarray]
"""Parallel arrays of ascending query positions and the listing indices to exclude for them."""
TopK = tuple[np.ndarray, np.ndarray]
"""Scores and indices of shape (queries, k), best first. An empty slot scores minus infinity."""
# Keeps the score matrix of one batch in the CPU's cache.
MAX_SCORES_PER_BATCH = 4_000_000
LISTINGS_PER_TILE = 4096
COLUMNS_PER_BLOCK = 16
# The query count from which the batch optimisations outweigh their fixed costs.
MIN_LARGE_BATCH_SIZE = 32


class AllowedListings:
    """The listings that a search may return, given as a boolean mask over all listings."""

    def __init__(self, mask: np.ndarray):
        self.mask = mask
        self.indices = np.flatnonzero(mask)
        self.allows_all = len(self.indices) == len(mask)

    @cached_property
    def faiss_selector(self) -> object:
        import faiss

        return faiss.IDSelectorBitmap(np.packbits(self.mask, bitorder="little"))


def search_exact(
    vectors: np.ndarray,
    queries: np.ndarray,
    k: int,
    allowed: AllowedListings,
    excluded: ExcludedPairs,
) -> TopK:
    """Return each query's `k` allowed listings of highest inner product.

    A large batch is scored one tile of listings at a time. The higher listing index breaks ties, so
    the result does not depend on the tiling.

    Args:
        vectors: The listings' vectors, whose last coordinate is popularity.
        queries: One vector per query.
        k: At most the number of allowed listings.
        allowed: A filter for all queries.
        excluded: Listings to exclude for individual queries.
    """
    top_scores = np.empty((len(queries), k), np.float32)
    top_indices = np.empty(top_scores.shape, np.int64)
    if not k:
        return top_scores, top_indices
    is_large_batch = len(queries) >= MIN_LARGE_BATCH_SIZE
    tile_size = max(LISTINGS_PER_TILE, k)
    tiles = [allowed.indices]
    if is_large_batch and len(allowed.indices) > tile_size:
        # With the most popular listings first, later tiles seldom change any top k.
        popularity_order = allowed.indices[np.argsort(-vectors[allowed.indices, -1])]
        split_points = range(tile_size, len(popularity_order), tile_size)
        tiles = [np.sort(tile) for tile in np.split(popularity_order, split_points)]
    batch_size = max(MAX_SCORES_PER_BATCH // len(tiles[0]), 1)
    excluded_queries, excluded_listings = excluded

    for tile in tiles:
        # For a few queries, scoring all listings is cheaper than copying out most of the vectors.
        is_majority = 2 * len(tile) > len(vectors)
        should_score_all = len(tile) == len(vectors) or (is_majority and not is_large_batch)
        scored_vectors = vectors if should_score_all else vectors[tile]
        excluded_columns = tile.searchsorted(excluded_listings)
        is_in_tile = tile.take(excluded_columns, mode="clip") == excluded_listings
        for start in range(0, len(queries), batch_size):
            batch = slice(start, start + batch_size)
            scores = queries[batch] @ scored_vectors.T
            if len(scored_vectors) > len(tile):
                scores = scores.take(tile, axis=1)
            is_excluded = is_in_tile & (start <= excluded_queries) & (excluded_queries < batch.stop)
            scores[excluded_queries[is_excluded] - start, excluded_columns[is_excluded]] = -np.inf
            if tile is tiles[0]:
                top_scores[batch], columns = select_top_k_stable(scores, k)
                top_indices[batch] = tile[columns]
            else:
                _merge_tile(scores, tile, top_scores[batch], top_indices[batch])
    return top_scores, top_indices


def _merge_tile(
    tile_scores: np.ndarray, tile: np.ndarray, top_scores: np.ndarray, top_indices: np.ndarray
) -> None:
    """Update `top_scores` and `top_indices` in place with the listings of `tile`."""
    k = top_scores.shape[1]
    affected_queries = np.flatnonzero(tile_scores.max(axis=1) >= top_scores[:, -1])
    new_scores, columns = select_top_k_stable(tile_scores[affected_queries], min(k, len(tile)))
    scores = np.hstack([top_scores[affected_queries], new_scores])
    indices = np.hstack([top_indices[affected_queries], tile[columns]])
    top_scores[affected_queries], top_indices[affected_queries] = sort_by_score(scores, indices, k)


def select_top_k(scores: np.ndarray, k: int) -> TopK:
    """Return each row's `k` highest scores and their columns. A tie for rank `k` is arbitrary."""
    return sort_by_score(*select_top_k_unsorted(scores, k), k)


def select_top_k_stable(scores: np.ndarray, k: int) -> TopK:
    """Run `select_top_k`, and break a tie for rank `k` in favour of the higher column."""
    top_scores, columns = select_top_k(scores, min(k + 1, scores.shape[1]))
    tied_rows = (top_scores[:, k - 1 : k] == top_scores[:, k:]).nonzero()[0]
    top_scores = top_scores[:, :k]
    columns = columns[:, :k]
    if len(tied_rows):
        all_columns = np.arange(scores.shape[1])
        top_scores[tied_rows], columns[tied_rows] = sort_by_score(scores[tied_rows], all_columns, k)
    return top_scores, columns


def select_top_k_unsorted(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's `k` highest scores and their columns, in arbitrary order."""
    row_count, column_count = scores.shape
    rows = np.arange(row_count)[:, None]
    block_count = column_count // COLUMNS_PER_BLOCK
    if block_count < 4 * k:
        columns = _partition_top_columns(scores, k)
        return scores[rows, columns], columns
    # The top k lie in the k blocks with the highest maxima, which are much faster to select.
    # Block b has the columns b, b + block_count, and so on, so that the maximum is vectorised.
    blocked_width = block_count * COLUMNS_PER_BLOCK
    blocks = scores[:, :blocked_width].reshape(row_count, COLUMNS_PER_BLOCK, block_count)
    top_blocks = blocks.max(axis=1).argpartition(-k, axis=1)[:, -k:, None]
    block_columns = top_blocks + np.arange(0, blocked_width, block_count)
    remainder_columns = np.tile(np.arange(blocked_width, column_count), (row_count, 1))
    columns = np.hstack(
        [block_columns.reshape(row_count, k * COLUMNS_PER_BLOCK), remainder_columns]
    )
    top_scores, positions = select_top_k_unsorted(scores[rows, columns], k)
    return top_scores, columns[rows, positions]


def _partition_top_columns(scores: np.ndarray, k: int) -> np.ndarray:
    pivot = scores.shape[1] - k
    if len(scores) < MIN_LARGE_BATCH_SIZE or not k:
        return scores.argpartition(pivot, axis=1)[:, pivot:]
    # `partition` is twice as fast as `argpartition`, but its threshold selects more than k columns
    # where scores tie. Those rows fall back to `argpartition`.
    is_top = scores >= np.partition(scores, pivot, axis=1)[:, pivot, None]
    selected_counts = np.bitwise_count(np.packbits(is_top, axis=1)).sum(axis=1)
    tied_rows = np.flatnonzero(selected_counts != k)
    is_top[tied_rows] = False
    is_top[tied_rows[:, None], scores[tied_rows].argpartition(pivot, axis=1)[:, pivot:]] = True
    return np.flatnonzero(is_top).reshape(-1, k) % scores.shape[1]


def sort_by_score(scores: np.ndarray, indices: np.ndarray, k: int) -> TopK:
    """Return each row's first `k` pairs, by descending float32 score and then descending index."""
    # Pack (score, index) into one int64, which sorts faster than two keys do.
    keys = _flip_negative_bits(scores.view(np.int32)).astype(np.int64) << 32 | indices
    keys.sort(axis=1)
    top_keys = keys[:, : -k - 1 : -1]
    top_scores = _flip_negative_bits((top_keys >> 32).astype(np.int32)).view(np.float32)
    return top_scores, top_keys & 0xFFFFFFFF


def _flip_negative_bits(bits: np.ndarray) -> np.ndarray:
    """Map the bits of a float32 to an int32 of the same order. The map is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
