"""The stored outputs of the retrieval stage. Loading them needs neither torch nor FAISS."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl

from revue_core.common.serialization import NamedArrays, compute_digest
from revue_core.features.components import ComponentSpec
from revue_core.retrieval.fixed_encodings import EncodingBasis
from revue_core.retrieval.settings import IndexSettings, TowerSettings

COLLABORATIVE_TABLE = "listing.collaborative.collection.embedding_bags.of_listing_id.weight"
RECALL_DEPTH = 100
# The approximate cost of one unit of efSearch, in listings scored by exact search.
EXACT_SCORES_PER_EF = 40
# The inner-product index adds popularity through one extra coordinate. A query's is this constant,
# and a listing's is its popularity score divided by it.
QUERY_POPULARITY_COORDINATE = 8.0
# Added to every listing's extra coordinate, which changes no ranking. During graph construction,
# listings then select neighbours as queries do, by both similarity and popularity. Without it,
# the graph has no path from the listings near a guest to the market's popular listings.
LISTING_POPULARITY_OFFSET = 6.0


@dataclass(frozen=True)
class Towers:
    """The trained weights of the guest tower and the listing tower."""

    weights: NamedArrays
    vocabularies: pl.DataFrame
    """The feature value or guest id of each row of the embedding tables."""
    losses: pl.DataFrame
    backend: str
    """The backend of the embedding tables in training: `torchrec` or `torch`."""
    settings: TowerSettings
    dataset_digest: str
    linear_weights: dict[str, float] = field(default_factory=dict)
    """The weights that were fitted before the layers, by names that all markets share."""
    example_count: int = 0
    """The number of distinct training examples."""
    training_end_date: date | None = None
    """The last date in the training data, including that of the prior."""
    encoding_basis: EncodingBasis | None = None
    """Set by a refresh. Until then, the model has the catalogue that the basis is fitted to."""

    def __repr__(self) -> str:
        return (
            f"Towers(guest={self.settings.guest!r}, example_count={self.example_count}, "
            f"has_layers={self.has_layers}, has_collaborative={self.has_collaborative})"
        )

    @property
    def has_layers(self) -> bool:
        return "listing.layers.0.weight" in self.weights

    @property
    def has_collaborative(self) -> bool:
        return COLLABORATIVE_TABLE in self.weights

    @cached_property
    def digest(self) -> str:
        return f"{self.dataset_digest}-{compute_digest(self.weights)}"


@dataclass(frozen=True)
class ListingIndex:
    """Every listing's vector as of the snapshot's date, and an HNSW graph over them."""

    vectors: np.ndarray
    hnsw: bytes = field(metadata={"suffix": ".faiss"})
    """The serialised FAISS index. It is empty if no graph was built."""
    recall_by_ef_search: dict[int, float]
    """The recall of exact search's top 100, by `efSearch`."""
    ef_search: int
    settings: IndexSettings
    towers_digest: str
    sources: tuple[ComponentSpec, ...] = ()
    """The candidate sources besides the towers."""
    exact_search_indices: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The listings that are outside the graph, and are scored exactly for every query."""

    def __repr__(self) -> str:
        listing_count, dim = self.vectors.shape
        return (
            f"ListingIndex(listings={listing_count}, dim={dim}, ef_search={self.ef_search}, "
            f"uses_exact_search={self.uses_exact_search})"
        )

    @property
    def affinity_vectors(self) -> np.ndarray:
        """The listing tower's output: `vectors` without the popularity coordinate."""
        return self.vectors[:, :-1]

    @cached_property
    def popularity_scores(self) -> np.ndarray:
        """Per listing: the term that its score adds to its affinity, for any query."""
        return self.vectors[:, -1] * QUERY_POPULARITY_COORDINATE

    @property
    def uses_exact_search(self) -> bool:
        """Whether every search is exact, because there is no graph or HNSW would be slower."""
        if not self.hnsw:
            return True
        listing_count = len(self.vectors)
        ef_search = max(self.ef_search, RECALL_DEPTH)
        return is_exact_search_faster(listing_count, listing_count, ef_search)

    @property
    def serving_recall(self) -> float:
        return 1.0 if self.uses_exact_search else self.recall_by_ef_search[self.ef_search]


def is_exact_search_faster(allowed_count: int, listing_count: int, ef_search: int) -> bool:
    """Compare the costs of both methods under a filter that allows `allowed_count` listings.

    Exact search scores `allowed_count` listings. HNSW must scale `ef_search` by
    `listing_count / allowed_count` to find enough allowed listings.
    """
    return allowed_count * allowed_count <= EXACT_SCORES_PER_EF * ef_search * listing_count


def build_index_vectors(affinity_vectors: np.ndarray, popularity_scores: np.ndarray) -> np.ndarray:
    """Append the coordinate that makes the inner product with a query affinity plus popularity."""
    coordinate = (popularity_scores - popularity_scores.mean()) / QUERY_POPULARITY_COORDINATE
    offset = np.float32(LISTING_POPULARITY_OFFSET if popularity_scores.any() else 0)
    return np.column_stack([affinity_vectors, coordinate + offset])


def build_query_vectors(guest_vectors: np.ndarray) -> np.ndarray:
    """Append the constant coordinate that multiplies the listings' popularity coordinate."""
    queries = np.empty((len(guest_vectors), guest_vectors.shape[1] + 1), np.float32)
    queries[:, :-1] = guest_vectors
    queries[:, -1] = QUERY_POPULARITY_COORDINATE
    return queries
