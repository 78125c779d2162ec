import json
from datetime import date

import polars as pl
import pytest

from revue_core.data import quality_checks
from revue_core.data.stays import build_stays


@pytest.fixture
def profile_factory(snapshot_reader):
    def build_profile(price, amenities="[TV]"):
        rows = "".join(f"{listing_id},1,2,{price},{amenities}\n" for listing_id in (1, 2))
        listings, _ = snapshot_reader("id,latitude,longitude,price,amenities\n" + rows)
        return json.loads(json.dumps(quality_checks.compute_listing_profile(listings.rows)))

    return build_profile


def test_emptied_column_fails_and_is_named(profile_factory):
    full_profile, null_profile = profile_factory(100), profile_factory("", amenities="[]")
    result = quality_checks.check_columns_still_filled(null_profile, full_profile)
    assert not result.passed
    assert "price" in result.message
    assert "amenities" in result.message
    assert "description" not in result.message
    assert quality_checks.check_columns_still_filled(full_profile, null_profile).passed
    assert quality_checks.check_columns_still_filled(null_profile, None).passed


@pytest.mark.parametrize(
    ("price", "passed"), [(120, True), (134, False), (200, False), (74, False)]
)
def test_large_median_price_change_fails(profile_factory, price, passed):
    assert (
        quality_checks.check_prices_steady(profile_factory(price), profile_factory(100)).passed
        is passed
    )
    assert quality_checks.check_prices_steady(profile_factory(price), None).passed


def test_price_check_fails_without_prices(profile_factory):
    assert not quality_checks.check_prices_steady(profile_factory(""), profile_factory(100)).passed
    assert not quality_checks.check_prices_steady(profile_factory(""), None).passed
    assert quality_checks.check_prices_steady(profile_factory(100), profile_factory("")).passed


def build_guest_stays(stay_counts):
    guest_ids = [guest_id for guest_id, count in stay_counts.items() for _ in range(count)]
    return pl.DataFrame({"guest_id": guest_ids, "listing_id": range(len(guest_ids))}).with_columns(
        date=date(2024, 1, 1), stars=5.0, language=pl.lit("en")
    )


def test_placeholder_guest_is_flagged_without_its_id_in_the_message():
    stays = build_guest_stays({"walk-in": 300, "regular": 40} | {f"G-{n}": 1 for n in range(500)})
    result = quality_checks.check_no_placeholder_guests(stays)
    assert not result.passed
    assert "1, with 300 stays" in result.message
    assert "walk-in" not in result.message
    assert set(build_stays(stays).filter("placeholder")["guest_id"]) == {"walk-in"}


def test_frequent_guests_are_not_placeholders_if_common():
    assert quality_checks.check_no_placeholder_guests(
        build_guest_stays({n: 4 * n for n in range(1, 80)})
    ).passed


def test_returning_guest_requires_a_second_distinct_listing():
    guest_ids = list(range(quality_checks.MIN_RETURNING_GUESTS))
    first_stays = pl.DataFrame({"guest_id": guest_ids, "listing_id": [1] * len(guest_ids)})
    second_stays = first_stays.with_columns(pl.col("listing_id") + 1)
    assert not quality_checks.check_enough_returning_guests(
        pl.concat([first_stays, first_stays])
    ).passed
    assert quality_checks.check_enough_returning_guests(
        pl.concat([first_stays, second_stays])
    ).passed
