"""Filters on amenities, dates and custom columns, and the notices of empty results."""

from datetime import timedelta
from itertools import chain

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from revue_core import Filter
from revue_core.common.errors import QueryError
from revue_core.search.amenity_matching import AmenityMatcher
from tests.serving.agency import FIRST_NIGHT, NIGHT_COUNT, UNLISTED_INDICES, build_free_nights
from tests.serving.catalogue_helpers import build_recommender_with_columns

DATES_AFTER_CALENDAR = {
    "check_in": FIRST_NIGHT + timedelta(NIGHT_COUNT),
    "check_out": FIRST_NIGHT + timedelta(NIGHT_COUNT + 1),
}
VARIANTS = {
    "Hot tub": ["Hot tub", "Private hot tub - available all year, open 24 hours", "Jacuzzi"],
    "Air conditioning": ["Central air conditioning", "Window AC unit", "AC - split type system"],
    "POOL": ["Pool", "Shared outdoor pool - heated, pool toys"],
    "Parking": ["Free parking on premises", "Paid parking lot", "Free carport – 1 space"],
    "Dryer": ["Free dryer – In unit", "Washer/dryer"],
    "Hot water": ["Hot water"],
    "Coffee": ["Coffee"],
    "balcony": ["Private patio or balcony"],
    "Pets": ["Pets allowed"],
    "Kitchen": ["Kitchen"],
    "Backyard - fully fenced": ["Shared backyard – Fully fenced"],
    "wi-fi": ["Fast wifi – 300 Mbps"],
    "温泉": ["温泉"],
}
NON_MATCHING_NAMES = [
    *("Pool table", "Pool view", "No pool", "Whirlpool refrigerator", "Hair dryer", "Bathtub"),
    *("Hot water kettle", "Coffee maker: drip coffee", "Conditioner", "No pets allowed"),
    *("Outdoor kitchen", "Kitchenette", "Private backyard – Not fully fenced", "Park view"),
]


@pytest.mark.parametrize("amenity", VARIANTS)
def test_amenity_matches_exactly_its_variants(amenity):
    matcher = AmenityMatcher([*chain.from_iterable(VARIANTS.values()), *NON_MATCHING_NAMES])
    assert matcher.find_variants(amenity) == VARIANTS[amenity]


def test_amenity_filter_matches_variants(agency):
    results = agency.recommend("nobody", where=Filter(amenities=["hot tub", "Wifi"]))
    assert set(results["listing_id"]) == set(agency.catalogue.ids.ids[:2])


@pytest.mark.parametrize(
    ("where", "nearest"),
    [
        ({"amenities": ["Wifi", "Suana"]}, "Sauna"),
        ({"amenities": "Pool"}, "Pool table"),
        ({"room_types": "entire home"}, "Entire home/apt"),
        ({"neighbourhoods": "Lantren Hill"}, "Lantern Hill"),
        ({"columns": {"brand": "Cost"}}, "Coast"),
    ],
)
def test_unknown_name_emits_notice_with_nearest_name(agency, caplog, where, nearest):
    notices = []
    assert agency.similar("7", where=Filter(**where), notify=notices.append).is_empty()
    assert [(notice.code, notice.values["nearest"]) for notice in notices] == [
        ("unknown_name", nearest)
    ]
    assert not caplog.text
    assert agency.recommend("7", where=Filter(**where)).is_empty()
    assert nearest in caplog.text


def test_price_filter_without_prices_emits_no_values_notice(demo_model):
    recommender = build_recommender_with_columns(demo_model, price=pl.lit(None, pl.Float64))
    notices = []
    assert recommender.recommend(1, where=Filter(max_price=500), notify=notices.append).is_empty()
    (notice,) = notices
    assert notice.code == "no_values"
    assert "price" in notice.message


@pytest.mark.parametrize(
    ("columns", "predicate"),
    [
        ({"brand": ["coast"]}, pl.col("brand") == "Coast"),
        (
            {"brand": ["Coast", "City"], "floor": "2"},
            pl.col("brand").is_not_null() & (pl.col("floor") == 2),
        ),
        ({"floor": {"min": 1, "max": 2}}, pl.col("floor").is_in([1.0, 2.0])),
        ({"bookable": "yes", "floor": [0, 4.0]}, pl.col("floor").is_in([0.0, 4.0])),
    ],
)
def test_columns_filter_matches_equivalent_predicate(agency, columns, predicate):
    catalogue = agency.model.features.catalogue
    expected_ids = catalogue.filter(predicate, "bookable", "listed")["listing_id"]
    listing_ids = agency.recommend("nobody", 1000, Filter(columns=columns))["listing_id"]
    assert len(listing_ids) > 10
    assert listing_ids.sort().equals(expected_ids)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    start=st.integers(0, NIGHT_COUNT - 6),
    night_count=st.integers(1, 6),
    k=st.sampled_from([10, 1000]),
)
def test_date_filter_respects_occupancy_and_stay_length_limits(agency, start, night_count, k):
    catalogue = agency.model.features.catalogue
    check_in = FIRST_NIGHT + timedelta(start)
    check_out = check_in + timedelta(night_count)
    where = Filter(check_in=check_in, check_out=check_out, include_stayed=True)
    free_nights = build_free_nights(catalogue["listing_id"]).filter(
        pl.col("date").is_between(check_in, check_out, closed="left")
    )
    available_nights = free_nights.filter(
        pl.len().over("listing_id") == night_count,
        pl.col("date") == check_in,
        pl.lit(night_count).is_between("minimum_nights", "maximum_nights"),
    )
    bookable_listings = catalogue.filter("bookable", "listed")
    eligible_ids = set(available_nights["listing_id"]) & set(bookable_listings["listing_id"])
    guest_id = agency.guests(min_stays=3)[start]
    unlisted_id = catalogue["listing_id"][UNLISTED_INDICES.start]
    for results in [
        agency.recommend(guest_id, k, where),
        agency.recommend("nobody", k, where),
        agency.recommend_for_stays([unlisted_id], k, where),
        agency.similar(unlisted_id, k, where),
        agency.search("a garden", k, where, guest=guest_id),
    ]:
        assert set(results["listing_id"]) <= eligible_ids
        assert len(results) == min(k, len(eligible_ids)) > 0


def test_unlisted_listings_are_never_returned(agency):
    unlisted_ids = agency.catalogue.ids.ids[UNLISTED_INDICES]
    where = Filter(only=[*unlisted_ids, "7"], include_unbookable=True, include_stayed=True)
    unlisted_stays = agency.model.stays.filter(pl.col("listing_id").is_in(unlisted_ids.implode()))
    guest_id = unlisted_stays["guest_id"][0]
    assert set(agency.recommend([guest_id, "nobody"], where=where)["listing_id"]) == {"7"}
    assert agency.search("a garden", where=where)["listing_id"].to_list() == ["7"]
    assert not set(agency.listing_vectors()["listing_id"]) & set(unlisted_ids)
    with pytest.raises(QueryError, match="no longer listed"):
        agency.audience(unlisted_ids[0])


@pytest.mark.parametrize(
    ("fixture_name", "conditions", "message"),
    [
        ("recommender", DATES_AFTER_CALENDAR, "need a calendar"),
        ("agency", DATES_AFTER_CALENDAR, "only the nights from 2030-01-01 to 2030-01-20"),
        ("agency", {"columns": {"brnad": "Coast"}}, "nearest is 'brand'"),
        ("agency", {"columns": {"brand": {"min": 1}}}, "no numbers"),
        ("agency", {"columns": {"floor": "top"}}, "'top' is not"),
    ],
)
def test_condition_that_cannot_be_evaluated_raises_query_error(
    request, fixture_name, conditions, message
):
    recommender = request.getfixturevalue(fixture_name)
    with pytest.raises(QueryError, match=message):
        recommender.recommend(1, where=Filter(**conditions))


@pytest.mark.parametrize(
    "values",
    [
        {"min_price": 9, "max_price": 3},
        {"within_km": 2},
        {"pirce": 1},
        {"only": [9e17]},
        {"check_in": "2030-01-01"},
        {"check_in": "2030-01-02", "check_out": "2030-01-02"},
        {"check_in": "2030-01-01", "check_out": "2030-01-03", "nights": 5},
        {"columns": {"floor": {"min": 3, "max": 1}}},
        {"columns": {"floor": {"least": 3}}},
    ],
)
def test_invalid_filter_raises_validation_error(values):
    with pytest.raises(ValidationError):
        Filter(**values)
