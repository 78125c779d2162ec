"""Small hand-written datasets for tests of training."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.ranking.ranking_artefacts import RankerDataset, Triplets
from revue_core.ranking.settings import TripletSettings

FIRST_DATE = date(2020, 1, 1)


def replace_stays(dataset, stays):
    """Return `dataset`'s listings with `stays` of (guest id, listing index, days after start)."""
    guest_ids, listing_indices, day_offsets = zip(*stays, strict=True)
    frame = pl.DataFrame({"guest_id": guest_ids}).with_columns(
        listing_id=dataset.listing_ids.get_ids(np.array(listing_indices)),
        date=pl.Series([FIRST_DATE + timedelta(int(offset)) for offset in day_offsets]),
        stars=pl.lit(None, pl.Float32),
        language=pl.lit(None, pl.String),
    )
    return InteractionDataset(dataset.features, frame)


def make_ranker_dataset(listing_indices, pair_features, feature_names, cold_start_fraction=0.0):
    """Return a ranker dataset with one guest per row of `listing_indices`."""
    list_count = len(listing_indices)
    triplets = Triplets(
        guest_indices=np.arange(list_count),
        as_of_days=np.arange(list_count),
        listing_indices=listing_indices,
        affinities=pair_features[..., 0],
        distinct_stay_count=list_count,
        settings=TripletSettings(),
        towers_digest="",
        cold_start_fraction=cold_start_fraction,
    )
    return RankerDataset(
        triplets=triplets,
        pair_features=pair_features.astype(np.float32),
        feature_names=feature_names,
        settings=None,
        signals=(),
        initial_weights=(0,) * len(feature_names),
    )
