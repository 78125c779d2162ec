"""Build the HNSW index, and tune its `efSearch` by measuring recall against exact search."""

from dataclasses import replace

import numpy as np
import polars as pl

from revue_core.common.errors import LakeError, SettingsError
from revue_core.features.components import create_component, describe_component
from revue_core.features.guest_histories import build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.retrieval.index_search import IndexSearcher, is_faiss_safe
from revue_core.retrieval.listing_tower import encode_listings
from revue_core.retrieval.popularity_score import build_popularity_matrix
from revue_core.retrieval.retrieval_artefacts import (
    QUERY_POPULARITY_COORDINATE,
    RECALL_DEPTH,
    ListingIndex,
    Towers,
    build_index_vectors,
)
from revue_core.retrieval.retriever import Retriever
from revue_core.retrieval.settings import IndexSettings
from revue_core.retrieval.sources import BUILT_IN_SOURCES

EF_SEARCH_GRID = (16, 24, 32, 48, 64, 100, 128, 200, 256, 512, 1024)
RECALL_QUERY_COUNT = 300
TARGET_RECALL = 0.98
MIN_UPDATED_RECALL = 0.97
# The recall curve ends at the first efSearch that reaches this recall.
SATURATED_RECALL = 0.998
# Head items fill most of every list, and exact search scores them much faster than HNSW does.
# A small efSearch then suffices to find the tail items that match the guest.
HEAD_ITEM_FRACTION = 1 / 40
# From this size, a cluster of near-duplicates links only to itself, and HNSW cannot leave it.
MIN_DUPLICATE_CLUSTER_SIZE = 32
DUPLICATE_CLUSTER_CELL_KM = 1.0


def build_index(
    dataset: InteractionDataset, towers: Towers, settings: IndexSettings, with_graph: bool = True
) -> ListingIndex:
    """Index every listing, with its popularity on `dataset.as_of_day`.

    Args:
        dataset: The dataset that `towers` were trained on.
        towers: The trained towers.
        settings: The parameters of the HNSW graph, and the other candidate sources.
        with_graph: If False, no HNSW graph is built and every search is exact. That is faster in
            total for up to a few thousand queries.

    Raises:
        LakeError: If `towers` were trained on another dataset.
        SettingsError: If training diverged.
    """
    if towers.dataset_digest != dataset.digest:
        raise LakeError("The towers were trained on other listings or stays; train them again.")
    listing_vectors = encode_listings(dataset, towers)
    exact_index = build_exact_index(dataset, towers, listing_vectors, settings, dataset.as_of_day)
    if not np.isfinite(exact_index.vectors).all():
        raise SettingsError(
            "The towers output non-finite vectors; lower towers.learning_rate, which is "
            f"{towers.settings.learning_rate}."
        )
    return add_graph(dataset, towers, exact_index) if with_graph else exact_index


def rebuild_index_with_offsets(
    dataset: InteractionDataset, towers: Towers, index: ListingIndex, score_offsets: np.ndarray
) -> ListingIndex:
    """Return `index` with each listing's popularity recomputed, plus its entry of `score_offsets`.

    The offsets are in units of log probability, and replace any earlier ones.
    """
    exact_index = build_exact_index(
        dataset, towers, index.affinity_vectors, index.settings, dataset.as_of_day
    )
    scaled_offsets = score_offsets * towers.settings.temperature
    exact_index.vectors[:, -1] += scaled_offsets / QUERY_POPULARITY_COORDINATE
    if np.array_equal(exact_index.vectors, index.vectors):
        return index
    return update_graph(dataset, towers, exact_index, index, np.arange(dataset.listing_count))


def add_graph(
    dataset: InteractionDataset, towers: Towers, exact_index: ListingIndex
) -> ListingIndex:
    """Return `exact_index` with a new HNSW graph and a tuned efSearch, where FAISS is usable."""
    if not is_faiss_safe():
        return exact_index
    settings = exact_index.settings
    popularity_order = np.argsort(-exact_index.popularity_scores, kind="stable")
    is_outside_graph = _mask_duplicate_clusters(dataset, exact_index)
    if towers.settings.demand:
        head_item_count = int(HEAD_ITEM_FRACTION * dataset.listing_count)
        is_outside_graph[popularity_order[:head_item_count]] = True
    graph_indices = popularity_order[~is_outside_graph[popularity_order]]
    index = replace(
        exact_index,
        hnsw=_build_hnsw_graph(exact_index.vectors, graph_indices, settings),
        exact_search_indices=np.flatnonzero(is_outside_graph),
    )

    queries = _sample_queries(dataset, Retriever(dataset, towers, exact_index))
    recall_curve = _measure_recall_curve(index, queries)
    sufficient_values = [ef for ef, recall in recall_curve.items() if recall >= TARGET_RECALL]
    ef_search = settings.ef_search or min(sufficient_values, default=max(recall_curve))
    return replace(index, recall_by_ef_search=recall_curve, ef_search=ef_search)


def update_graph(
    dataset: InteractionDataset,
    towers: Towers,
    exact_index: ListingIndex,
    old_index: ListingIndex,
    new_indices: np.ndarray,
) -> ListingIndex:
    """Return `exact_index` with the links and the candidate sources of `old_index`.

    Linking takes most of the time of an index, and slightly changed vectors keep their neighbours.
    The graph is built anew once its measured recall is below `MIN_UPDATED_RECALL`.

    Args:
        dataset: The data of `exact_index`.
        towers: The towers of `exact_index`.
        exact_index: The new vectors, without a graph.
        old_index: An index of earlier vectors, of which every listing is still in `dataset`.
        new_indices: For each listing of `old_index`, its index in `dataset`.
    """
    exact_index = replace(exact_index, sources=old_index.sources)
    if not (old_index.hnsw and is_faiss_safe()):
        return exact_index
    if old_index.uses_exact_search:  # A small graph is quick to build.
        return add_graph(dataset, towers, exact_index)
    exact_indices = np.sort(new_indices[old_index.exact_search_indices])
    index = replace(
        exact_index,
        hnsw=_update_hnsw_graph(old_index.hnsw, exact_index.vectors, new_indices),
        exact_search_indices=exact_indices,
        ef_search=old_index.ef_search,
    )
    queries = _sample_queries(dataset, Retriever(dataset, towers, exact_index))
    recall = _measure_recall(index, queries, _find_min_hit_scores(index, queries))
    if recall < MIN_UPDATED_RECALL:
        return add_graph(dataset, towers, exact_index)
    return replace(index, recall_by_ef_search={index.ef_search: recall})


def build_exact_index(
    dataset: InteractionDataset,
    towers: Towers,
    listing_vectors: np.ndarray,
    settings: IndexSettings,
    as_of_day: int,
) -> ListingIndex:
    """Build an index without a graph, from `listing_vectors` and the popularity on `as_of_day`."""
    popularity_matrix = dataset.derived(build_popularity_matrix, as_of_day)
    popularity_weights = towers.weights["demand_weights"]
    # New popularity features are appended, so older towers have weights for the first ones.
    popularity_logits = popularity_matrix[:, : len(popularity_weights)] @ popularity_weights
    popularity_scores = (popularity_logits * towers.settings.temperature).astype(np.float32)
    sources = tuple(
        describe_component(name, create_component(name, BUILT_IN_SOURCES))
        for name in settings.sources
    )
    return ListingIndex(
        vectors=build_index_vectors(listing_vectors, popularity_scores),
        hnsw=b"",
        recall_by_ef_search={},
        ef_search=0,
        settings=settings,
        towers_digest=towers.digest,
        sources=sources,
    )


def _mask_duplicate_clusters(dataset: InteractionDataset, index: ListingIndex) -> np.ndarray:
    """Mark the large groups of listings that share a host and grid cell, a position or a vector."""
    cell = np.round(dataset.position_km / DUPLICATE_CLUSTER_CELL_KM)
    # A random projection serves as the hash of a vector.
    projection = np.random.default_rng(0).standard_normal(index.affinity_vectors.shape[1:])
    keys = pl.DataFrame({"host": dataset.host_indices, "east": cell.real, "north": cell.imag})
    keys = keys.with_columns(
        position=dataset.position_km.view(np.int64),
        vector=np.round(index.affinity_vectors @ projection, 9),
    )
    groupings = (["host", "east", "north"], "position", "vector")
    is_in_cluster = pl.any_horizontal(
        pl.len().over(grouping) >= MIN_DUPLICATE_CLUSTER_SIZE for grouping in groupings
    )
    return keys.select(is_in_cluster).to_series().to_numpy(writable=True)


def _build_hnsw_graph(
    vectors: np.ndarray, listing_indices: np.ndarray, settings: IndexSettings
) -> bytes:
    """Insert `listing_indices` roughly in order, so that later nodes can link to earlier nodes."""
    import faiss

    description = f"HNSW{settings.links},{'SQ8' if settings.quantised else 'Flat'}"
    graph = faiss.index_factory(vectors.shape[1], description, faiss.METRIC_INNER_PRODUCT)
    graph.train(vectors)
    graph.hnsw.efConstruction = settings.ef_construction
    # Pruning links would make a host's less popular listings unreachable.
    graph.keep_max_size_level0 = True
    index = faiss.IndexIDMap(graph)
    # FAISS shuffles within a batch, so use batches that start at 64 listings and double in size.
    split_points = 2 ** np.arange(6, (len(listing_indices) - 1).bit_length())
    for batch in np.split(listing_indices, split_points):
        index.add_with_ids(vectors[batch], batch)
    return faiss.serialize_index(index).tobytes()


def _update_hnsw_graph(hnsw: bytes, vectors: np.ndarray, new_indices: np.ndarray) -> bytes:
    """Give each node its new index and vector, and insert the listings not in `new_indices`."""
    import faiss

    index = faiss.deserialize_index(np.frombuffer(hnsw, np.uint8))
    graph = faiss.downcast_index(index.index)
    node_indices = new_indices[faiss.vector_to_array(index.id_map)]
    faiss.copy_array_to_vector(node_indices, index.id_map)
    graph.storage.reset()
    graph.storage.train(vectors)
    graph.storage.add(vectors[node_indices])
    graph.keep_max_size_level0 = True  # It is not serialised.
    added_indices = np.setdiff1d(np.arange(len(vectors)), new_indices)
    index.add_with_ids(vectors[added_indices], added_indices)
    return faiss.serialize_index(index).tobytes()


def _sample_queries(dataset: InteractionDataset, retriever: Retriever) -> np.ndarray:
    guest_count = len(dataset.guest_ids.local)
    guest_indices = np.random.default_rng(0).permutation(guest_count)[:RECALL_QUERY_COUNT]
    as_of_days = np.full(len(guest_indices), dataset.as_of_day)
    return retriever.encode_queries(build_histories(dataset, guest_indices, as_of_days))


def _find_min_hit_scores(index: ListingIndex, queries: np.ndarray) -> np.ndarray:
    """Recall compares scores, not indices, so that either of two identical listings is a hit."""
    exact_scores, _ = IndexSearcher(replace(index, hnsw=b"")).search(queries, RECALL_DEPTH)
    return exact_scores[:, -1:] - 1e-4


def _measure_recall(index: ListingIndex, queries: np.ndarray, min_hit_scores: np.ndarray) -> float:
    scores, _ = IndexSearcher(index, force_hnsw=True).search(queries, RECALL_DEPTH)
    return float(np.mean(scores >= min_hit_scores))


def _measure_recall_curve(index: ListingIndex, queries: np.ndarray) -> dict[int, float]:
    """Measure recall at the configured efSearch and along `EF_SEARCH_GRID` until it saturates."""
    min_hit_scores = _find_min_hit_scores(index, queries)

    def measure_recall(ef_search: int) -> float:
        return _measure_recall(replace(index, ef_search=ef_search), queries, min_hit_scores)

    recall_curve = {}
    if index.settings.ef_search:
        recall_curve[index.settings.ef_search] = measure_recall(index.settings.ef_search)
    for ef_search in EF_SEARCH_GRID:
        recall_curve[ef_search] = measure_recall(ef_search)
        if recall_curve[ef_search] >= SATURATED_RECALL:
            break
    return dict(sorted(recall_curve.items()))
