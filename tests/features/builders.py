"""Build small datasets from hand-written stays at the demo's listings, and query them.

An interaction is written as a tuple `(guest_id, listing_index, day_offset)`.
"""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl

from revue_core.features.guest_histories import build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.settings import PairSettings

BASE_DATE = date(2024, 6, 1)


def make_date(day_offset):
    return BASE_DATE + timedelta(days=day_offset)


def build_interactions(features, interactions, **columns):
    """Build a frame of `interactions`, with the lists in `columns` as extra columns."""
    guest_ids, listing_indices, day_offsets = zip(*interactions, strict=True)
    frame = pl.DataFrame(
        {
            "guest_id": guest_ids,
            "listing_id": features.listing_ids.get_ids(list(listing_indices)),
            "date": map(make_date, day_offsets),
        }
    )
    return frame.with_columns(pl.Series(name, values) for name, values in columns.items())


def build_dataset(features, stays, events=None, cross_market_stays=None, **columns):
    """Build a dataset from the tuples in `stays`. Stars and language are null by default."""
    default_columns = {
        "stars": pl.Series([None] * len(stays), dtype=pl.Float32),
        "language": pl.Series([None] * len(stays), dtype=pl.String),
    }
    frame = build_interactions(features, stays, **(default_columns | columns))
    return InteractionDataset(features, frame, events, cross_market_stays)


def override_listings(features, **columns):
    """Replace the leading values of catalogue columns with the lists in `columns`."""
    catalogue = features.catalogue
    for name, values in columns.items():
        head = pl.Series(name, values, catalogue.schema.get(name))
        catalogue = catalogue.with_columns(pl.concat([head, catalogue[name][len(values) :]]))
    return replace(features, catalogue=catalogue)


def build_guest_history(dataset, guest_id, as_of_offset=None):
    """Build one guest's history as of a day offset, or by default as of serving time."""
    as_of_day = dataset.as_of_day
    if as_of_offset is not None:
        as_of_day = (make_date(as_of_offset) - date(1970, 1, 1)).days
    return build_histories(dataset, dataset.guest_ids.get_indices(guest_id), np.array([as_of_day]))


def compute_features(dataset, signal_name, guest_id, listing_indices, as_of_offset=None):
    """Compute one signal's features, as a list of one value per listing for each feature name."""
    extractor = PairFeatureExtractor(dataset, PairSettings(signals=(signal_name,)))
    history = build_guest_history(dataset, guest_id, as_of_offset)
    candidates = np.array([listing_indices])
    values = extractor(history, candidates, np.zeros(candidates.shape))[0].T.tolist()
    return dict(zip(extractor.names, values, strict=True))


def get_top_reason(dataset, signal_name, guest_id, listing_index):
    """Get the first explanation of a pair whose score only that signal has raised, or None."""
    extractor = PairFeatureExtractor(dataset, PairSettings(signals=(signal_name,)))
    history = build_guest_history(dataset, guest_id)
    lifts = {signal_name: np.ones((1, 1))}
    (explanations,) = extractor.explain(history, np.array([[listing_index]]), lifts)
    return next(iter(explanations), None)
