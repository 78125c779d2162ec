"""The transforms of numeric and text columns, which training fits and a refresh reuses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from revue_core.common.serialization import NamedArrays
from revue_core.features.settings import FeatureSettings
from revue_core.text.cache import hash_texts

# Z-scores are clipped, so that one outlier, such as a price of 500,000, cannot dominate.
MAX_Z_SCORE = 4.0
ROWS_PER_BLOCK = 1_024


@dataclass(frozen=True, repr=False)
class FeatureEncoding:
    """The statistics that map a listing's numbers and text embeddings to model inputs."""

    numeric_statistics: NamedArrays = field(default_factory=dict)
    """Per dense column, after any log transform: its median, mean and standard deviation."""
    text_means: NamedArrays = field(default_factory=dict)
    """Per text feature: the mean embedding. Empty if `features.text_dim` is 0."""
    text_components: NamedArrays = field(default_factory=dict)
    """Per text feature: the principal components, as columns."""
    text_columns: tuple[str, ...] = ()
    """The embedded columns: the text features, and any other that search reads."""

    def encode_numbers(self, listings: pl.DataFrame, settings: FeatureSettings) -> np.ndarray:
        """Impute the median, and return a column of clipped z-scores per `settings.dense`."""
        z_scores = np.empty((len(listings), len(settings.dense)), np.float32)
        for position, name in enumerate(settings.dense):
            median, mean, std = self.numeric_statistics[name]
            numbers = _scale_column(listings[name], settings).fill_null(median).to_numpy()
            z_scores[:, position] = ((numbers - mean) / std).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return z_scores

    def project_texts(self, name: str, vectors: np.ndarray) -> np.ndarray:
        """Project embeddings onto the components of the feature `name`. Zero rows remain zero."""
        mean, components = self.text_means[name], self.text_components[name]
        projected = np.vstack([(block - mean) @ components for block in iterate_blocks(vectors)])
        return projected * vectors.any(axis=1, keepdims=True)


def fit_feature_encoding(
    listings: pl.DataFrame, is_listed: np.ndarray, vectors: NamedArrays, settings: FeatureSettings
) -> FeatureEncoding:
    """Fit the statistics of the dense columns, and the PCA of the text embeddings.

    Args:
        listings: One row per listing, with each of `settings.dense`.
        is_listed: The rows of `listings` whose mean and standard deviation are used.
        vectors: By text column, one embedding per row, or zeros for a missing text.
        settings: The columns to encode.
    """
    statistics, means, components = {}, {}, {}
    for name in settings.dense:
        values = _scale_column(listings[name], settings)
        median = values.median() or 0.0
        numbers = values.fill_null(median).to_numpy()[is_listed]
        statistics[name] = np.array([median, numbers.mean(), max(numbers.std(), 1e-6)])
    for name in settings.text if settings.text_dim else ():
        means[name], components[name] = _fit_pca(vectors[name], settings.text_dim)
    return FeatureEncoding(statistics, means, components, tuple(vectors))


def hash_listing_texts(listings: pl.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return one hash per listing of its raw texts in `columns`, of which any may be absent."""
    texts = [pl.col(name).cast(pl.String).fill_null("") for name in columns if name in listings]
    joined = pl.concat_str(pl.lit(""), *texts, separator="\0")
    return hash_texts(listings.with_columns(text=joined)["text"]).to_numpy()


def iterate_blocks(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield float32 blocks of rows. Converting all at once would cost more than the arithmetic."""
    for start in range(0, len(vectors), ROWS_PER_BLOCK):
        yield vectors[start : start + ROWS_PER_BLOCK].astype(np.float32)


def _scale_column(column: pl.Series, settings: FeatureSettings) -> pl.Series:
    values = column.cast(pl.Float64).fill_nan(None)
    return values.clip(lower_bound=0).log1p() if column.name in settings.log_scaled else values


def _fit_pca(vectors: np.ndarray, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the top `dim` principal components of the non-zero rows."""
    width = vectors.shape[1]
    column_sums = np.zeros(width)
    gram_matrix = np.zeros((width, width))
    for block in iterate_blocks(vectors):
        column_sums += block.sum(axis=0)
        gram_matrix += block.T @ block
    mean = column_sums / max(int(vectors.any(axis=1).sum()), 1)
    scatter_matrix = gram_matrix - np.outer(column_sums, mean)
    components = np.linalg.eigh(scatter_matrix).eigenvectors[:, ::-1][:, :dim]
    # An eigenvector's sign is arbitrary. Fixing it keeps a warm start from the last model valid.
    components = components * np.sign(components.sum(axis=0))
    return mean.astype(np.float32), np.ascontiguousarray(components, np.float32)
