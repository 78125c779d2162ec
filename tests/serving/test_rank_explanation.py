import json
import math
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_assets.cli import main
from revue_core import Filter, QueryError, Recommender
from revue_core.serving.rules import apply_rules
from revue_core.serving.settings import RuleSettings
from tests.serving.agency import FIRST_NIGHT, HOTEL_INDICES, UNLISTED_INDICES
from tests.serving.test_rules import COAST, FILTER_STRATEGY

GUEST = "G-0003"


@pytest.fixture(scope="module")
def boosted(agency):
    rules = RuleSettings(boosts=[{"where": COAST, "factor": 2}], value_column="accommodates")
    return Recommender(apply_rules(agency.model, rules))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    guest=st.sampled_from([GUEST, "G-0010", "browser", "traveller", "nobody"]),
    where=FILTER_STRATEGY,
    position=st.sampled_from([0, 4, 9, 10, 30, -1, None]),
    has_activity=st.booleans(),
    data=st.data(),
)
def test_explanation_agrees_with_recommend(boosted, guest, where, position, has_activity, data):
    stay = {"guest_id": guest, "listing_id": "HOME-0005", "kind": "stay"}
    stay["date"] = boosted.model.stays["date"].max()
    activity = [stay] if has_activity else None
    results = boosted.recommend(guest, 1000, where, activity=activity)
    if position is None:
        listing_id = data.draw(st.sampled_from(boosted.catalogue.ids.ids.to_list()))
    else:
        listing_id = results["listing_id"][min(position, len(results) - 1)]

    explanation = boosted.explain_rank(guest, listing_id, where, activity=activity)

    rows = results.filter(listing_id=listing_id)
    assert explanation.rank == (rows["rank"].item() if len(rows) else None)
    is_recommended = len(rows) > 0 and explanation.rank <= 10
    assert (explanation.status == "recommended") == is_recommended == (not explanation.causes)
    if is_recommended:
        assert explanation.score == pytest.approx(rows["score"].item(), abs=1e-3)
        assert explanation.cutoff_score == pytest.approx(results["score"][:10].min(), abs=1e-3)
    if explanation.score is not None:
        parts = [explanation.baseline, *explanation.signals.values(), *explanation.rules.values()]
        assert sum(parts) == pytest.approx(explanation.score, abs=1e-3)


def test_every_failed_condition_is_named(agency):
    listing = agency.model.features.catalogue.drop_nulls(["price", "brand"]).row(20, named=True)
    where = Filter(
        min_price=listing["price"] + 1,
        max_price=listing["price"] + 2,
        guests=listing["accommodates"],
        amenities=["Wifi", "Pool table"],
        columns={
            "brand": {"Coast": "City", "City": "Coast"}[listing["brand"]],
            "floor": {"min": 0},
        },
        near=(0, 0),
        within_km=1,
        exclude=listing["listing_id"],
        check_in=FIRST_NIGHT,
        check_out=FIRST_NIGHT + timedelta(20),
        include_unbookable=True,
    )
    explanation = agency.explain_rank("nobody", listing["listing_id"], where)
    assert (explanation.status, explanation.rank) == ("filtered", None)
    expected = {"min_price", "amenities", "columns.brand", "within_km", "exclude", "dates"}
    assert explanation.causes.keys() == expected
    assert f"Its price is {listing['price']:g}" in explanation.causes["min_price"]
    assert explanation.causes["amenities"] == "It lacks the amenity 'Pool table'."


def test_unlisted_listing_has_no_score(agency):
    explanation = agency.explain_rank(GUEST, agency.catalogue.ids.ids[UNLISTED_INDICES.start])
    assert (list(explanation.causes), explanation.score) == (["unlisted"], None)


def test_past_stay_is_filtered_unless_included(agency):
    stay = {"guest_id": GUEST, "listing_id": "007", "kind": "stay", "date": "2025-01-01"}
    assert list(agency.explain_rank(GUEST, "007", activity=[stay]).causes) == ["stayed"]
    repeat = agency.explain_rank(GUEST, "007", Filter(include_stayed=True), activity=[stay])
    assert repeat.rank and list(repeat.signals) == ["repeat_stay"]


@pytest.mark.parametrize(
    ("where", "cause"),
    [({}, "variety"), ({"variety": False, "max_per_host": 1}, "max_per_host")],
)
def test_cap_is_named_if_it_outranks_a_listing(agency, where, cause):
    room_ids = agency.catalogue.ids.ids[HOTEL_INDICES]
    rules = RuleSettings(boosts=[{"where": {"only": room_ids}, "factor": 1e6}])
    recommender = Recommender(apply_rules(agency.model, rules))
    uncapped = Filter(variety=False, include_unbookable=True)
    listing_id = recommender.recommend(GUEST, 10, uncapped)["listing_id"][-1]
    explanation = recommender.explain_rank(
        GUEST, listing_id, Filter(**where, include_unbookable=True)
    )
    assert (explanation.status, list(explanation.causes)) == ("outranked", [cause])
    assert explanation.causes[cause].endswith("rank 10.")


def test_status_distinguishes_candidates_from_the_rest(agency):
    where = Filter(variety=False)
    listing_ids = agency.recommend(GUEST, 1000, where)["listing_id"]
    candidate_count = agency.scorer.retriever.candidate_count
    last_candidate = agency.explain_rank(GUEST, listing_ids[candidate_count - 1], where)
    assert (last_candidate.status, list(last_candidate.causes)) == ("outranked", ["score"])
    assert agency.explain_rank(GUEST, listing_ids[candidate_count], where).status == "not_retrieved"


def test_viewing_a_listing_is_attributed_to_the_events_signal(agency):
    view = {"guest_id": GUEST, "listing_id": "HOME-0050", "kind": "view"}
    view["date"] = agency.model.stays["date"].max()
    before, after = (
        agency.explain_rank(GUEST, "HOME-0050", activity=activity).signals["events"]
        for activity in (None, [view])
    )
    assert before == pytest.approx(0, abs=1e-4)
    assert abs(after) > 0.01


def test_rule_parts_are_log_factors(boosted):
    catalogue = boosted.model.features.catalogue.filter("listed")
    listing = catalogue.filter(pl.col("brand") == "Coast").row(0, named=True)
    relative_value = listing["accommodates"] / catalogue["accommodates"].median()
    expected = {"boosts[0]": math.log(2), "value_column": math.log(relative_value)}
    assert boosted.explain_rank(GUEST, listing["listing_id"]).rules == pytest.approx(expected)


@pytest.mark.parametrize(("listing", "k"), [("HOME-9999", 10), ("007", 0), ("007", 1.5)])
def test_invalid_argument_raises(agency, listing, k):
    with pytest.raises(QueryError):
        agency.explain_rank(GUEST, listing, k=k)


def test_command_prints_the_explanation(agency, agency_lake, capsys):
    listing_id = agency.recommend(GUEST, 3)["listing_id"][-1]
    command = ["explain", GUEST, listing_id, "--lake", str(agency_lake)]
    assert main([*command, "-k", "2"]) == 0
    output = capsys.readouterr().out
    assert output.startswith("Outranked: not in the top 2. A longer list has it at rank 3.")
    assert "average candidate" in output
    assert main([*command, "--max-price", "0", "--format", "json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["causes"]) == ["max_price"]
