from datetime import timedelta

import polars as pl
import pytest

from revue_core.data.demo import LAST_DAY, invent_city, is_synthetic_source, write_demo_city
from revue_core.data.demo_markets import write_demo_markets
from revue_core.data.demo_operator import write_demo_operator
from revue_core.data.dump import read_dump
from revue_core.data.readers import rejection


def test_demo_city_is_marked_as_synthetic_and_includes_edge_cases(tmp_path):
    assert not is_synthetic_source(tmp_path)
    write_demo_city(tmp_path)
    listings, reviews = read_dump(tmp_path)
    assert is_synthetic_source(tmp_path)
    assert listings.rows["listing_id"].min() > 2**53
    assert not listings.rows["bookable"].all()
    assert reviews.rows["listing_id"].n_unique() < len(listings.rows)
    assert reviews.rows["comments"].has_nulls()
    assert list(reviews.left_out_counts) == [rejection.CANCELLATION_NOTICE]
    cutoff = LAST_DAY - timedelta(days=180)
    test_cases = reviews.rows.filter(
        pl.struct("guest_id", "listing_id").is_first_distinct(),
        pl.col("date") > cutoff,
        pl.col("date").min().over("guest_id") <= cutoff,
    )
    assert len(test_cases) > 500


@pytest.mark.parametrize("attribute", ["area", "theme"])
def test_stays_follow_the_latent_preferences(attribute):
    city = invent_city(listings=100, guests=300)
    stays = city.reviews.join(city.listing_attributes, on="listing_id").join(
        city.guest_preferences, left_on="reviewer_id", right_on="guest_id", suffix="_preferred"
    )
    assert (stays[attribute] == stays[f"{attribute}_preferred"]).mean() > 0.6


def test_output_bytes_depend_only_on_the_seed(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_demo_city(tmp_path / name, listings=5, guests=10, seed=seed)
    contents = {name: (tmp_path / name / "reviews.csv.gz").read_bytes() for name in "abc"}
    assert contents["a"] == contents["b"] != contents["c"]


def test_demo_markets_share_guests_but_no_listings(tmp_path):
    first, second = (
        read_dump(directory)[1].rows
        for directory in write_demo_markets(tmp_path, markets=2, listings=20, guests=100)
    )
    assert len({*first["guest_id"]} & {*second["guest_id"]}) > 20
    assert not {*first["listing_id"]} & {*second["listing_id"]}


@pytest.mark.parametrize("write_source", [write_demo_city, write_demo_operator, write_demo_markets])
def test_demo_writers_accept_str(tmp_path, write_source):
    directories = write_source(str(tmp_path), listings=20, guests=40) or [tmp_path]
    assert is_synthetic_source(str(directories[0]))
