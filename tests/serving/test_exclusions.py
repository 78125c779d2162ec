from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from revue_core import Filter, Recommender, Settings
from revue_core.lake.erasure.erased_guests import ErasedGuests
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.releases.publishing import publish_release
from revue_core.serving.exclusions import select_latest_non_stays
from revue_core.serving.export import write_export
from revue_core.serving.rules import apply_rules
from revue_core.serving.settings import ExportSettings, RuleSettings

PAIR_COLUMNS = ["guest_id", "listing_id"]
OUTCOMES = ["declined", "no_show", "cancelled_by_host", "cancelled"]


@pytest.fixture(scope="module")
def guests(agency):
    return [*agency.guests(2).head(5), "browser", "declined-only"]


@pytest.fixture(scope="module")
def non_stays(agency, guests):
    """Each guest's top four listings, with one outcome each."""
    return agency.recommend(guests, 4).select(
        *PAIR_COLUMNS, date=date(2025, 1, 1), outcome=pl.Series(OUTCOMES * len(guests))
    )


@pytest.fixture(scope="module")
def recommender(agency, non_stays):
    return Recommender(replace(agency.model, non_stays=non_stays))


def find_outcomes(results, non_stays):
    return set(non_stays.join(results, PAIR_COLUMNS, "semi")["outcome"])


@pytest.mark.parametrize("options", [{}, {"rerank": False}, {"explain": True}])
def test_only_a_cancellation_by_the_guest_leaves_a_listing_eligible(
    agency, recommender, guests, non_stays, options
):
    results = recommender.recommend([*guests, "nobody", "nobody else"], 10, **options)
    assert find_outcomes(results, non_stays) == {"cancelled"}
    assert results["guest_id"].value_counts()["count"].to_list() == [10] * (len(guests) + 2)
    unaffected = agency.recommend("nobody else", 10, **options)
    assert results.filter(guest_id="nobody else").equals(unaffected)


def test_cancellations_can_be_excluded_too(recommender, guests, non_stays):
    model = apply_rules(recommender.model, RuleSettings(exclude_cancelled=True))
    assert not find_outcomes(Recommender(model).recommend(guests), non_stays)


def test_popular_ranking_keeps_exclusions_and_past_stays(agency, recommender, guests, non_stays):
    where = Filter(variety=False)
    results = recommender.popular.recommend(guests, 1000, where)
    assert set(results["source"]) == {"popular"}
    popular_ids = agency.recommend("nobody", 1000, where).select("listing_id")
    expected = (
        pl.DataFrame({"guest_id": guests})
        .join(popular_ids, how="cross", maintain_order="left_right")
        .join(agency.model.stays, PAIR_COLUMNS, "anti", maintain_order="left")
        .join(non_stays.remove(outcome="cancelled"), PAIR_COLUMNS, "anti", maintain_order="left")
    )
    assert results.select(PAIR_COLUMNS).equals(expected)


def test_no_show_at_a_past_listing_is_excluded_from_repeats(agency, guests):
    stay = agency.model.stays.filter(guest_id=guests[0]).select(*PAIR_COLUMNS, "date").head(1)
    where = Filter(only=stay["listing_id"], include_stayed=True, include_unbookable=True)
    assert len(agency.recommend(guests[0], 1, where)) == 1
    model = replace(agency.model, non_stays=stay.with_columns(outcome=pl.lit("no_show")))
    assert Recommender(model).recommend(guests[0], 1, where).is_empty()


@pytest.mark.parametrize("position", [0, -1])
def test_every_query_about_a_guest_follows_the_exclusion(
    agency, recommender, guests, non_stays, position
):
    guest = guests[position]
    declined_id, *_, cancelled_id = non_stays.filter(guest_id=guest)["listing_id"]
    where = Filter(only=[declined_id, cancelled_id])
    assert recommender.search("flat", 2, where, guest=guest)["listing_id"].to_list() == [
        cancelled_id
    ]
    for scores in (None, [9, 1]):
        reranked = recommender.rerank(guest, [declined_id, cancelled_id], scores=scores)
        assert reranked.select("listing_id", "score").row(1) == (declined_id, None)
    explanation = recommender.explain_rank(guest, declined_id)
    assert (explanation.status, list(explanation.causes)) == ("filtered", ["declined"])


def test_audience_omits_a_declined_guest(agency, recommender, non_stays):
    guest, listing_id = non_stays.select(PAIR_COLUMNS).row(0)
    assert guest in agency.audience(listing_id, 100)["guest_id"]
    assert guest not in recommender.audience(listing_id, 100)["guest_id"]


@pytest.mark.parametrize("campaign", [{}, {"max_share": 0.3}])
def test_export_follows_the_exclusions(recommender, non_stays, tmp_path, campaign):
    write_export(recommender, tmp_path / "top.parquet", ExportSettings(k=2, **campaign))
    assert find_outcomes(pl.read_parquet(tmp_path / "top.parquet"), non_stays) == {"cancelled"}


def test_latest_booking_of_a_pair_decides():
    rows = [
        (1, 1, "declined"),
        (1, 2, "stay"),
        (2, 1, "stay"),
        (2, 2, "no_show"),
        (3, 1, "declined"),
        (3, 1, "stay"),
        (4, 1, "declined"),
        (4, 2, "unconfirmed"),
        (5, 1, "unconfirmed"),
        (None, 1, "declined"),
    ]
    bookings = pl.DataFrame(rows, ["guest_id", "day", "outcome"], orient="row")
    bookings = bookings.select("guest_id", "outcome", listing_id=7, date=pl.date(2025, 1, "day"))
    latest = select_latest_non_stays(
        bookings.filter(outcome="stay"), bookings.remove(outcome="stay")
    )
    assert latest.select("guest_id", "outcome").rows() == [(2, "no_show"), (4, "declined")]


def test_erasure_reaches_a_guest_without_a_stay(recommender, non_stays, tmp_path):
    publish_release(tmp_path, recommender.model, Settings(), synthetic=True)
    erase_guests_from_releases(tmp_path, ErasedGuests().add_guests(["declined-only"]).compute_mask)
    expected = non_stays.remove(guest_id="declined-only")
    assert Recommender.open(tmp_path).model.non_stays.equals(expected)
