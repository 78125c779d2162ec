"""Settings of the towers and of the index."""

import math
from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from revue_core.common.settings_group import SettingsGroup
from revue_core.features.components import validate_component_names
from revue_core.training.settings import TrainingSettings

# The default number of candidates grows with the square root of the number of listings.
MIN_CANDIDATE_COUNT = 100
MAX_CANDIDATE_COUNT = 400
CANDIDATES_PER_SQRT_LISTING = 4
# Later candidates raise recall at depth, but almost never reach the first page.
FIRST_PAGE_CANDIDATE_FRACTION = 1 / 3


class TowerSettings(TrainingSettings):
    """The two-tower retrieval model and its loss."""

    guest: Literal["history", "id"] = "history"
    """Whether the guest tower pools past stays and events, or embeds the guest's id."""
    guest_layers: tuple[PositiveInt, ...] = ()
    """Hidden widths of the guest tower's MLP, if `guest` is `id`."""
    listing_layers: tuple[PositiveInt, ...] = (64,)
    """Hidden widths of the listing tower's MLP."""
    embedding_dim: PositiveInt = 16
    """The dimension of each sparse feature's embeddings."""
    learned_dim: PositiveInt = 15
    """The output dimension of the listing tower's MLP."""
    collaborative_dim: NonNegativeInt = 32
    """The dimension of the listings' collaborative-filtering vectors. 0 disables them."""
    max_lead_days: NonNegativeInt = 180
    """The maximum number of days from an example's as-of day to its stay."""
    max_trips: PositiveInt = 50_000
    """The maximum number of training examples, if `guest` is `history`. The latest are used."""
    linear_penalty: NonNegativeFloat = 2.0
    """The L2 penalty on the linear weights' change from their initial values. It is divided by
    the number of examples."""
    fourier_frequencies: NonNegativeInt = 18
    """The number of frequencies in the fixed Fourier encoding of a listing's position. Each adds
    two dimensions."""
    host_dim: NonNegativeInt = 24
    """The dimension of the fixed random vector that the listings of one host share."""
    likeness: bool = True
    """Add fixed encodings of listing attributes, so that similar listings have similar vectors."""
    demand: bool = True
    """Apply the logQ correction to in-batch negatives, and add a learned popularity score."""
    sentiment: bool = True
    """Weight each past stay by the guest's stars for it."""
    uniform_negatives: NonNegativeInt = 256
    """Uniformly sampled listings that are added to each batch's in-batch negatives."""
    temperature: PositiveFloat = 1.0
    """The softmax temperature, by which the towers' dot products are divided."""


class IndexSettings(SettingsGroup):
    """The HNSW index, and the sources of candidates."""

    links: int = Field(16, ge=2)
    """HNSW's `M`: the number of links per listing."""
    ef_construction: PositiveInt = 48
    """HNSW's `efConstruction`: the size of the search queue while the graph is built."""
    ef_search: PositiveInt | None = None
    """HNSW's `efSearch`. If unset, the smallest value that recalls 98% of the exact top 100."""
    quantised: bool = True
    """Store the graph's vectors with 8-bit scalar quantisation. Results are rescored exactly."""
    candidates: PositiveInt | None = None
    """The number of candidates to rank per guest. If unset, it grows with the number of listings,
    from 100 to 400, of which a third or 100 compete for the first ten ranks. It is raised if too
    few remain to fill a list."""
    trip_quota: bool = True
    """Reserve candidates for listings that suit the dates and party, or the coming season."""
    sources: tuple[str, ...] = ("covisited", "viewed", "browsed", "elsewhere")
    """Candidate sources besides the towers: built-in names, or a user-defined `module:Class`."""

    @field_validator("sources")
    @classmethod
    def _validate_source_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        # Imported here, so that importing the settings does not load the feature code.
        from revue_core.retrieval.sources import BUILT_IN_SOURCES

        validate_component_names(names, BUILT_IN_SOURCES)
        return names

    def get_candidate_count(self, listing_count: int) -> int:
        """Return `candidates`, or the default for a market with `listing_count` listings."""
        scaled_count = round(CANDIDATES_PER_SQRT_LISTING * math.sqrt(listing_count))
        return self.candidates or min(max(scaled_count, MIN_CANDIDATE_COUNT), MAX_CANDIDATE_COUNT)

    def get_first_page_candidate_count(self, listing_count: int) -> int:
        """Return `candidates`, or the part of the default that competes for the first ten ranks."""
        scaled_count = round(
            FIRST_PAGE_CANDIDATE_FRACTION * self.get_candidate_count(listing_count)
        )
        return self.candidates or max(scaled_count, MIN_CANDIDATE_COUNT)
