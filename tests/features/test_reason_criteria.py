"""A reason is given only if it is true and worth stating."""

from dataclasses import replace

import numpy as np
import pytest

from revue_core.features.cross_market import build_cross_market_stays
from revue_core.features.geography import KM_PER_DEGREE
from revue_core.features.reason_criteria import count_in_demand_stays
from tests.features.builders import (
    build_dataset,
    build_interactions,
    get_top_reason,
    make_date,
    override_listings,
)


def test_a_distance_between_an_operators_regions_is_no_reason(demo_dataset):
    # Listings 0 and 1 are 10 km apart, listing 2 is 100 km away, and the others span 3,000 km.
    offsets_km = [0, 10, 100, *np.linspace(200, 3000, demo_dataset.listing_count - 3)]
    listings = override_listings(
        demo_dataset.features,
        latitude=[km / KM_PER_DEGREE for km in offsets_km],
        longitude=[10.0] * len(offsets_km),
    )
    dataset = build_dataset(listings, [(1, 0, 0)])
    assert dataset.long_distance_km > 1000
    assert get_top_reason(dataset, "position", 1, 1).text == "10.0 km from your stay in June 2024"
    assert get_top_reason(dataset, "position", 1, 2) is None


def test_alike_needs_the_same_kind_a_similar_size_and_no_large_price_gap(demo_dataset):
    listings = override_listings(
        demo_dataset.features,
        room_type=["Entire home/apt"] * 6,
        property_type=["Villa", "Villa", "Chalet", "Villa", "Villa", "Villa"],
        accommodates=[4, 6, 4, 8, None, 4],
        price=[100, None, 100, 100, 100, 250],
    )
    dataset = build_dataset(listings, [(1, 0, 0)])
    reasons = [get_top_reason(dataset, "likeness", 1, index) for index in range(1, 6)]
    assert reasons[0].text == "similar in kind and size to your stay in June 2024"
    assert reasons[1:] == [None] * 4


@pytest.mark.parametrize(
    ("kind", "day_offset", "expected_text"),
    [
        ("view", -1, "you looked at this place"),
        ("Product Viewed", -1, "you looked at this place"),
        ("add_to_wishlist", -1, "you saved this place"),
        ("beginCheckout", -1, "you started to book this place"),
        ("enquiry", -1, "you asked about this place"),
        ("view", -200, None),
        ("remove_from_wishlist", -1, None),
        ("dislike", -1, None),
        ("review_reminder", -1, None),
        ("evt_17", -1, None),
        ("view_item", -1, "you looked at this place"),
        ("email_click", -1, "you looked at this place"),
        ("message_sent", -1, "you asked about this place"),
        ("view_item_list", -1, None),
        ("view_promotion", -1, None),
        ("view_search_results", -1, None),
        ("message_received", -1, None),
        ("abandoned_cart_email", -1, None),
    ],
)
def test_an_event_is_cited_only_if_it_is_recent_and_shows_interest(
    demo_dataset, kind, day_offset, expected_text
):
    listings = demo_dataset.features
    events = build_interactions(listings, [(9, 1, day_offset)], kind=[kind])
    reason = get_top_reason(build_dataset(listings, [(1, 0, 0)], events), "events", 9, 1)
    assert (reason and reason.text) == expected_text


@pytest.mark.parametrize(
    ("check_in", "stars", "is_cited"),
    [(make_date(0), None, True), (None, 5.0, True), (None, None, False)],
)
def test_a_booking_is_cited_only_if_it_is_known_to_have_begun(
    demo_dataset, check_in, stars, is_cited
):
    listings = override_listings(demo_dataset.features, latitude=[50, 50], longitude=[10, 10])
    dataset = build_dataset(
        listings, [(1, 0, 0), (2, 0, 0)], check_in=[check_in, make_date(0)], stars=[stars, 5.0]
    )
    assert (get_top_reason(dataset, "position", 1, 1) is not None) == is_cited


def test_a_stay_elsewhere_is_compared_only_by_known_attributes(demo_dataset):
    listings = override_listings(
        demo_dataset.features,
        host_id=[None] * 3,
        room_type=["Entire home/apt"] * 3,
        property_type=["Villa", "Villa", "Chalet"],
        accommodates=[4] * 3,
        bedrooms=[2] * 3,
        price=[demo_dataset.features.catalogue["price"].median()] * 2 + [None],
    )
    listings = replace(listings, search_vectors=np.zeros_like(listings.search_vectors))
    stays = build_dataset(listings, [(9, 0, -9)]).stays
    stays = build_cross_market_stays(listings, stays, "new-york")
    dataset = build_dataset(listings, [(1, 5, 0)], cross_market_stays=stays)
    reason = get_top_reason(dataset, "elsewhere", 9, 1)
    assert reason.text == "in kind and size, much like your stay in New York"
    assert reason.values["market"] == "new-york"
    assert get_top_reason(dataset, "elsewhere", 9, 2) is None


def test_only_the_busiest_listings_are_in_demand(demo_dataset):
    stays = [(guest, index, 0) for index in range(8) for guest in range(10 + index)]
    counts = count_in_demand_stays(build_dataset(demo_dataset.features, stays))
    assert counts[:9].tolist() == [0] * 6 + [16, 17, 0]
