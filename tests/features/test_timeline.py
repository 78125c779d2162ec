import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core.features.timeline import Timeline

KEYS = st.integers(0, 4)
DAYS = st.integers(0, 20_000)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(KEYS, DAYS)), KEYS, DAYS)
def test_aggregates_include_only_events_strictly_before_the_day(events, key, as_of_day):
    keys, days = np.array(events, np.int64).reshape(-1, 2).T
    timeline = Timeline(keys, days)
    age_days = as_of_day - days[(keys == key) & (days < as_of_day)]

    past_events = timeline.before(np.array([key]), as_of_day)

    assert past_events.total()[0] == len(age_days)
    assert timeline.count_before(np.array([key]), np.array([as_of_day]))[0] == len(age_days)
    expected_decayed_sum = (0.5 ** (age_days / 90)).sum()
    assert past_events.total(90)[0] == pytest.approx(expected_decayed_sum, rel=1e-4, abs=1e-6)
    assert past_events.days_since[0] == (age_days.min() if len(age_days) else 0)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(KEYS, DAYS, st.integers(-3, 3))))
def test_full_scan_matches_binary_search(events):
    keys, days, values = np.array(events, np.int64).reshape(-1, 3).T
    timeline = Timeline(keys, days, values)
    as_of_day = int(days.max(initial=0)) + 3

    # A scalar day after all events selects the full scan.
    actual = timeline.before(np.arange(6), as_of_day)
    expected = timeline.before(np.arange(6), np.full(6, as_of_day))

    assert np.array_equal(actual.days_since, expected.days_since)
    for half_life in (90, np.inf):
        np.testing.assert_allclose(actual.total(half_life), expected.total(half_life), atol=1e-5)
