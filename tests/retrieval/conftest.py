from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from revue_core.features.guest_histories import build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.retrieval.index_building import build_index
from revue_core.retrieval.retriever import Retriever
from revue_core.retrieval.tower_training import train_towers
from revue_core.settings import override_settings

CATALOGUE_COPIES = 30
HOTEL_COUNT = 4
ROOMS_PER_HOTEL = 400
QUERY_COUNT = 200


@pytest.fixture(scope="session")
def hotel_rooms(demo_model):
    """The listing indices of `large_index`'s hotels, with a row of identical rooms per hotel."""
    listing_count = CATALOGUE_COPIES * len(demo_model.features.ids)
    room_indices = np.arange(listing_count - HOTEL_COUNT * ROOMS_PER_HOTEL, listing_count)
    return room_indices.reshape(HOTEL_COUNT, ROOMS_PER_HOTEL)


@pytest.fixture(scope="session")
def large_dataset(demo_model, hotel_rooms):
    """Enough copies of the demo's listings for HNSW search.

    The hotels' rooms and a sixth of the copies have no coordinate jitter.
    """
    features = demo_model.features
    rng = np.random.default_rng(0)
    source_rows = np.tile(np.arange(len(features.ids)), CATALOGUE_COPIES)
    listing_count = len(source_rows)
    jitter = rng.normal(0, 0.01, (2, listing_count)) * (rng.random(listing_count) > 1 / 6)
    source_rows[hotel_rooms] = np.arange(HOTEL_COUNT)[:, None]
    jitter[:, hotel_rooms] = 0
    catalogue = features.catalogue[source_rows].with_columns(
        listing_id=np.arange(listing_count),
        host_id=pl.col("host_id") + 10**6 * (np.arange(listing_count) // ROOMS_PER_HOTEL),
        latitude=pl.col("latitude") + jitter[0],
        longitude=pl.col("longitude") + jitter[1],
    )
    features = replace(
        features,
        catalogue=catalogue,
        sparse={name: codes[source_rows] for name, codes in features.sparse.items()},
        dense=features.dense[source_rows],
        text=features.text[source_rows],
    )
    random_listings = rng.choice(listing_count, len(demo_model.stays))
    return InteractionDataset(features, demo_model.stays.with_columns(listing_id=random_listings))


@pytest.fixture(scope="session")
def linear_towers(demo_model, demo_settings, large_dataset):
    """Towers with only linear weights, which were fitted to the demo and fit any catalogue."""
    settings = override_settings(demo_settings, towers={"min_examples_for_layers": 10**6})
    towers = train_towers(demo_model.city, settings.towers, settings.compute)
    return replace(towers, dataset_digest=large_dataset.digest)


@pytest.fixture(scope="session")
def large_index(demo_model, large_dataset, linear_towers):
    return build_index(large_dataset, linear_towers, demo_model.index.settings)


@pytest.fixture(scope="session")
def query_vectors(large_dataset, linear_towers, large_index):
    as_of_days = np.full(QUERY_COUNT, large_dataset.as_of_day)
    histories = build_histories(large_dataset, np.arange(QUERY_COUNT), as_of_days)
    return Retriever(large_dataset, linear_towers, large_index).encode_queries(histories)
