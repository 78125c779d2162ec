from datetime import timedelta

import polars as pl
import pytest

from revue_core.common.errors import SettingsError
from revue_core.serving.campaigns import planner
from revue_core.serving.export import write_export
from revue_core.serving.settings import ExportSettings
from tests.serving.agency import FIRST_NIGHT

STAY_DATES = {"check_in": FIRST_NIGHT, "check_out": FIRST_NIGHT + timedelta(2)}
PAIR_COLUMNS = ["guest_id", "listing_id"]


@pytest.mark.parametrize(
    ("rules", "slots_per_group"),
    [
        ({"max_share": 0.04, "new_share": 0.1}, 10**6),
        ({"max_share": 0.02}, 10**6),
        ({"max_share": 0.05, "new_share": 0.25, "where": STAY_DATES | {"max_per_host": 1}}, 1500),
        ({"max_share": 0.04, "new_share": 0.1, "budget": 0.3}, 10**6),
    ],
)
def test_campaign_satisfies_every_rule(agency, tmp_path, monkeypatch, rules, slots_per_group):
    monkeypatch.setattr(planner, "SLOTS_PER_GROUP", slots_per_group)
    monkeypatch.setattr(planner, "MIN_COST_SAMPLE_SIZE", 100)
    settings = ExportSettings(k=6, guests="all", **rules)

    summary = write_export(agency, tmp_path / "top.parquet", settings)

    stays = agency.model.stays
    catalogue = agency.model.features.catalogue.select("listing_id", "host_id", "price")
    results = pl.read_parquet(tmp_path / "top.parquet").join(catalogue, "listing_id")
    guest_count = len(agency.guests(min_stays=0))
    uncapped_filter = settings.where.model_copy(update={"max_per_host": None})
    eligible_results = agency.recommend("nobody", 1000, uncapped_filter)
    assert set(results["listing_id"]) <= set(eligible_results["listing_id"])
    assert results.select(PAIR_COLUMNS).is_unique().all()
    assert results.join(stays, PAIR_COLUMNS, "semi").is_empty()
    assert results["listing_id"].value_counts()["count"].max() <= settings.max_share * guest_count
    assert len(results.join(stays, "listing_id", "anti")) >= settings.new_share * len(results)
    max_per_host = results.group_by("guest_id", "host_id").len()["len"].max()
    assert max_per_host <= (settings.where.max_per_host or settings.k)
    guests_with_full_list = set(results.filter(rank=settings.k)["guest_id"])
    assert summary.figures["short_lists"] == guest_count - len(guests_with_full_list)
    assert {f"cost_of_{rule}" for rule in rules} < summary.figures.keys()
    assert 0 < summary.figures["cost_of_max_share"] < 0.6
    if not settings.budget:
        assert len(guests_with_full_list) == guest_count
        return

    medians = (
        stays.join(catalogue, "listing_id").group_by("guest_id").agg(median=pl.median("price"))
    )
    is_in_budget = (pl.col("price") / pl.col("median") - 1).abs() <= settings.budget + 1e-9
    rows_with_median = results.join(medians.drop_nulls(), "guest_id")
    assert rows_with_median.select(is_in_budget.fill_null(False).all()).item()
    eligible_listings = catalogue.join(eligible_results, "listing_id", "semi")
    candidates = medians.join(eligible_listings, how="cross").filter(is_in_budget)
    candidate_counts = candidates.group_by("guest_id").len()
    assert set(candidate_counts.filter(pl.col("len") >= 20)["guest_id"]) <= guests_with_full_list


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"max_share": 0.01}, r"max_share=0\.01 is infeasible"),
        ({"max_share": 0.05, "new_share": 0.9}, r"new_share=0\.9 is infeasible"),
        ({"budget": 0.01, "new_share": 0.9}, r"new_share=0\.9 is infeasible with the other rules"),
        ({"where": {"amenities": "Suana"}}, "nearest name is 'Sauna'"),
    ],
)
def test_infeasible_rules_raise_and_keep_the_previous_file(agency, tmp_path, rules, message):
    (tmp_path / "top.csv").write_text("previous export")
    with pytest.raises(SettingsError, match=message):
        write_export(agency, tmp_path / "top.csv", ExportSettings(**rules))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous export"]
