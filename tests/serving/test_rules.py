import logging
import math
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core import Filter, Recommender, Settings, SettingsError
from revue_core.releases.publishing import publish_release
from revue_core.retrieval.index_search import IndexSearcher
from revue_core.serving.campaigns import planner
from revue_core.serving.export import write_export
from revue_core.serving.rules import apply_rules
from revue_core.serving.settings import ExportSettings, RuleSettings
from revue_core.settings_file import apply_overrides
from tests.serving.agency import FIRST_NIGHT

COAST = {"columns": {"brand": ["Coast"]}}
PAIR_COLUMNS = ["guest_id", "listing_id"]
STAY_DATES = {"check_in": FIRST_NIGHT, "check_out": FIRST_NIGHT + timedelta(2)}
BOOST_FILTERS = [COAST, {"min_price": 150}, {"amenities": "Hot tub"}, {"columns": {"floor": 0}}]
RULE_STRATEGY = st.fixed_dictionaries(
    {
        "boosts": st.lists(
            st.fixed_dictionaries(
                {
                    "where": st.sampled_from(BOOST_FILTERS),
                    "factor": st.sampled_from([1e-6, 0.5, 3, 1e6]),
                }
            ),
            min_size=1,
            max_size=3,
        ),
        "value_column": st.sampled_from([None, "price", "floor"]),
    }
)
FILTER_STRATEGY = st.builds(
    lambda fields, dates: Filter(**fields, **dates),
    st.fixed_dictionaries(
        {},
        optional={
            "max_price": st.integers(100, 300),
            "columns": st.sampled_from([{"brand": "City"}, {"floor": {"min": 2}}]),
            "max_per_host": st.integers(1, 2),
            "include_stayed": st.booleans(),
        },
    ),
    st.sampled_from([{}, STAY_DATES]),
)


def build_recommender(agency, **rules):
    return Recommender(apply_rules(agency.model, RuleSettings(**rules)))


def get_allowed_ids(agency, where):
    """Return the ids that satisfy `where`, according to a recommender without rules."""
    uncapped = where.model_copy(update={"max_per_host": None})
    return set(agency.recommend("nobody", 1000, uncapped)["listing_id"])


def count_max_per_host(agency, results):
    hosts = agency.model.features.catalogue.select("listing_id", "host_id")
    return results.join(hosts, "listing_id").group_by("guest_id", "host_id").len()["len"].max()


@pytest.mark.parametrize("guest", ["G-0003", "browser", "nobody"])
def test_rules_add_their_log_factors_to_the_score(agency, guest):
    boosts = [{"where": COAST, "factor": 1.5}, {"where": {"max_price": 100}, "factor": 0.25}]
    recommender = build_recommender(agency, boosts=boosts, value_column="accommodates")
    results = recommender.recommend(guest, 20, Filter(variety=False))

    catalogue = agency.model.features.catalogue
    plain = agency.rerank(guest, results["listing_id"]).select("listing_id", plain="score")
    log_factor = (
        (pl.col("brand") == "Coast").fill_null(False) * math.log(1.5)
        + (pl.col("price") <= 100).fill_null(False) * math.log(0.25)
        + (pl.col("accommodates") / catalogue.filter("listed")["accommodates"].median()).log()
    )
    rows = results.join(plain, "listing_id").join(catalogue, "listing_id")
    np.testing.assert_allclose(
        rows["score"], rows.select(pl.col("plain") + log_factor)[:, 0], atol=1e-4
    )
    reranked = recommender.rerank(guest, results["listing_id"].reverse())
    assert reranked["listing_id"].equals(results["listing_id"])


def test_boosted_listing_is_retrieved(agency):
    last_id = agency.recommend("G-0003", 1000, Filter(variety=False), rerank=False)["listing_id"][
        -1
    ]
    assert agency.explain_rank("G-0003", last_id).status == "not_retrieved"
    recommender = build_recommender(agency, boosts=[{"where": {"only": last_id}, "factor": 1e6}])
    for results in (
        recommender.recommend("G-0003", 1),
        recommender.recommend("nobody", 1),
        recommender.recommend_for_stays("HOME-0001", 1),
    ):
        assert results["listing_id"].to_list() == [last_id]


def test_graph_search_finds_boosted_listings(agency):
    recommender = build_recommender(agency, boosts=[{"where": COAST, "factor": 1e6}])
    index = recommender.model.index
    queries = recommender.guest_vectors(agency.guests().head(20))["vector"].to_numpy()
    _, listing_indices = IndexSearcher(index, force_hnsw=True).search(queries, 10)
    assert set(agency.model.features.catalogue["brand"].gather(listing_indices.ravel())) == {
        "Coast"
    }


def test_rules_are_stored_with_the_release_and_can_be_removed(agency, tmp_path):
    recommender = build_recommender(agency, boosts=[{"where": COAST, "factor": 5}])
    publish_release(tmp_path, recommender.model, Settings(), synthetic=True)
    reopened = Recommender.open(tmp_path)
    guests = agency.guests().head(30)
    assert reopened.recommend(guests).equals(recommender.recommend(guests))
    assert not reopened.recommend(guests).equals(agency.recommend(guests))
    assert build_recommender(reopened).recommend(guests).equals(agency.recommend(guests))


def test_listing_without_a_positive_value_comes_last(agency):
    recommender = build_recommender(agency, value_column="floor")
    where = Filter(variety=False, only=agency.catalogue.ids.ids.head(50))
    results = recommender.recommend("G-0003", 50, where)
    rows = results.join(agency.model.features.catalogue, "listing_id", maintain_order="left")
    assert set(rows["listing_id"]) == set(agency.recommend("G-0003", 50, where)["listing_id"])
    assert (rows["floor"] == 0).is_sorted() and (rows["floor"] == 0).any()


def test_unknown_value_counts_as_the_median(agency):
    catalogue = agency.model.features.catalogue
    margins = pl.Series([None, math.nan, math.inf, 40.0, *[20.0] * (len(catalogue) - 4)])
    features = replace(agency.model.features, catalogue=catalogue.with_columns(margin=margins))
    model = apply_rules(
        replace(agency.model, features=features), RuleSettings(value_column="margin")
    )
    offsets = model.rules.compute_score_offsets(features.listing_ids)
    np.testing.assert_allclose(np.exp(offsets[:5]), [1, 1, 1, 2, 1], rtol=1e-6)
    assert "margin is unknown for 3 of" in model.rules.warnings[0]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"columns": {"brand": "Caost"}}, "nearest name is 'Coast'"),
        ({"columns": {"brand": ["Coast", "Cty"]}}, "nearest name is 'City'"),
        ({"min_price": 10**6}, "matches no listing"),
        ({"only": ["HOME-0001", "HOME-9999"]}, "no listing 'HOME-9999'"),
        ({}, "matches every listing"),
    ],
)
def test_ineffective_boost_is_reported(agency, caplog, where, message):
    with caplog.at_level(logging.WARNING):
        recommender = build_recommender(agency, boosts=[{"where": where, "factor": 2}])
    assert message in " ".join(recommender.model.rules.warnings)
    assert message in caplog.text and "rules.boosts[0]" in caplog.text


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (
            {"value_column": "flor"},
            "rules.value_column: .* no column 'flor'; the nearest is 'floor'",
        ),
        ({"value_column": "brand"}, "rules.value_column: .* not numbers"),
        (
            {"boosts": [{"where": {"columns": {"x": 1}}, "factor": 2}]},
            r"boosts\[0\]: .* column 'x'",
        ),
    ],
)
def test_rule_on_an_unusable_column_raises(agency, rules, message):
    with pytest.raises(SettingsError, match=message):
        build_recommender(agency, **rules)


@pytest.mark.parametrize(
    ("boost", "message"),
    [
        ({"where": COAST, "factor": 0}, "factor"),
        ({"where": COAST}, "factor"),
        ({"where": {"brand": "Coast"}, "factor": 2}, "brand"),
        ({"where": STAY_DATES, "factor": 2}, "cannot set check_in"),
        ({"where": {"max_per_host": 1}, "factor": 2}, "cannot set max_per_host"),
    ],
)
def test_invalid_boost_is_rejected_by_the_settings(boost, message):
    with pytest.raises(SettingsError, match=message):
        apply_overrides(Settings(), {"rules.boosts": [boost]}, "The test")


def test_columns_of_rules_are_read_from_the_source():
    boosts = [{"where": {"columns": {"brand": "Coast", "bedrooms": 1}}, "factor": 2}]
    reading = Settings(rules={"boosts": boosts, "value_column": "margin"}).reading
    assert reading.extra_listing_columns == ("brand", "margin")


@settings(max_examples=12, deadline=None, derandomize=True)
@given(rules=RULE_STRATEGY, where=FILTER_STRATEGY, is_popular=st.booleans())
def test_no_rule_breaks_a_filter(agency, rules, where, is_popular):
    recommender = build_recommender(agency, **rules)
    guests = [*agency.guests(2).head(8), "browser", "nobody"]
    results = (recommender.popular if is_popular else recommender).recommend(guests, 10, where)

    assert set(results["listing_id"]) <= get_allowed_ids(agency, where)
    assert count_max_per_host(agency, results) <= (where.max_per_host or 10)
    assert where.include_stayed or results.join(agency.model.stays, PAIR_COLUMNS, "semi").is_empty()
    assert results["guest_id"].equals(agency.recommend(guests, 10, where)["guest_id"])
    assert results.select(PAIR_COLUMNS).is_unique().all()


@settings(max_examples=5, deadline=None, derandomize=True)
@given(rules=RULE_STRATEGY, where=FILTER_STRATEGY, max_share=st.sampled_from([0.15, 0.3]))
def test_no_rule_breaks_a_campaign(agency, tmp_path_factory, rules, where, max_share):
    path = tmp_path_factory.mktemp("export") / "top.parquet"
    campaign = ExportSettings(k=3, where=where, max_share=max_share, new_share=0.05)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(planner, "RULE_NAMES", ())  # Estimating their costs takes longest.
        write_export(build_recommender(agency, **rules), path, campaign)

    results, guest_count = pl.read_parquet(path), len(agency.guests(2))
    assert len(results) == 3 * guest_count
    assert results["listing_id"].value_counts()["count"].max() <= max_share * guest_count
    assert len(results.join(agency.model.stays, "listing_id", "anti")) >= 0.05 * len(results)
    assert set(results["listing_id"]) <= get_allowed_ids(agency, where)
    assert count_max_per_host(agency, results) <= (where.max_per_host or 3)
