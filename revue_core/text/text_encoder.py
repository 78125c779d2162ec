"""Listing embeddings, and the exported embedding model that a release stores."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from revue_core.common.serialization import NamedArrays, copy_to_bytes
from revue_core.data.columns import LISTING_ID
from revue_core.text.normalisation import normalise_text
from revue_core.text.runtime.onnx_model import OnnxModel


@dataclass(frozen=True)
class TextEncoder:
    """Embeds search queries with the listings' model, offline and without torch or transformers."""

    graph: bytes = field(metadata={"suffix": ".onnx"})
    tokenizer: bytes = field(metadata={"suffix": ".json"})

    @classmethod
    def create_empty(cls) -> TextEncoder:
        """Return a placeholder for a market without any text. It cannot encode."""
        return cls(b"", b"")

    def __repr__(self) -> str:
        return f"TextEncoder(graph_bytes={len(self.graph)})"

    def encode(self, texts: list[str]) -> np.ndarray:
        """Normalise and embed texts.

        Args:
            texts: Raw texts.

        Returns:
            A float32 matrix with one unit-length row per text.
        """
        return self._model.predict([normalise_text(text) for text in texts])

    @cached_property
    def _model(self) -> OnnxModel:
        return OnnxModel(copy_to_bytes(self.graph), copy_to_bytes(self.tokenizer))


@dataclass(frozen=True)
class ListingEmbeddings:
    """The text embeddings of a market's listings."""

    listings: pl.DataFrame
    """The `listing_id` of each row of `vectors`."""
    vectors: NamedArrays
    """For each text column, one float16 unit-length row per listing, or zeros for no text."""
    encoder: TextEncoder
    model_name: str | None = None
    """The embedding model's hub name or directory, or None if there was no text."""

    def __repr__(self) -> str:
        return (
            f"ListingEmbeddings(listings={len(self.listings)}, columns={list(self.vectors)}, "
            f"model_name={self.model_name!r})"
        )

    @property
    def listing_ids(self) -> pl.Series:
        return self.listings[LISTING_ID]
