"""All variants of a market's name map to one market, whose name is stable."""

import polars as pl
import pytest

from revue_assets.resources import LakeResource
from revue_core.common.errors import RevueError
from revue_core.data.dump import read_listings
from revue_core.data.settings import ReadingSettings
from revue_core.lake.lake_markets import add_market
from revue_core.lake.planning import add_named_market, plan_markets
from revue_core.releases.market_directories import list_markets


def build_lake_run(directory, markets):
    source = directory / "source"
    source.mkdir(exist_ok=True)
    listings = pl.DataFrame({"id": range(len(markets)), "lat": 1, "lng": 2, "market": markets})
    listings.write_csv(source / "listings.csv")
    (source / "bookings.csv").write_text("listing_id,guest_id,date\n0,7,2024-03-14\n")
    return LakeResource(folder=str(directory / "lake"), data=str(source)).build_run({})


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("Coast", "COAST"),
        ("Málaga", "Malaga"),
        ("Málaga", "Ma\u0301laga"),
        ("Łódź", "LODZ"),
        ("New-York", " NewYork"),
        ("New-York", "new_york"),
    ],
)
def test_market_keeps_its_name_and_all_its_rows(tmp_path, name, variant):
    for markets in ([name, name, variant, "Town"], [variant, variant, variant, "Town"]):
        market_names, _ = plan_markets(build_lake_run(tmp_path, markets))
        assert market_names == list_markets(tmp_path / "lake") == sorted([name, "Town"])
        assert len(read_listings(tmp_path / "source", ReadingSettings(market=name)).rows) == 3


def test_distinct_markets_are_not_merged_and_null_is_ignored(tmp_path):
    names = ["Zone-1-12", "Zone-11-2", "かき", "かぎ"]
    assert plan_markets(build_lake_run(tmp_path, [*names, "NULL"]))[0] == names


def test_existing_markets_with_the_same_key_are_all_planned(tmp_path):
    for name in ("Málaga", "MALAGA"):
        add_market(tmp_path / "lake", name, is_multi_market_source=True)
    market_names, _ = plan_markets(build_lake_run(tmp_path, ["Málaga", "Town"]))
    assert market_names == ["MALAGA", "Málaga", "Town"]


def test_market_option_rejects_a_variant_of_an_existing_name(tmp_path):
    add_market(tmp_path / "lake", "Coast")
    with pytest.raises(RevueError, match="spells the market COAST as Coast"):
        add_named_market(build_lake_run(tmp_path, ["Coast"]), "COAST")
