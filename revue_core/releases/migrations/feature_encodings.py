"""Recover the feature encoding of a model of formats 1 to 4, which stored only its outputs."""

from dataclasses import replace

import numpy as np
import polars as pl

from revue_core.common.logs import log
from revue_core.data.columns import LISTING_ID
from revue_core.data.ids import UNKNOWN_INDEX
from revue_core.features.feature_encoding import (
    FeatureEncoding,
    fit_feature_encoding,
    hash_listing_texts,
)
from revue_core.features.feature_refresh import embed_with_encoder, require_model_columns
from revue_core.features.listing_features import encode_texts
from revue_core.model.model import Model
from revue_core.text.settings import CleaningSettings

# A text counts as unchanged if its search vector has at least this cosine with the stored one.
MIN_UNCHANGED_COSINE = 0.98


def ensure_feature_encoding(
    model: Model, listings: pl.DataFrame, cleaning: CleaningSettings
) -> Model:
    """Return `model` with the encoding that `refresh_model` needs, if it has none.

    The texts of the listings that it shares with `listings` are embedded again. Their PCA is then
    rotated onto the stored projections, since listings may have been removed or edited.

    Args:
        model: A model of any format.
        listings: The newest listings, with their raw texts.
        cleaning: The text settings that `model` was trained with.
    """
    features, settings = model.features, model.features.settings
    if len(features.text_hashes):
        return model
    log.info("The live release has an older format, so all listing texts are embedded once.")
    text_columns = {*cleaning.listing_columns, *settings.text}
    columns = tuple(name for name in listings.columns if name in text_columns)
    features = replace(features, encoding=FeatureEncoding(text_columns=columns))
    require_model_columns(features, listings)
    indices = features.listing_ids.get_indices(listings[LISTING_ID])
    shared, indices = listings.filter(indices != UNKNOWN_INDEX), indices[indices != UNKNOWN_INDEX]
    embeddings = embed_with_encoder(features, shared, cleaning)
    encoding = fit_feature_encoding(
        features.catalogue, features.is_listed, embeddings.vectors, settings
    )
    # A hash of 0 matches no text, so the refresh embeds that listing again.
    text_hashes = np.zeros(len(features.catalogue), np.uint64)
    if len(shared):
        _, projections, search_vectors = encode_texts(embeddings, encoding, settings)
        cosines = np.vecdot(search_vectors, features.search_vectors[indices], dtype=np.float32)
        is_unchanged = cosines >= MIN_UNCHANGED_COSINE
        text_hashes[indices] = hash_listing_texts(shared, columns) * is_unchanged
        encoding = _align_components(
            encoding, projections[is_unchanged], features.text[indices[is_unchanged]]
        )
    return replace(model, features=replace(features, encoding=encoding, text_hashes=text_hashes))


def _align_components(
    encoding: FeatureEncoding, projections: np.ndarray, stored_projections: np.ndarray
) -> FeatureEncoding:
    """Solve the orthogonal Procrustes problem for each text feature's block of columns."""
    components, start = {}, 0
    for name, matrix in encoding.text_components.items():
        block = slice(start, start := start + matrix.shape[1])
        left, _, right = np.linalg.svd(projections[:, block].T @ stored_projections[:, block])
        components[name] = matrix @ left @ right
    return replace(encoding, text_components=components)
