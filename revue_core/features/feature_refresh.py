"""Encode a newer listings table with the vocabularies and statistics of a trained model."""

from dataclasses import replace

import numpy as np
import polars as pl

from revue_core.common.errors import SettingsError
from revue_core.common.serialization import NamedArrays
from revue_core.data.columns import AMENITIES, BOOKABLE, LISTED, LISTING_ID
from revue_core.data.ids import UNKNOWN_INDEX, unify_id_dtype
from revue_core.features.feature_encoding import hash_listing_texts
from revue_core.features.listing_features import (
    ListingFeatures,
    encode_categorical,
    encode_texts,
    select_catalogue_columns,
    validate_listings,
)
from revue_core.search.inverted_index import build_keyword_index
from revue_core.text.clean import clean_listings
from revue_core.text.settings import CLEAN_PREFIX, CleaningSettings
from revue_core.text.text_encoder import ListingEmbeddings


def refresh_listing_features(
    features: ListingFeatures, listings: pl.DataFrame, cleaning: CleaningSettings
) -> ListingFeatures:
    """Return `features` for `listings`. Only the texts that are new or changed are embedded.

    A listing that `listings` lacks keeps its row as a delisted one, so that a delisting changes
    no array. A category that is not in the vocabulary is encoded as missing.

    Args:
        features: The features that the model has.
        listings: The new listings, with their raw texts.
        cleaning: The text filters that the model was trained with.

    Raises:
        SettingsError: If `listings` lacks a column that the model reads.
    """
    settings, encoding = features.settings, features.encoding
    require_model_columns(features, listings)
    validate_listings(listings, encoding.text_columns, settings)
    table = _append_removed_listings(listings, features.catalogue)
    old_indices = features.listing_ids.get_indices(table[LISTING_ID])
    text_hashes = hash_listing_texts(table, encoding.text_columns)
    is_in_source = table[LISTING_ID].is_in(
        listings[LISTING_ID].cast(table[LISTING_ID].dtype).implode()
    )
    has_other_text = is_in_source.to_numpy() & (text_hashes != features.text_hashes[old_indices])
    is_changed = (old_indices == UNKNOWN_INDEX) | has_other_text

    missing_flags = features.dense[old_indices, len(settings.dense) :]
    text, search_vectors = features.text[old_indices], features.search_vectors[old_indices]
    if is_changed.any():
        embeddings = embed_with_encoder(features, table.filter(is_changed), cleaning)
        missing_flags[is_changed], text[is_changed], search_vectors[is_changed] = encode_texts(
            embeddings, encoding, settings
        )
    if is_changed.any() or not table[AMENITIES].equals(features.catalogue[AMENITIES]):
        keyword_index = build_keyword_index(table, list(encoding.text_columns), features.encoder)
        keyword_index = replace(keyword_index, weights=features.keyword_index.weights)
    else:
        keyword_index, text_hashes = features.keyword_index, features.text_hashes[old_indices]
    return replace(
        features,
        catalogue=select_catalogue_columns(table, settings),
        sparse=_encode_sparse_columns(features, table),
        dense=np.hstack([encoding.encode_numbers(table, settings), missing_flags]),
        text=text,
        search_vectors=search_vectors,
        keyword_index=keyword_index,
        text_hashes=text_hashes,
    )


def require_model_columns(features: ListingFeatures, listings: pl.DataFrame) -> None:
    """Raise if `listings` lacks a column of `features`, as after a change of the settings."""
    settings = features.settings
    columns = {*settings.sparse, *settings.dense, *settings.text, *features.encoding.text_columns}
    if missing := sorted(columns - set(listings.columns)):
        raise SettingsError(
            f"The model reads the listing columns {', '.join(missing)}, which were not read from "
            "the source. Add them to reading.extra_listing_columns, or train with `revue run`."
        )


def embed_with_encoder(
    features: ListingFeatures, listings: pl.DataFrame, cleaning: CleaningSettings
) -> ListingEmbeddings:
    """Embed `listings` with the encoder in `features`, which needs no hub, cache or torch."""
    columns, encoder = features.encoding.text_columns, features.encoder
    shape = len(listings), features.search_vectors.shape[1]
    vectors = {name: np.zeros(shape, np.float16) for name in columns}
    if encoder.graph:  # It is empty if the model was trained without any text.
        rows = clean_listings(listings, cleaning.model_copy(update={"listing_columns": columns}))
        for name in columns:
            texts = rows.rows[CLEAN_PREFIX + name]
            has_text = texts.is_not_null().to_numpy()
            vectors[name][has_text] = encoder.encode(texts.drop_nulls().to_list())
    return ListingEmbeddings(listings.select(LISTING_ID), vectors, encoder)


def _append_removed_listings(listings: pl.DataFrame, catalogue: pl.DataFrame) -> pl.DataFrame:
    """Add the rows of `catalogue` that `listings` lacks, as delisted, and sort by id."""
    listings, catalogue = unify_id_dtype(LISTING_ID, listings, catalogue)
    removed = catalogue.join(listings, on=LISTING_ID, how="anti").select(
        pl.col(name).cast(dtype, strict=False)
        for name, dtype in listings.schema.items()
        if name in catalogue
    )
    if LISTED not in listings:
        listings = listings.with_columns(pl.lit(True).alias(LISTED))
    removed = removed.with_columns(pl.lit(False).alias(name) for name in (LISTED, BOOKABLE))
    return pl.concat([listings, removed], how="diagonal").sort(LISTING_ID)


def _encode_sparse_columns(features: ListingFeatures, listings: pl.DataFrame) -> NamedArrays:
    sparse = {}
    for name in features.sparse:
        vocabulary = features.vocabularies.filter(table=name)["value"]
        _, sparse[name] = encode_categorical(listings[name], len(vocabulary), vocabulary)
    return sparse
