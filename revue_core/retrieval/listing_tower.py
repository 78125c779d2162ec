"""The listing tower's forward pass, on tensors in training and on NumPy arrays afterwards."""

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.retrieval.fixed_encodings import compute_fixed_encodings
from revue_core.retrieval.retrieval_artefacts import Towers
from revue_core.training.array_backend import (
    Array,
    Network,
    build_frozen_module,
    gather_rows,
    get_array_namespace,
    normalise_l2,
)
from revue_core.training.listing_inputs import embed_listing_features, get_listing_arrays

LISTINGS_PER_BATCH = 1024


def compute_listing_embeddings(tower: Network, listing_indices: Array) -> Array:
    """Run a `ListingTower`, or its frozen weights with the same buffers attached."""
    xp = get_array_namespace(listing_indices)
    vectors = tower.fixed_encodings[listing_indices]
    if tower.collaborative is not None:
        vectors = xp.concat([vectors, tower.collaborative([listing_indices[:, None]])], axis=1)
    vectors = vectors * gather_rows(xp.exp(tower.log_gains)[:, None], tower.column_groups)[:, 0]
    if tower.layers is None:
        return vectors
    outputs = tower.layers(embed_listing_features(tower.inputs, listing_indices))
    # Under mixed precision, the layers of a torch module return half-precision values.
    outputs = outputs if xp is np else outputs.float()
    return xp.concat([normalise_l2(outputs), vectors], axis=1)


def encode_listings(dataset: InteractionDataset, towers: Towers) -> np.ndarray:
    """Return the listing tower's output for every listing. It does not need torch."""
    tower = build_frozen_module(towers.weights).listing_tower
    if towers.encoding_basis:
        encodings = compute_fixed_encodings(dataset, towers.settings, towers.encoding_basis)
    else:
        encodings = dataset.derived(compute_fixed_encodings, towers.settings)
    tower.fixed_encodings, group_widths = encodings
    widths = list(group_widths.values())
    if towers.has_collaborative:
        widths.append(towers.settings.collaborative_dim)
    tower.column_groups = np.arange(len(widths)).repeat(np.array(widths, int))
    if towers.has_layers:
        vars(tower.inputs).update(get_listing_arrays(dataset))
    starts = range(LISTINGS_PER_BATCH, dataset.listing_count, LISTINGS_PER_BATCH)
    batches = np.split(np.arange(dataset.listing_count), starts)
    return np.vstack([compute_listing_embeddings(tower, batch) for batch in batches])
