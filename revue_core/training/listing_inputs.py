"""Embed a listing's features as one input vector, for the listing tower and the ranker."""

from itertools import pairwise

import numpy as np

from revue_core.common.serialization import NamedArrays
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING
from revue_core.features.timeline import MAX_DAY
from revue_core.training.array_backend import Array, Network, get_array_namespace


def get_listing_arrays(dataset: InteractionDataset) -> NamedArrays:
    """Return the feature arrays that `embed_listing_features` reads, keyed by attribute name."""
    codes_by_feature = dict(dataset.features.sparse)
    if "listing_id" in codes_by_feature:
        # Mask the ids of cold-start listings, whose embeddings have no positive to learn from.
        has_stays = dataset.first_review_day[:, None] < MAX_DAY
        id_codes = codes_by_feature["listing_id"]
        codes_by_feature["listing_id"] = np.where(has_stays, id_codes, PADDING)
    slot_counts = [codes.shape[1] for codes in codes_by_feature.values()]
    return {
        "codes": np.hstack(list(codes_by_feature.values())),
        "slot_offsets": np.cumsum([0, *slot_counts]),
        "dense": dataset.features.dense,
        "text": dataset.features.text,
    }


def embed_listing_features(inputs: Network, listing_indices: Array) -> Array:
    """Concatenate pooled sparse embeddings, layer-normalised dense features and text vectors.

    Args:
        inputs: A `ListingInputs` module, or its frozen weights with `get_listing_arrays` attached.
        listing_indices: The listings to embed.
    """
    codes = inputs.codes[listing_indices]
    slot_ranges = pairwise(inputs.slot_offsets.tolist())
    sparse = inputs.tables([codes[:, start:stop] for start, stop in slot_ranges])
    dense = inputs.dense_norm(inputs.dense[listing_indices])
    text = inputs.text[listing_indices]
    return get_array_namespace(listing_indices).concat([sparse, dense, text], axis=1)
