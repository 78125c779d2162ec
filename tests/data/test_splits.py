import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core.data.splits import get_cutoff_date, split_at_cutoff, split_leave_last_out
from tests.evaluation.frames import get_id_pairs, make_date, make_stays

STAY_ROWS_STRATEGY = st.lists(
    st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(0, 20)), unique=True, max_size=30
)


def test_default_test_period_ends_with_the_newest_stay():
    dates = make_stays((1, 1, 0), (1, 2, 29))["date"]
    assert get_cutoff_date(dates, horizon_days=10) == make_date(20)
    assert get_cutoff_date(dates, horizon_days=10, cutoff=make_date(3)) == make_date(3)


def test_target_is_a_returning_guests_first_new_listing():
    split = split_at_cutoff(
        make_stays(
            *[
                (1, 10, 0),
                (1, 10, 11),
                (1, 30, 12),
                (1, 20, 13),
            ],  # A repeat, then two new listings.
            *[(2, 10, 9), (2, 10, 10)],  # Only a repeat.
            *[(3, 10, 10), (3, 20, 11)],  # No stay before the cutoff.
            *[(4, 10, 0), (4, 20, 15)],  # Returns after the test period.
            *[(5, 10, 0), (5, 99, 10)],  # Returns to a cold-start listing.
        ),
        horizon_days=5,
        cutoff=make_date(10),
    )
    assert get_id_pairs(split.training) == [(1, 10), (2, 10), (4, 10), (5, 10)]
    assert get_id_pairs(split.trips) == [(1, 30), (5, 99)]
    assert split.repeat_guest_count == 1


def test_leave_last_out_excludes_a_held_out_repeat_from_train_and_test():
    split = split_leave_last_out(
        make_stays((1, 20, 5), (1, 10, 0), (2, 10, 0), (2, 10, 9), (3, 30, 9))
    )
    assert get_id_pairs(split.training) == [(1, 10), (2, 10), (3, 30)]
    assert get_id_pairs(split.trips) == [(1, 20)]
    assert (split.repeat_guest_count, split.cutoff) == (1, None)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(STAY_ROWS_STRATEGY, st.integers(1, 30))
def test_targets_are_unvisited_listings_of_training_guests_in_any_row_order(rows, horizon_days):
    for split_stays in (split_leave_last_out, lambda frame: split_at_cutoff(frame, horizon_days)):
        split = split_stays(make_stays(*rows))
        assert split.trips["guest_id"].is_unique().all()
        assert set(split.trips["guest_id"]) <= set(split.training["guest_id"])
        assert not set(get_id_pairs(split.trips)) & set(get_id_pairs(split.training))
        assert split.trips.equals(split_stays(make_stays(*reversed(rows))).trips)
        if split.cutoff:
            assert (split.training["date"] < split.cutoff).all()
            assert (split.trips["date"] >= split.cutoff).all()


def test_targets_exclude_placeholder_guests_and_non_candidates():
    rows = make_stays(
        (1, 1, 0), (1, 2, 10), (1, 3, 11), (2, 1, 0), (2, 2, 10), (9, 1, 0), (9, 3, 10)
    )
    rows = rows.with_columns(placeholder=pl.col("guest_id") == 9)
    candidate_ids = pl.Series([1, 3])
    assert get_id_pairs(split_at_cutoff(rows, 5, make_date(10), candidate_ids).trips) == [(1, 3)]
    assert get_id_pairs(split_leave_last_out(rows, candidate_ids).trips) == [(1, 3)]


def test_undated_booking_is_not_a_test_case():
    rows = make_stays((1, 1, 0), (1, 2, 10), (2, 1, 0), (2, 3, 10))
    rows = rows.with_columns(undated=pl.col("listing_id") == 3)
    for split in (split_at_cutoff(rows, 5, make_date(10)), split_leave_last_out(rows)):
        assert get_id_pairs(split.trips) == [(1, 2)]


def test_stars_are_masked_until_check_out():
    bookings = make_stays((1, 1, 0), (2, 1, 0), (3, 1, 0)).with_columns(
        stars=5.0, check_out=pl.Series([make_date(9), make_date(10), None])
    )
    assert split_at_cutoff(bookings, 5, make_date(10)).training["stars"].to_list() == [5, None, 5]


def test_events_are_limited_to_each_guests_training_period():
    rows = make_stays((1, 1, 5), (1, 2, 12), (2, 1, 0))
    events = make_stays((1, 7, 4), (1, 8, 9), (1, 9, 10), (2, 9, 20)).cast({"guest_id": pl.String})
    cutoff_events = split_at_cutoff(rows, 5, make_date(10)).filter_to_training_period(events)
    assert get_id_pairs(cutoff_events) == [("1", 7), ("1", 8)]
    leave_last_out_events = split_leave_last_out(rows).filter_to_training_period(events)
    assert get_id_pairs(leave_last_out_events) == [("1", 7), ("2", 9)]


def test_sampling_is_seeded_and_counts_unsampled_test_cases():
    split = split_leave_last_out(
        make_stays(*[(guest_id, day, day) for guest_id in range(50) for day in (1, 2)])
    )
    sample = split.sample_test_cases(10, seed=0)
    assert (len(sample.trips), sample.unsampled_count) == (10, 40)
    assert sample.trips.equals(split.sample_test_cases(10, seed=0).trips)
    assert not sample.trips.equals(split.sample_test_cases(10, seed=1).trips)
    assert split.sample_test_cases(50, seed=0).trips.equals(split.trips)
