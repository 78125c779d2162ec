"""Dates and party rank in every kind of query, at a company with villas and chalets."""

import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from revue_assets.cli import main
from revue_core import Filter, QueryError, Recommender, train
from revue_core.data.demo_seasons import write_demo_seasons
from revue_core.retrieval.exact_search import AllowedListings
from revue_core.serving.export import write_export
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.settings import ExportSettings
from revue_core.serving.trips import Trip, TripScorer

AUGUST = date(2025, 8, 9)
FEBRUARY = date(2026, 2, 7)
VILLA_PREFIX = "V"
CHALET_PREFIX = "C"
SEASONS = pytest.mark.parametrize(
    ("check_in", "prefix"), [(AUGUST, VILLA_PREFIX), (FEBRUARY, CHALET_PREFIX)]
)


@pytest.fixture(scope="module")
def company(tmp_path_factory, demo_settings, text_cache):
    """A model as of March, when most recent bookings are for chalets and most coming for villas."""
    directory = tmp_path_factory.mktemp("seasons")
    write_demo_seasons(directory, listings=240, guests=600, last_day=date(2025, 3, 1))
    groups = {
        "towers": demo_settings.towers.model_copy(update={"min_examples_for_layers": 10**6}),
        "index": demo_settings.index.model_copy(update={"candidates": 30}),
    }
    return train(directory, demo_settings.model_copy(update=groups), text_cache)


@pytest.fixture(scope="module")
def guest_groups(company):
    """Guest ids, by the kinds of listing that they have booked."""
    kinds = pl.col("listing_id").str.head(1).unique().sort().str.join()
    guests = company.model.stays.group_by("guest_id").agg(kinds=kinds).sort("guest_id")
    return {name: guests.filter(kinds=name)["guest_id"][:40] for name in ("C", "V", "CV")}


def make_week_filter(check_in, **conditions):
    return Filter(check_in=check_in, check_out=check_in + timedelta(7), **conditions)


def compute_kind_fraction(results, prefix):
    return results["listing_id"].str.starts_with(prefix).mean()


@SEASONS
def test_results_suit_the_dates_whatever_the_history(company, guest_groups, check_in, prefix):
    where = make_week_filter(check_in)
    for guests in (*guest_groups.values(), "unknown"):
        assert compute_kind_fraction(company.recommend(guests, where=where), prefix) >= 0.9
    for listing in ("V-0000", "C-0001"):
        assert (
            compute_kind_fraction(company.recommend_for_stays(listing, where=where), prefix) >= 0.9
        )


def test_only_the_trip_quota_retrieves_the_other_kind(company, guest_groups):
    index = company.model.index
    index = replace(index, settings=index.settings.model_copy(update={"trip_quota": False}))
    without_quota = Recommender(replace(company.model, index=index))
    fractions = [
        compute_kind_fraction(
            model.recommend(guest_groups["C"], 30, make_week_filter(AUGUST), rerank=False),
            VILLA_PREFIX,
        )
        for model in (company, without_quota)
    ]
    assert fractions[0] > 0.7 > 0.3 > fractions[1]


@pytest.mark.parametrize("trip", [Trip(), Trip(check_in=AUGUST), Trip(check_in=FEBRUARY, guests=9)])
@pytest.mark.parametrize("allowed_fraction", [1, 0.15])
def test_candidates_are_distinct_allowed_new_and_independent_of_the_batch(
    company, trip, allowed_fraction
):
    dataset = company.model.city
    allowed = AllowedListings(
        np.random.default_rng(0).random(dataset.listing_count) < allowed_fraction
    )
    guests = GuestBatch.from_indices(dataset, np.arange(25)).with_trip(trip)

    retrieved = company.scorer.retrieve(guests, 30, allowed)

    for position in range(len(guests)):
        guest = guests.select_guests(np.array([position]))
        indices = retrieved.listing_indices[position, retrieved.scores[position] > -np.inf]
        eligible_indices = set(allowed.indices) - set(guest.past_stays.listing_indices)
        assert set(indices) <= eligible_indices
        assert len(indices) == len(set(indices)) == min(30, len(eligible_indices))
        assert set(indices) <= set(company.scorer.retrieve(guest, 30, allowed).listing_indices[0])


def test_without_dates_results_suit_the_coming_season(company, guest_groups):
    recently_popular = company.model.city.listing_ids.get_ids(
        np.argsort(-company.scorer.popularity)[:10]
    )
    assert compute_kind_fraction(recently_popular.to_frame(), CHALET_PREFIX) >= 0.7
    for guests in ("unknown", guest_groups["CV"]):
        assert compute_kind_fraction(company.recommend(guests), VILLA_PREFIX) >= 0.8


@pytest.mark.parametrize("party_size", [2, 5])
def test_results_suit_the_party_size(company, guest_groups, party_size):
    for guests in (guest_groups["CV"], "unknown"):
        results = company.describe(company.recommend(guests, 5, Filter(guests=party_size)))
        assert (results["accommodates"] <= party_size + 3).mean() >= 0.8


@pytest.mark.parametrize("rules", [{}, {"max_share": 0.5}])
def test_export_and_campaign_suit_their_dates(company, tmp_path, rules):
    settings = ExportSettings(k=5, where=make_week_filter(FEBRUARY), **rules)
    write_export(company, tmp_path / "lists.parquet", settings)
    assert compute_kind_fraction(pl.read_parquet(tmp_path / "lists.parquet"), CHALET_PREFIX) >= 0.9


@SEASONS
def test_search_suits_the_dates_unless_the_phrase_names_a_kind(
    company, guest_groups, check_in, prefix
):
    where = make_week_filter(check_in)
    for guest in (None, "unknown", guest_groups["CV"][0]):
        assert (
            compute_kind_fraction(company.search("wifi", where=where, guest=guest), prefix) >= 0.9
        )
        results = company.search("ski chalet", where=where, guest=guest)
        assert compute_kind_fraction(results, CHALET_PREFIX) == 1


@SEASONS
def test_rerank_orders_new_and_own_listings_by_the_dates(company, guest_groups, check_in, prefix):
    listings = company.model.city.listing_ids.ids.gather_every(8)
    for guest in ("unknown", *guest_groups["CV"][:5]):
        results = company.rerank(guest, listings, check_in=check_in, party_size=2)
        assert compute_kind_fraction(results.head(5), prefix) == 1
    top_results = pl.concat(
        company.rerank(guest, company.history(guest)["listing_id"], check_in=check_in).head(1)
        for guest in guest_groups["CV"][:10]
    )
    assert compute_kind_fraction(top_results, prefix) == 1


def test_reasons_state_the_month_and_the_requested_party(company, guest_groups):
    where = make_week_filter(AUGUST, guests=4)
    results = company.recommend(["unknown", *guest_groups["CV"]], where=where, explain=True)
    august_stays = company.model.stays.filter(pl.col("check_in").dt.month() == 8)
    codes = set()
    for row in results.to_dicts():
        for reason in json.loads(row["reason_codes"]):
            codes.add(reason["code"])
            if reason["code"] == "in_season":
                assert "a popular choice for August" in row["reasons"]
                assert len(august_stays.filter(listing_id=row["listing_id"])) >= 3
            if reason["code"] == "fits_party":
                assert reason["values"] == {"party_size": 4}
                assert 4 <= row["accommodates"] <= 6
    assert codes >= {"in_season", "fits_party"}


def test_explanation_of_a_cold_start_rank_has_the_season_and_the_party(company):
    where = make_week_filter(AUGUST, guests=2)
    best = company.recommend("unknown", 1, where).row(0, named=True)
    explanation = company.explain_rank("unknown", best["listing_id"], where)
    assert min(explanation.signals["season"], explanation.signals["party"]) > 0.3
    assert explanation.baseline + sum(explanation.signals.values()) == pytest.approx(best["score"])


def test_explanation_says_that_an_off_season_listing_was_not_retrieved(company, guest_groups):
    guest = guest_groups["C"][0]
    where = make_week_filter(AUGUST)
    chalets = company.recommend(guest, 5, make_week_filter(FEBRUARY))["listing_id"]
    explanations = [company.explain_rank(guest, chalet, where) for chalet in chalets]
    assert any("trip" in explanation.causes for explanation in explanations)
    assert all(explanation.signals["season"] < -1 for explanation in explanations)


def test_model_without_the_signals_keeps_its_cold_start_and_search_scores(company):
    scorer = TripScorer(company.model.city, signal_names=("demand",))
    guests = GuestBatch.from_indices(company.model.city, np.arange(1))
    where = make_week_filter(AUGUST, guests=2)
    assert not scorer.compute_popularity_offsets(guests.with_trip(where).histories.context)
    assert not scorer.adjust_search_scores(np.zeros(240), where).any()


def test_python_cli_and_http_rerank_for_a_trip(served_recommender, served_lake, client, capsys):
    listings = served_recommender.model.city.listing_ids.ids[10:30].cast(pl.String).to_list()
    guest = str(served_recommender.guests()[0])
    trip = {"check_in": "2025-08-09", "party_size": 5}
    expected = served_recommender.rerank(guest, listings, **trip)["listing_id"]
    assert not expected.equals(served_recommender.rerank(guest, listings)["listing_id"])

    options = ["--check-in", "2025-08-09", "--party-size", "5", "--format", "json"]
    assert main(["rerank", guest, *listings, *options, "--lake", str(served_lake)]) == 0
    response = client.post("/rerank", json={"guest": guest, "listings": listings, **trip})
    for rows in (json.loads(capsys.readouterr().out), response.json()["results"]):
        assert [int(row["listing_id"]) for row in rows] == expected.to_list()


@pytest.mark.parametrize(("name", "value"), [("check_in", "August"), ("party_size", 0)])
def test_rerank_rejects_an_invalid_trip(company, name, value):
    with pytest.raises(QueryError, match=f"^{name}: "):
        company.rerank("unknown", ["V-0000"], **{name: value})
