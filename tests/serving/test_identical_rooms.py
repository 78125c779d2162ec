"""The soft cap on near-duplicate rooms."""

import polars as pl
import pytest

from revue_core import Filter
from tests.serving.agency import HOTEL_INDICES
from tests.serving.catalogue_helpers import build_recommender_with_columns


def test_identical_rooms_get_two_slots_until_other_listings_are_exhausted(agency):
    room_ids = agency.catalogue.ids.ids[HOTEL_INDICES].to_list()
    uncapped_results = agency.similar(room_ids[0], where=Filter(variety=False))
    assert uncapped_results["listing_id"].is_in(room_ids).sum() > 2
    assert agency.similar(room_ids[0], 100)["listing_id"].is_in(room_ids).sum() <= 2
    where = Filter(only=[*room_ids, "007", "7", "A"])
    for results in (agency.similar("a", 99, where), agency.recommend_for_stays("a", 99, where)):
        assert results["listing_id"].is_in(room_ids)[:5].sum() == 2
        assert len(results) == len(room_ids) + 3


@pytest.mark.parametrize(
    ("null_columns", "is_market_wide", "is_capped"),
    [
        (["price", "room_type", "accommodates", "bedrooms"], True, False),
        (["price", "accommodates", "bedrooms"], True, False),
        (["price"], False, False),
        (["room_type"], False, False),
        (["accommodates", "bedrooms"], False, False),
        (["bedrooms"], False, True),
        (["price"], True, True),
    ],
)
def test_null_attributes_do_not_make_duplicates(agency, null_columns, is_market_wide, is_capped):
    room_ids = agency.catalogue.ids.ids[HOTEL_INDICES].to_list()
    is_null = pl.col("listing_id").is_in(room_ids) | is_market_wide
    nulled_columns = pl.when(~is_null).then(pl.col(null_columns))
    recommender = build_recommender_with_columns(agency.model, nulled_columns)
    room_count = recommender.similar(room_ids[0])["listing_id"].is_in(room_ids).sum()
    assert (room_count <= 2) == is_capped
