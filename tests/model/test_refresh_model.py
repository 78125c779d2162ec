"""`refresh_model`: the trained weights with newer tables."""

from datetime import timedelta
from string import ascii_lowercase

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core import Filter, Recommender, RevueError
from revue_core.data.demo import invent_city
from revue_core.data.dump import read_dump
from revue_core.data.history import with_history
from revue_core.model.refresh import refresh_model
from revue_core.pipeline import prepare_training_data
from tests.model_helpers import fit_test_model, make_small_reference_settings

NEW_ID_OFFSET = 10**12
NEW_GUEST = 10**15
NO_FILTER = Filter(include_unbookable=True)


@pytest.fixture(scope="module")
def history(demo_snapshot):
    listings, reviews = read_dump(demo_snapshot)
    return with_history(None, listings.rows, reviews.rows)


def refresh(model, listings, stays, events=None):
    events = model.events if events is None else events
    return refresh_model(model, listings, stays, events, model.cross_market_stays, model.calendar)


def copy_listings(listings, **columns):
    """Return new listings of new hosts, which are like `listings`."""
    return listings.with_columns(pl.col("listing_id", "host_id") + NEW_ID_OFFSET, **columns)


def add_stay(stays, guest_id, listing_id):
    row = {"guest_id": guest_id, "listing_id": listing_id, "date": stays["date"].max()}
    return pl.concat([stays, pl.DataFrame(row)], how="diagonal_relaxed")


def get_tower_outputs(model, listing_ids):
    """The listings' vectors, without the collaborative part, which follows the stays."""
    vectors = model.index.affinity_vectors[model.features.listing_ids.get_indices(listing_ids)]
    collaborative_dim = model.towers.settings.collaborative_dim * model.towers.has_collaborative
    return vectors[:, : vectors.shape[1] - collaborative_dim]


def test_unchanged_tables_give_the_same_model(demo_model, history):
    model = refresh(demo_model, history.listings, history.reviews)
    assert model.index is demo_model.index and model.towers is demo_model.towers
    assert model.features.keyword_index is demo_model.features.keyword_index
    assert model.features.catalogue.equals(demo_model.features.catalogue)
    assert model.stays.equals(demo_model.stays)


def test_new_home_is_similar_searchable_and_recommended_to_guests_whom_it_suits(
    demo_model, history
):
    originals = history.listings.filter("bookable")[::12].head(len(ascii_lowercase))
    names = [f"Old {letter}mill" for letter in ascii_lowercase[: len(originals)]]
    added = copy_listings(originals, name=pl.Series(names))
    model = refresh(demo_model, pl.concat([history.listings, added]), history.reviews)
    recommender = Recommender(model)
    pairs = list(zip(originals["listing_id"], added["listing_id"], strict=True))
    # A copy lacks its original's host and collaborative vector, so the host's homes can be nearer.
    is_found = {
        "from its original": [new in recommender.similar(old)["listing_id"] for old, new in pairs],
        "its original": [old in recommender.similar(new)["listing_id"] for old, new in pairs],
        "by search": [
            new in recommender.search(name, 3)["listing_id"]
            for name, new in added.select("name", "listing_id").rows()
        ],
    }
    assert all(is_found["from its original"]) and all(is_found["its original"])
    # The tiny text model's cosines are noise, which can outweigh a keyword.
    assert np.mean(is_found["by search"]) >= 0.9

    truth = invent_city()
    new_attributes = truth.listing_attributes.with_columns(pl.col("listing_id") + NEW_ID_OFFSET)
    results = (
        recommender.recommend(recommender.guests(min_stays=2), 20)
        .join(new_attributes, on="listing_id")
        .join(truth.guest_preferences, on="guest_id")
    )
    assert results["listing_id"].n_unique() > len(added) / 2
    match_rate = (results["area"] == results["area_right"]).mean()
    assert match_rate > 2 * (results["area"] == results["area_right"].shuffle(0)).mean()


@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_other_listings_and_earlier_refreshes_do_not_change_a_listing(demo_model, history, seed):
    """No statistic is fitted again, so the result depends only on the weights and the tables."""
    rng = np.random.default_rng(seed)
    listings = history.listings
    is_repriced = pl.Series(rng.random(len(listings)) < 0.3)
    added = copy_listings(listings.sample(40, seed=seed), latitude=pl.col("latitude") + 0.2)
    added = added.with_columns(pl.col("listing_id") - 2 * NEW_ID_OFFSET * (seed % 2))
    price = pl.when(is_repriced).then(pl.col("price") * 3).otherwise("price")
    new_listings = pl.concat([listings.with_columns(price=price), added])
    direct = refresh(demo_model, new_listings, history.reviews)
    unchanged_ids = listings.filter(~is_repriced)["listing_id"]
    np.testing.assert_allclose(
        get_tower_outputs(direct, unchanged_ids),
        get_tower_outputs(demo_model, unchanged_ids),
        atol=1e-5,
    )

    edited = listings.with_columns(description=pl.col("description").shuffle(seed))
    intermediate = refresh(demo_model, edited, history.reviews)
    chained = refresh(intermediate, new_listings, history.reviews)
    np.testing.assert_allclose(chained.index.vectors, direct.index.vectors, atol=1e-4)
    np.testing.assert_allclose(chained.features.text, direct.features.text, atol=1e-4)


def test_removed_home_is_not_recommended_and_shifts_no_array(demo_model, recommender, history):
    guests = recommender.guests(min_stays=2)
    top_id = recommender.recommend(guests)["listing_id"].mode().min()
    listings, stays = (
        rows.remove(listing_id=top_id) for rows in (history.listings, history.reviews)
    )
    model = refresh(demo_model, listings, stays)
    assert top_id not in Recommender(model).recommend(guests, where=NO_FILTER)["listing_id"]
    assert np.array_equal(model.features.search_vectors, demo_model.features.search_vectors)
    relisted = Recommender(refresh(model, history.listings, history.reviews))
    assert top_id in relisted.recommend(guests)["listing_id"]


def test_new_guest_and_unknown_values_are_accepted(demo_model, history):
    added = copy_listings(history.listings[:1], neighbourhood=pl.lit("Docks"), bookable=True)
    added = added.with_columns(listing_id=pl.lit("villa-1"), description=None)
    listings = pl.concat([history.listings, added], how="vertical_relaxed")
    stays = add_stay(history.reviews, "new-guest", "villa-1")
    events = pl.DataFrame(
        {"guest_id": "viewer", "listing_id": "villa-1", "kind": ["view", "shared"]}
    ).with_columns(date=stays["date"].max() + timedelta(1))
    model = refresh(demo_model, listings, stays, events)
    recommender = Recommender(model)
    assert model.city.event_kinds == demo_model.city.event_kinds
    assert model.stays["stars"].count() == demo_model.stays["stars"].count()
    assert recommender.history("new-guest")["listing_id"].to_list() == ["villa-1"]
    assert "villa-1" not in recommender.recommend("new-guest", 100)["listing_id"]
    results = recommender.recommend("viewer", where=Filter(neighbourhoods=["Docks"]))
    assert results["listing_id"].to_list() == ["villa-1"]


def test_booking_column_that_the_source_lost_stays_as_a_missing_input(demo_model, history):
    with_party = refresh(demo_model, history.listings, history.reviews.with_columns(party_size=2.0))
    stays = refresh(with_party, history.listings, history.reviews).stays
    assert stays["party_size"].null_count() == len(stays)


def test_missing_feature_column_is_named(demo_model, history):
    with pytest.raises(RevueError, match="reads the listing columns bedrooms"):
        refresh(demo_model, history.listings.drop("bedrooms"), history.reviews)


@pytest.mark.slow
def test_reference_preset_serves_new_guests_from_their_stays(
    demo_snapshot, demo_settings, text_cache, history
):
    reference = make_small_reference_settings()
    data_settings = demo_settings.model_copy(update={"features": reference.features})
    features, stays = prepare_training_data(demo_snapshot, data_settings, text_cache)
    first_id, second_id = stays["listing_id"].unique().sort()[:2]
    model = fit_test_model(features, stays.remove(listing_id=first_id), reference)
    guests = Recommender(model).guests(min_stays=2)[:20]
    listings = pl.concat([history.listings, copy_listings(history.listings[:3])])
    new_stays = add_stay(add_stay(model.stays, NEW_GUEST, first_id), -NEW_GUEST, second_id)
    refreshed = refresh(model, listings, new_stays)

    # The first stay at `first_id` must not expose its untrained id embedding.
    ids = features.listing_ids.ids
    np.testing.assert_allclose(
        get_tower_outputs(refreshed, ids), get_tower_outputs(model, ids), atol=1e-5
    )
    where = Filter(only=ids.to_list())
    old, new = Recommender(model), Recommender(refreshed)
    assert new.recommend(guests, where=where)["listing_id"].equals(
        old.recommend(guests, where=where)["listing_id"]
    )
    lists = [new.recommend(guest, rerank=False)["listing_id"] for guest in (NEW_GUEST, -NEW_GUEST)]
    assert len(set(lists[0]) & set(lists[1])) < 8
