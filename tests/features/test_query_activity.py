from dataclasses import replace

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core.features.guest_histories import build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.query_activity import (
    LISTING_INDEX,
    SEGMENT_ID,
    build_histories_with_activity,
)
from revue_core.features.query_context import QueryContext
from revue_core.features.settings import PairSettings
from tests.features.builders import build_dataset, build_interactions, make_date

GUEST_IDS = [1, 2]
# Tuples of guest id, listing index, day offset, and whether it is a view rather than a stay.
INTERACTIONS = st.lists(
    st.tuples(st.integers(1, 2), st.integers(0, 5), st.integers(-30, 0), st.booleans()),
    min_size=1,
    max_size=60,
    unique=True,
)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(INTERACTIONS, st.data())
def test_query_activity_yields_the_same_features_as_stored_rows(demo_dataset, interactions, data):
    features = demo_dataset.features
    listing_indices = [listing_index for _, listing_index, _, _ in interactions]
    frame = build_interactions(
        features,
        [interaction[:3] for interaction in interactions],
        kind=["view" if is_view else "stay" for *_, is_view in interactions],
        stars=[float(index) for index in listing_indices],
        party_size=listing_indices,
    ).with_columns(pl.col("stars").cast(pl.Float32), pl.Series(LISTING_INDEX, listing_indices))
    # A third guest's stay sets the same as-of day in both datasets.
    newest_stay = build_dataset(features, [(9, 0, 0)], party_size=[2]).stays

    def build_dataset_from_rows(rows):
        stays = pl.concat([newest_stay, rows.filter(kind="stay")], how="diagonal_relaxed")
        return InteractionDataset(features, stays, rows.filter(kind="view"))

    stored_count = data.draw(st.integers(0, len(interactions)))
    dataset = build_dataset_from_rows(frame)
    partial_dataset = build_dataset_from_rows(frame[:stored_count])
    activity = frame[stored_count:].with_columns((pl.col("guest_id") - 1).alias(SEGMENT_ID))
    merged_histories = build_histories_with_activity(
        partial_dataset, partial_dataset.guest_ids.get_indices(GUEST_IDS), activity
    )
    recent_views = activity.filter(pl.col("date") >= make_date(-1), kind="view")
    is_in_session = [guest_id in recent_views["guest_id"] for guest_id in GUEST_IDS]
    assert merged_histories.context.is_in_session.tolist() == is_in_session
    moments = np.where(is_in_session, dataset.as_of_day * 86_400.0, np.nan)
    context = replace(QueryContext.create_unknown(2), moments=moments)
    stored_histories = build_histories(
        dataset, dataset.guest_ids.get_indices(GUEST_IDS), np.full(2, dataset.as_of_day), context
    )

    signals = "position", "host", "likeness", "text", "bookings", "events"
    extractor = PairFeatureExtractor(dataset, PairSettings(signals=signals))
    candidates = np.arange(8).reshape(2, 4)
    affinity = np.zeros(candidates.shape)
    expected = extractor(stored_histories, candidates, affinity)
    actual = extractor(merged_histories, candidates, affinity)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
