"""Queries without dates apply the calendar's availability and stay-length limits."""

from dataclasses import replace
from datetime import date, timedelta

import polars as pl
import pytest

from revue_core import Filter, Recommender, Settings
from revue_core.data.dump import read_calendar
from revue_core.evaluation.gate import checks
from revue_core.releases.publishing import publish_release
from revue_core.serving.export import write_export
from revue_core.serving.settings import ExportSettings

# By case: the free nights out of 90, the maximum stay in the calendar, and the maximum stay in
# the catalogue. An "absent" listing has no row in the calendar.
CASES = {
    "open": (range(90), 365, 365),
    "fully_booked": ([], 365, 365),
    "capped": (range(90), 28, 365),
    "extended": (range(90), 365, 28),
    "fragmented": ([night for night in range(90) if night % 7], 365, 365),
    "absent": (None, None, 365),
    "absent_capped": (None, None, 28),
}


@pytest.fixture(scope="module")
def listing_ids(demo_model):
    return dict(zip(CASES, demo_model.city.listing_ids.ids, strict=False))


@pytest.fixture(scope="module")
def recommender(demo_model, listing_ids, tmp_path_factory):
    max_nights_by_id = {listing_ids[case]: limits[2] for case, limits in CASES.items()}
    catalogue = demo_model.features.catalogue.with_columns(
        bookable=True,
        minimum_nights=1.0,
        maximum_nights=pl.col("listing_id").replace_strict(max_nights_by_id, default=365.0),
    )
    # The minimum stay alternates, so that consecutive free nights lie in different spans.
    rows = [
        (
            listing_ids[case],
            date(2026, 1, 1) + timedelta(night),
            night in free_nights,
            1 + night % 2,
            max_nights,
        )
        for case, (free_nights, max_nights, _) in CASES.items()
        if free_nights is not None
        for night in range(90)
    ]
    columns = ["listing_id", "date", "available", "minimum_nights", "maximum_nights"]
    calendar = read_calendar(pl.DataFrame(rows, columns, orient="row"), catalogue)
    features = replace(demo_model.features, catalogue=catalogue)
    lake = tmp_path_factory.mktemp("lake")
    publish_release(lake, replace(demo_model, features=features, calendar=calendar), Settings())
    return Recommender.open(lake)


@pytest.mark.parametrize(
    ("conditions", "excluded_cases"),
    [
        ({}, {"fully_booked"}),
        ({"include_unbookable": True}, set()),
        ({"nights": 6}, {"fully_booked"}),
        ({"nights": 7}, {"fully_booked", "fragmented"}),
        ({"nights": 28}, {"fully_booked", "fragmented"}),
        ({"nights": 60}, {"fully_booked", "fragmented", "capped", "absent_capped"}),
        ({"nights": 120}, {"fully_booked", "fragmented", "capped", "absent_capped"}),
        ({"nights": 60, "include_unbookable": True}, {"capped", "absent_capped"}),
    ],
)
def test_undated_queries_return_only_bookable_listings(
    recommender, listing_ids, conditions, excluded_cases
):
    where = Filter(only=listing_ids.values(), include_stayed=True, **conditions)
    guest = recommender.guests(min_stays=2)[0]
    other_listing = recommender.catalogue.ids.ids[-1]
    for results in [
        recommender.recommend(guest, where=where),
        recommender.recommend(-1, where=where),
        recommender.recommend_for_stays([other_listing], where=where),
        recommender.similar(other_listing, where=where),
        recommender.search("a garden", where=where, guest=guest),
    ]:
        returned_ids = set(results["listing_id"])
        assert {case for case in CASES if listing_ids[case] not in returned_ids} == excluded_cases


@pytest.mark.parametrize("rules", [{}, {"max_share": 0.9}])
def test_export_omits_listing_without_free_night(recommender, listing_ids, tmp_path, rules):
    settings = ExportSettings(k=5, where=Filter(only=listing_ids.values()), **rules)
    write_export(recommender, tmp_path / "top.parquet", settings)
    exported = set(pl.read_parquet(tmp_path / "top.parquet")["listing_id"])
    assert exported == set(listing_ids.values()) - {listing_ids["fully_booked"]}


def test_gate_rejects_calendar_without_any_free_night(recommender):
    calendar = recommender.model.calendar
    calendar = replace(calendar, spans=calendar.spans.clear(), uncovered_ids=())
    assert not checks.check_bookable_listings(replace(recommender.model, calendar=calendar)).passed
