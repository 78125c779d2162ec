from dataclasses import replace

import polars as pl
import pytest

from revue_core import Recommender
from revue_core.serving import audience
from revue_core.serving.campaigns.planner import get_cold_start_mask


def test_audience_ranks_guests_to_whom_the_listing_is_recommended(agency, monkeypatch):
    monkeypatch.setattr(audience, "SHORTLIST_SIZE", 60)
    recommendations = agency.recommend(agency.guests())
    counts = recommendations["listing_id"].value_counts().sort("count", "listing_id")
    listing_id = counts.filter(pl.col("count") >= len(agency.guests()) / 10)["listing_id"][0]
    recommended_guests = set(recommendations.filter(listing_id=listing_id)["guest_id"])
    past_guests = set(agency.model.stays.filter(listing_id=listing_id)["guest_id"])

    results = agency.audience(listing_id, 100)

    assert len(recommended_guests & set(results["guest_id"][:20])) > 10
    assert not past_guests & set(results["guest_id"])
    assert past_guests <= set(agency.audience(listing_id, 10_000, include_stayed=True)["guest_id"])
    assert results["score"].is_sorted(descending=True)
    assert (results["score"] < results["return_chance"]).all()
    assert results["guest_id", "return_chance"].equals(agency.return_chances(results["guest_id"]))
    pages = [agency.audience(listing_id, 50, offset=offset) for offset in (0, 50)]
    assert pl.concat(pages).equals(results)


def test_cold_start_boost_does_not_change_booking_probabilities(demo_model):
    ranker = demo_model.ranker
    linear_weights = ranker.weights["start"].copy()
    linear_weights[ranker.feature_names.index("never_reviewed")] += 1
    boosted_ranker = replace(
        ranker,
        weights=ranker.weights | {"start": linear_weights},
        cold_start_boost=ranker.cold_start_boost + 1,
    )
    boosted_model = replace(demo_model, ranker=boosted_ranker)
    dataset = demo_model.city
    listing_id = dataset.listing_ids.ids.filter(get_cold_start_mask(dataset))[0]

    expected = Recommender(demo_model).audience(listing_id, 50)["score"].sum()
    actual = Recommender(boosted_model).audience(listing_id, 50)["score"].sum()
    assert actual == pytest.approx(expected, rel=1e-3)
