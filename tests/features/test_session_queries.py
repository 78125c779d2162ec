"""The moments of in-session queries, and what a query at a moment may see."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from revue_core.features.dropout import build_training_histories
from revue_core.features.guest_histories import build_histories, find_visited_listings
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.leak_trials import truncate_dataset
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.session_moments import find_session_moments
from revue_core.features.settings import PairSettings
from revue_core.features.training_examples import sample_training_examples
from revue_core.serving.guest_batch import look_up_guests
from tests.features.builders import build_dataset, build_interactions

MIDNIGHT = datetime(2024, 6, 1)


def make_times(*hours):
    times = [None if hour is None else MIDNIGHT + timedelta(hours=hour) for hour in hours]
    return pl.Series(times, dtype=pl.Datetime("us"))


def find_queries(features, views, bookings, has_booking_times=True):
    """Map (target, is_discovery) to the query's hour. A row is (listing index, hour) of guest 1."""

    def to_interactions(rows):
        return [(1, listing_index, int(hour // 24)) for listing_index, hour in rows]

    events = build_interactions(features, to_interactions(views), kind=["view"] * len(views))
    events = events.with_columns(timestamp=make_times(*(hour for _, hour in views)))
    times = make_times(*(hour if has_booking_times else None for _, hour in bookings))
    dataset = build_dataset(features, to_interactions(bookings), events, timestamp=times)
    queries = find_session_moments(dataset, max_lead_days=180)
    targets = dataset.stay_listing_indices[queries.stay_indices].tolist()
    hours = (queries.moments - MIDNIGHT.replace(tzinfo=UTC).timestamp()) / 3600
    return dict(zip(zip(targets, queries.is_discovery.tolist(), strict=True), hours, strict=True))


def test_queries_precede_the_booking_and_the_first_view_of_its_listing(demo_dataset):
    views = [(3, 9), (4, 10), (5, 11), (6, 12), (5, 13), (5, 14), (7, 15)]
    assert find_queries(demo_dataset.features, views, [(5, 14)]) == {(5, False): 13, (5, True): 10}


@pytest.mark.parametrize("later_views", [[], [(5, 9.75), (8, 10)], [(8, 10.25)]])
def test_without_a_booking_time_the_target_need_not_be_the_last_view(demo_dataset, later_views):
    views = [(4, 8.75), (5, 9), (6, 9.25), (7, 9.5), *later_views]
    queries = find_queries(demo_dataset.features, views, [(5, 14)], False)
    assert queries == {(5, False): 9.5, (5, True): 8.75}


def test_without_a_booking_time_no_visit_after_the_first_view_is_used(demo_dataset):
    views = [(3, 9), (4, 10), (5, 11), (6, 12), (5, 13)]
    queries = find_queries(demo_dataset.features, views, [(5, 14), (8, 15)], False)
    assert queries == {(5, False): 11, (5, True): 10}


def test_a_session_may_cross_midnight_or_end_with_another_booking(demo_dataset):
    views = [(3, 23), (4, 23.5)]
    queries = find_queries(demo_dataset.features, views, [(3, 24.5), (4, 25), (9, 100)])
    assert queries == {(3, False): 23.5, (4, False): 24.5, (4, True): 23}


@pytest.fixture(scope="module")
def session_examples(full_dataset):
    examples = sample_training_examples(full_dataset, 5000, 180, np.random.default_rng(0))
    assert 1000 < examples.context.is_in_session.sum() < len(examples) - 1000
    return examples[examples.context.is_in_session]


def test_history_of_an_example_ends_at_its_moment_and_lacks_its_target(
    full_dataset, session_examples
):
    examples, moments = session_examples, session_examples.context.moments
    queries = full_dataset, examples.guest_indices, examples.as_of_days
    histories = build_training_histories(*queries, examples.context)
    assert histories.events.lengths.all()
    for segments in (histories, histories.events):
        assert (segments.timestamps <= moments[segments.segment_ids]).all()
        same_day = (
            segments.records.days[segments.record_indices] == queries[2][segments.segment_ids]
        )
        assert same_day.any()
    segment_ids, visited_listings = find_visited_listings(*queries, moments)
    assert (visited_listings != examples.listing_indices[segment_ids]).all()


def compute_all_features(dataset, histories):
    candidates = np.arange(dataset.listing_count)[None]
    extractor = PairFeatureExtractor(dataset, PairSettings())
    return extractor(histories, candidates, np.zeros(candidates.shape))


def test_features_of_an_example_equal_those_of_its_query_with_activity(
    full_dataset, session_examples
):
    """The release ends on the day before, and the day's rows up to the moment are its activity."""
    example = session_examples[-200:-199]
    (day,), (moment,) = example.as_of_days, example.context.moments
    guest_id = full_dataset.guest_ids.get_ids(example.guest_indices).item()
    histories = build_histories(
        full_dataset, example.guest_indices, example.as_of_days, example.context
    )
    release = truncate_dataset(full_dataset, day)
    activity = truncate_dataset(full_dataset, day, moment).events.filter(
        pl.col("date").to_physical() == day, guest_id=guest_id
    )

    _, batch = look_up_guests(release, guest_id, activity.reverse())

    assert batch.histories.context.moments == pytest.approx([moment], abs=1e-3)
    np.testing.assert_allclose(
        compute_all_features(release, batch.histories.with_context(example.context)),
        compute_all_features(full_dataset, histories),
        atol=1e-3,
    )


def test_a_dataset_without_events_gets_only_the_session_features_with_start_weights(demo_dataset):
    signals = PairSettings(signals=("session", "interest", "coviews"))
    extractor = PairFeatureExtractor(demo_dataset, signals)
    assert all(extractor.start_weights)
    assert [spec.name for spec in extractor.signal_specs] == ["session"]


def test_a_ranker_that_was_trained_with_events_loads_without_any(full_dataset):
    trained = PairFeatureExtractor(full_dataset, PairSettings(signals=("interest", "coviews")))
    dataset = InteractionDataset(full_dataset.features, full_dataset.stays)
    extractor = PairFeatureExtractor(dataset, PairSettings(), trained.signal_specs, trained.names)
    _, batch = look_up_guests(
        dataset, "visitor", [{"listing_id": dataset.listing_ids.ids[1], "kind": "view"}]
    )
    assert np.isfinite(extractor(batch.histories, np.arange(9)[None], np.zeros((1, 9)))).all()
