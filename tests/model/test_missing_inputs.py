"""Queries that lack inputs which every training example of the source has."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from revue_core import Recommender
from revue_core.data.demo_operator import write_demo_operator
from revue_core.data.dump import read_events
from revue_core.model.fit import fit_model
from revue_core.pipeline import prepare_training_data
from revue_core.ranking.prior_pooling import extract_prior
from revue_core.settings import override_settings

QUERY_COUNT = 10


@pytest.fixture(scope="module")
def operator_model(demo_settings, text_cache, tmp_path_factory):
    directory = tmp_path_factory.mktemp("operator")
    write_demo_operator(directory)
    features, stays = prepare_training_data(directory, demo_settings, text_cache)
    events = read_events(directory, features.catalogue, demo_settings.reading).rows
    settings = override_settings(demo_settings, ranker={"min_steps": 160})
    return fit_model(features, stays, settings, settings.compute, events=events, for_serving=False)


def assert_price_level_follows_stays(model, recommend, stay_count):
    """Assert that `recommend(listing_ids)` returns cheaper results for cheaper past stays."""
    listings = model.features.catalogue.filter(model.features.is_listed).sort("price")
    prices = dict(listings.select("listing_id", "price").iter_rows())

    def get_median_price(ids):
        queries = ids.head(QUERY_COUNT * stay_count).reshape((-1, stay_count)).to_list()
        results = pl.concat(recommend(query) for query in queries)
        return np.median([prices[listing_id] for listing_id in results["listing_id"]])

    ids = listings["listing_id"]
    assert get_median_price(ids) < listings["price"].median() < get_median_price(ids.reverse())


@pytest.mark.parametrize("stay_count", [1, 3])
def test_recommend_for_stays_keeps_the_price_level(operator_model, stay_count):
    recommend = Recommender(operator_model).recommend_for_stays
    assert_price_level_follows_stays(operator_model, recommend, stay_count)


@pytest.mark.parametrize("columns", [{}, {"party_size": 2}, {"stars": 5}])
def test_activity_without_a_price_paid_keeps_the_price_level(operator_model, columns):
    recommender = Recommender(operator_model)
    stay = {"guest_id": "new", "kind": "stay", **columns}
    stay["date"] = operator_model.stays["date"].max() - timedelta(days=30)

    def recommend(ids):
        activity = [stay | {"listing_id": listing_id} for listing_id in ids]
        return recommender.recommend("new", activity=activity)

    assert_price_level_follows_stays(operator_model, recommend, 2)


def test_prior_weights_have_valid_signs_for_a_market_without_bookings(operator_model):
    weights = extract_prior(operator_model.towers, operator_model.ranker).ranker_weights
    assert weights["price_gap"] < 1e-6
    assert weights["price_x_earlier"] > -1e-6
