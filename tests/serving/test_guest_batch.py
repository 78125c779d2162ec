"""The sources of a guest's history: stays, events, other markets and the query's `activity`."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core import Filter, Recommender
from revue_core.common.errors import QueryError
from revue_core.model.refresh import replace_interactions


def test_guests_with_only_events_or_cross_market_stays_get_personalised_lists(agency):
    results = agency.recommend(["browser", "traveller", "nobody"], explain=True)
    lists = results.group_by("source", "guest_id", maintain_order=True).agg("listing_id")
    assert lists["source"].to_list() == ["personal", "personal", "popular"]
    assert lists["listing_id"].n_unique() == 3
    assert "browser" in agency.guests(min_stays=0)
    assert "browser" not in agency.guests()


@settings(derandomize=True, deadline=None, max_examples=12)
@given(index=st.integers(0, 40), stored_stay_count=st.integers(0, 2), include_stayed=st.booleans())
def test_activity_returns_same_results_as_stored_history(
    agency, index, stored_stay_count, include_stayed
):
    """One guest's stored history is truncated, and the guest "clone" stores all of it."""
    model = agency.model
    guest_id = agency.guests(min_stays=3)[index]
    cutoff = model.stays.filter(guest_id=guest_id)["date"].sort()[stored_stay_count]
    is_truncated = (pl.col("guest_id") == guest_id) & (pl.col("date") >= cutoff)

    def truncate_and_clone(interactions):
        cloned_rows = interactions.filter(guest_id=guest_id).with_columns(guest_id=pl.lit("clone"))
        return pl.concat([interactions.filter(~is_truncated), cloned_rows])

    stays = truncate_and_clone(model.stays)
    events = truncate_and_clone(model.events)
    recommender = Recommender(replace_interactions(model, stays, events))
    activity = (
        pl.concat([stays.with_columns(kind=pl.lit("stay")), events], how="diagonal_relaxed")
        .filter(guest_id="clone")
        .with_columns(guest_id=pl.lit(guest_id))
    )
    where = Filter(include_stayed=include_stayed)
    actual = recommender.recommend(guest_id, 30, where, activity=activity, explain=True)
    expected = recommender.recommend("clone", 30, where, explain=True)
    assert actual["listing_id", "reasons"].equals(expected["listing_id", "reasons"])
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-3)
    assert not actual["score"].equals(recommender.recommend(guest_id, 30, where)["score"])


@pytest.fixture
def recent_stay(agency):
    stay_date = agency.model.stays["date"].max() + timedelta(3)
    return {"guest_id": "new", "listing_id": 7, "kind": "Stay", "date": stay_date}


def test_activity_with_unknown_listing_or_kind_is_skipped_with_notice(agency, recent_stay):
    activity = [
        recent_stay,
        recent_stay | {"listing_id": "unknown"},
        recent_stay | {"kind": "share"},
        recent_stay | {"guest_id": 1},
    ]
    notices = []
    results = agency.recommend("new", 1000, activity=activity, notify=notices.append)
    assert results.equals(agency.recommend("new", 1000, activity=[recent_stay]))
    assert results["source"][0] == "personal"
    expected_values = [{"listing_ids": ["unknown"]}, {"kinds": ["share"]}]
    assert [notice.values for notice in notices] == expected_values


def test_stay_in_activity_excludes_its_listing_but_view_does_not(agency, recent_stay):
    view = recent_stay | {"kind": "view"}
    assert "7" not in agency.recommend("new", 1000, activity=[recent_stay])["listing_id"]
    assert "7" in agency.recommend("new", 1000, activity=[view])["listing_id"]


def test_recommend_for_stays_skips_unknown_listing_with_notice(agency):
    notices = []
    results = agency.recommend_for_stays(["7", "unknown"], notify=notices.append)
    assert results.equals(agency.recommend_for_stays("7"))
    assert [notice.values for notice in notices] == [{"listing_ids": ["unknown"]}]


@pytest.mark.parametrize(
    "invalid_field", [{"date": "03/04/2025"}, {"date": None}, {"stars": 9}, {"listing_id": 7.0}]
)
def test_invalid_activity_record_raises_query_error(agency, recent_stay, invalid_field):
    with pytest.raises(QueryError, match="activity"):
        agency.recommend("new", activity=[recent_stay, recent_stay | invalid_field])
