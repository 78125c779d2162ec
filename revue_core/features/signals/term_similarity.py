"""The signal `terms`: TF-IDF similarity of names and of list columns, such as amenities."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from revue_core.data.columns import NAME
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING, normalise_rows
from revue_core.features.signals.protocol import Features, Pairs, Reasons

# Some snapshots append the rating on scrape day to a name, as "★4.8" or "★New".
RATING_PATTERN = r"★\S*"
# Cosines of sparse vectors are small, so they are scaled to the range of other features.
COSINE_SCALE = 3


@dataclass(frozen=True)
class TermSimilaritySignal:
    """Finds rare shared terms, such as a building's name, which text embeddings blur."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    max_name_words: int = 6
    """The number of a name's rarest words that are compared."""

    def features(self, pairs: Pairs) -> Features:
        dataset = pairs.city
        codes, weights = dataset.derived(_encode_names, self.max_name_words)
        candidate_codes = codes.take(pairs.candidates, axis=1)
        candidate_weights = weights.take(pairs.candidates, axis=1)
        cosines = np.zeros(pairs.candidates.shape, np.float32)
        for stay_codes, stay_weights in zip(
            codes[:, pairs.stays], weights[:, pairs.stays], strict=True
        ):
            cosines += stay_weights * (candidate_weights * (candidate_codes == stay_codes)).sum(0)
        yield "name_terms", COSINE_SCALE * pairs.mean(cosines)

        for column in dataset.features.list_columns:
            vectors = dataset.derived(_encode_list_column, column)
            guest_vectors = pairs.mean(vectors[pairs.histories.listing_indices])
            cosines = (vectors.take(pairs.rows, axis=0) @ guest_vectors[:, :, None])[:, :, 0]
            yield f"{column}_terms", COSINE_SCALE * cosines

    def reasons(self, pairs: Pairs) -> Reasons:
        return ()


def _encode_names(dataset: InteractionDataset, word_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return sparse unit vectors, as word codes and weights of shape (`word_count`, listings)."""
    words = pl.col(NAME).str.replace(RATING_PATTERN, "").str.to_lowercase().str.extract_all(r"\pL+")
    terms = (
        dataset.features.catalogue.select(word=words)
        .with_row_index()
        .explode("word", empty_as_null=False)
        .drop_nulls()
        .unique()
        .with_columns(code=pl.col("word").rank("dense"), frequency=pl.len().over("word"))
        .filter(pl.col("frequency") > 1)
        .sort("index", "frequency", "code")
        .with_columns(slot=pl.int_range(pl.len()).over("index"))
        .filter(pl.col("slot") < word_count)
    )
    cells = terms["index"].to_numpy(), terms["slot"].to_numpy()
    codes = np.full((dataset.listing_count, word_count), PADDING, np.int32)
    weights = np.zeros(codes.shape, np.float32)
    codes[cells] = terms["code"].to_numpy()
    weights[cells] = np.log(dataset.listing_count / terms["frequency"].to_numpy())
    return codes.T.copy(), normalise_rows(weights).T.copy()


def _encode_list_column(dataset: InteractionDataset, column: str) -> np.ndarray:
    """Return a dense unit vector per listing, with an element per value of `column`."""
    codes = dataset.features.sparse[column]
    # `PADDING` indexes the last column, which is dropped.
    has_value = np.zeros((len(codes), codes.max() + 2), bool)
    np.put_along_axis(has_value, codes, True, axis=1)
    has_value = has_value[:, :-1]
    inverse_frequencies = len(codes) / has_value.sum(axis=0).clip(min=1)
    return normalise_rows(has_value * np.log(inverse_frequencies, dtype=np.float32))
