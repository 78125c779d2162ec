"""Encode the listings' static columns, which do not depend on reviews, as model inputs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from revue_core.common.errors import SettingsError, SourceError
from revue_core.common.serialization import NamedArrays, compute_digest
from revue_core.common.threads import map_in_threads
from revue_core.data.columns import (
    DESCRIPTION,
    HOST_ID,
    LATITUDE,
    LISTED,
    LISTING_ID,
    LONGITUDE,
    NAME,
    NEIGHBORHOOD_OVERVIEW,
)
from revue_core.data.ids import IdMap
from revue_core.features.constants import FeatureConstants
from revue_core.features.feature_encoding import (
    FeatureEncoding,
    fit_feature_encoding,
    hash_listing_texts,
    iterate_blocks,
)
from revue_core.features.settings import FeatureSettings
from revue_core.search.inverted_index import KeywordIndex, build_keyword_index
from revue_core.text.settings import CLEAN_PREFIX
from revue_core.text.text_encoder import ListingEmbeddings, TextEncoder

PADDING = -1


@dataclass(frozen=True, repr=False)
class ListingFeatures:
    """Arrays with one row per listing, in the order of `catalogue`, which is sorted by id."""

    catalogue: pl.DataFrame
    """The columns that results display and are filtered by."""
    vocabularies: pl.DataFrame
    """The columns `table` and `value`. A value's code is its position within its table."""
    sparse: NamedArrays
    """Per categorical column: the codes of each listing's values, padded with `PADDING`."""
    list_columns: tuple[str, ...]
    """The sparse columns that hold lists."""
    dense: np.ndarray
    """The standardised numeric columns, then a missing-value indicator per text column."""
    text: np.ndarray
    """The concatenated PCA projections of the text embeddings."""
    search_vectors: np.ndarray
    """The L2-normalised mean of a listing's text embeddings, for free-text search."""
    encoder: TextEncoder
    settings: FeatureSettings
    constants: FeatureConstants = field(default_factory=FeatureConstants)
    keyword_index: KeywordIndex = field(default_factory=KeywordIndex)
    """If it is empty, search uses only `search_vectors`."""
    encoding: FeatureEncoding = field(default_factory=FeatureEncoding)
    """With `vocabularies` and `encoder`, it encodes further listings for the same weights."""
    text_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of each listing's raw texts, so that a refresh embeds only those that changed."""

    def __repr__(self) -> str:
        return (
            f"ListingFeatures(listings={len(self.catalogue)}, sparse={self.settings.sparse}, "
            f"dense={self.settings.dense}, text={self.settings.text})"
        )

    @cached_property
    def ids(self) -> np.ndarray:
        """The listing ids, for fast scalar look-ups by index. `listing_ids` maps both ways."""
        return self.catalogue[LISTING_ID].to_numpy()

    @cached_property
    def listing_ids(self) -> IdMap:
        return IdMap(self.catalogue[LISTING_ID])

    @cached_property
    def is_listed(self) -> np.ndarray:
        """False for a delisted listing, which appears in histories but cannot be recommended."""
        return _get_listed_mask(self.catalogue)

    @cached_property
    def numeric_features(self) -> NamedArrays:
        """Each standardised numeric column, by name."""
        return dict(zip(self.settings.dense, self.dense.T.copy(), strict=False))

    @cached_property
    def category_codes(self) -> NamedArrays:
        """The codes of each single-valued sparse column, by name."""
        names = (name for name in self.settings.sparse if name not in self.list_columns)
        return {name: self.sparse[name][:, 0].copy() for name in names}

    @cached_property
    def digest(self) -> str:
        """A hash of all the listing data that a model can train on."""
        columns = self.catalogue.select(LATITUDE, LONGITUDE, pl.col(HOST_ID).rank("dense"))
        arrays = {
            "ids": encode_ids_for_digest(self.listing_ids.ids),
            "read": columns.to_numpy(),
            "dense": self.dense,
            "text": self.text,
        }
        if not self.is_listed.all():
            arrays[LISTED] = self.is_listed
        arrays |= {f"sparse.{name}": codes for name, codes in self.sparse.items()}
        return compute_digest(arrays)


def build_listing_features(
    listings: pl.DataFrame, embeddings: ListingEmbeddings, settings: FeatureSettings
) -> ListingFeatures:
    """Encode listings as model inputs, and build their keyword index.

    Args:
        listings: The cleaned listings, sorted by id.
        embeddings: The text embeddings of the same listings.
        settings: The columns to encode.

    Raises:
        SourceError: If `embeddings` belong to other listings, or every listing is delisted.
        SettingsError: If a column in `settings` is missing, or is dense but not numeric.
    """
    if not listings[LISTING_ID].equals(embeddings.listing_ids):
        raise SourceError("The text embeddings have different listing ids; recompute them.")
    validate_listings(listings, embeddings.vectors.keys(), settings)
    # In parallel, because the keyword index takes as long as all the other features.
    tasks: list[Callable[[], Any]] = [
        lambda: build_keyword_index(listings, list(embeddings.vectors), embeddings.encoder),
        lambda: _encode_listings(listings, embeddings, settings),
    ]
    keyword_index, features = map_in_threads(lambda task: task(), tasks)
    return replace(features, keyword_index=keyword_index)


def build_vocabulary_frame(values_by_table: dict[str, pl.Series]) -> pl.DataFrame:
    """Concatenate the vocabularies of several embedding tables as `table` and `value` columns."""
    schema = {"table": pl.String, "value": pl.String}
    frames = [
        values.cast(pl.String).to_frame("value").select(pl.lit(table).alias("table"), "value")
        for table, values in values_by_table.items()
        if len(values)
    ]
    return pl.concat([pl.DataFrame(schema=schema), *frames])


def encode_ids_for_digest(ids: pl.Series) -> np.ndarray:
    """Convert integer or string `ids` to a numeric array for `compute_digest`."""
    if ids.dtype == pl.String:
        return np.frombuffer(ids.str.join("\0").item().encode(), np.uint8)
    return ids.to_numpy()


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """L2-normalise each row. A zero row stays zero."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def validate_listings(
    listings: pl.DataFrame, text_columns: Collection[str], settings: FeatureSettings
) -> None:
    """Raise unless `listings`, with embeddings of `text_columns`, can be encoded by `settings`."""
    missing = {*settings.sparse, *settings.dense} - set(listings.columns)
    missing |= set(settings.text) - set(text_columns)
    if missing:
        raise SettingsError(f"The listings lack the feature columns {', '.join(sorted(missing))}.")
    if not _get_listed_mask(listings).any():
        raise SourceError("Every listing has listed=False, so there are no candidates.")
    for name in settings.dense:
        dtype = listings[name].dtype
        if not dtype.is_numeric():
            raise SettingsError(
                f"The column {name} is not numeric but {dtype}, so it cannot be in features.dense."
            )


def select_catalogue_columns(listings: pl.DataFrame, settings: FeatureSettings) -> pl.DataFrame:
    """Drop the long texts, which only the keyword index stores."""
    long_text_columns = {DESCRIPTION, NEIGHBORHOOD_OVERVIEW, *settings.text} - {NAME}
    long_text_columns |= {CLEAN_PREFIX + name for name in listings.columns}
    return listings.drop(long_text_columns, strict=False)


def encode_texts(
    embeddings: ListingEmbeddings, encoding: FeatureEncoding, settings: FeatureSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the missing-text indicators of `dense`, the `text` array and the `search_vectors`."""
    listing_count, vectors = len(embeddings.listings), embeddings.vectors
    missing_flags = [np.logical_not(vectors[name].any(axis=1)) for name in settings.text]
    projections = [
        normalise_rows(encoding.project_texts(name, vectors[name]))
        if settings.text_dim
        else vectors[name].astype(np.float32)
        for name in settings.text
    ]
    columns = vectors.values() or [np.zeros((listing_count, 1))]
    search_vectors = [
        normalise_rows(np.sum(blocks, axis=0)).astype(np.float16)
        for blocks in zip(*map(iterate_blocks, columns), strict=True)
    ]
    # Stacking needs at least one array, even if no column is configured.
    zero_width = np.empty((listing_count, 0), np.float32)
    return (
        np.column_stack([zero_width, *missing_flags]),
        np.hstack([zero_width, *projections]),
        np.vstack(search_vectors),
    )


def encode_categorical(
    column: pl.Series, max_list_values: int, vocabulary: pl.Series | None = None
) -> tuple[pl.Series, np.ndarray]:
    """Get the sorted vocabulary of `column`, and a padded row of codes per listing.

    Args:
        column: One value, or one list of values, per listing.
        max_list_values: The number of most frequent values to keep of a list column.
        vocabulary: A vocabulary that was fitted earlier, as strings. Other values are dropped.
    """
    is_list = column.dtype == pl.List
    cells = column.to_frame("value").with_row_index("row")
    if is_list:
        cells = cells.explode("value", empty_as_null=False)
    cells = cells.drop_nulls()
    if vocabulary is None:
        values = cells["value"].unique().sort()
    else:
        values = vocabulary
        cells = cells.cast({"value": pl.String}).filter(pl.col("value").is_in(values.implode()))
    if cells.is_empty():
        return values, np.full((len(column), 1), PADDING, np.int32)

    # Deduplicate the (row, value) pairs. Packed into one int64 each, they sort many times faster.
    cell_values = cells["value"].replace_strict(
        values, np.arange(len(values)), return_dtype=pl.Int64
    )
    pair_keys = np.sort((cells["row"].cast(pl.Int64).to_numpy() << 32) | cell_values.to_numpy())
    pair_keys = pair_keys[np.diff(pair_keys, prepend=-1) > 0]
    listing_indices = pair_keys >> 32
    value_indices = pair_keys & 0xFFFFFFFF

    frequency_order = np.argsort(-np.bincount(value_indices, minlength=len(values)), kind="stable")
    vocabulary_indices = np.sort(frequency_order[:max_list_values] if is_list else frequency_order)
    code_by_value = np.full(len(values), PADDING, np.int32)
    code_by_value[vocabulary_indices] = np.arange(len(vocabulary_indices))
    pair_codes = code_by_value[value_indices]
    is_in_vocabulary = pair_codes != PADDING

    lengths = np.bincount(listing_indices[is_in_vocabulary], minlength=len(column))
    codes = np.full((len(column), lengths.max(initial=1)), PADDING, np.int32)
    codes[np.arange(codes.shape[1]) < lengths[:, None]] = pair_codes[is_in_vocabulary]
    return values.gather(vocabulary_indices), codes


def _encode_listings(
    listings: pl.DataFrame, embeddings: ListingEmbeddings, settings: FeatureSettings
) -> ListingFeatures:
    """Build all of `ListingFeatures` except the keyword index."""
    vocabularies = {}
    sparse = {}
    for name in settings.sparse:
        vocabularies[name], sparse[name] = encode_categorical(
            listings[name], settings.max_list_values
        )
    is_listed = _get_listed_mask(listings)
    encoding = fit_feature_encoding(listings, is_listed, embeddings.vectors, settings)
    missing_flags, text, search_vectors = encode_texts(embeddings, encoding, settings)
    return ListingFeatures(
        catalogue=select_catalogue_columns(listings, settings),
        vocabularies=build_vocabulary_frame(vocabularies),
        sparse=sparse,
        list_columns=tuple(name for name in sparse if listings[name].dtype == pl.List),
        dense=np.hstack([encoding.encode_numbers(listings, settings), missing_flags]),
        text=text,
        search_vectors=search_vectors,
        encoder=embeddings.encoder,
        settings=settings,
        encoding=encoding,
        text_hashes=hash_listing_texts(listings, encoding.text_columns),
    )


def _get_listed_mask(listings: pl.DataFrame) -> np.ndarray:
    if LISTED in listings.columns:
        return listings[LISTED].fill_null(True).to_numpy()
    return np.ones(len(listings), bool)
