"""Business rules in a lake: through runs, refreshes, the export and the server."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import yaml

from revue_core import Recommender
from revue_core.data.demo_operator import write_demo_operator
from revue_core.experiments.impression_files import EXPORT_FILE_PATTERN, list_log_files
from revue_core.lake.layout import Lake
from revue_core.lake.market_export import rewrite_export
from tests.assets.lake_helpers import list_last_computed, read_last_failed_checks, run_cli
from tests.server.server_process import start_server

PAIR_COLUMNS = ["guest_id", "listing_id"]
COAST_BOOST = "rules.boosts=[{where: {columns: {brand: Coast}}, factor: 1000000}]"


def read_pairs(lake):
    return set(pl.read_parquet(lake / "recommendations.parquet").select(PAIR_COLUMNS).rows())


def backdate_exports(lake, day_count):
    for path in list_log_files(lake, EXPORT_FILE_PATTERN):
        rows = pl.read_parquet(path).with_columns(pl.col("time") - timedelta(day_count))
        path.unlink()
        rows.write_parquet(path.with_name(f"{rows['time'][0].date()}{path.name[10:]}"))


def test_export_omits_opt_outs_and_recently_sent_listings(lake, tmp_path, capsys):
    opted_out = tmp_path / "opted_out.csv"
    opted_out.write_text("guest_id\n")
    settings = [f"export.exclude_guests={opted_out}", "export.repeat_after_days=2"]
    assert run_cli(lake, "run", *(f"--set={setting}" for setting in settings)) == 0
    first_pairs = read_pairs(lake)

    # An export on the same day replaces the file.
    guest, listing = min(first_pairs)
    opted_out.write_text(f"guest_id\n{guest}\n")
    assert run_cli(lake, "run") == 0
    assert read_pairs(lake) == {pair for pair in first_pairs if pair[0] != guest}
    capsys.readouterr()
    assert run_cli(lake, "explain", guest, listing, "--format", "json") == 0
    notes = json.loads(capsys.readouterr().out)["delivery"]
    assert list(notes) == ["exclude_guests", "repeat_after_days"]
    assert str(datetime.now(UTC).date() + timedelta(2)) in notes["repeat_after_days"]

    opted_out.write_text("guest_id\n")
    backdate_exports(lake, 1)
    rewrite_export(Lake(lake))
    assert len(read_pairs(lake) - first_pairs) == len(first_pairs)
    backdate_exports(lake, 1)
    rewrite_export(Lake(lake))
    assert read_pairs(lake) == first_pairs


@pytest.mark.slow
def test_rules_reach_every_interface_without_training(tmp_path, quick_settings, capsys):
    source, lake, config = tmp_path / "source", tmp_path / "lake", tmp_path / "settings.yaml"
    write_demo_operator(source, listings=60, guests=400)
    settings = yaml.safe_load(quick_settings.read_text())
    settings["triplets"]["max_trips"] = 400
    config.write_text(yaml.safe_dump(settings))
    assert run_cli(lake, "run", "--data", source, "--config", config) == 0
    trained_model = Recommender.open(lake).model
    excluded = trained_model.non_stays.filter(pl.col("outcome") != "cancelled")
    assert len(excluded) and not read_pairs(lake) & set(excluded.select(PAIR_COLUMNS).rows())

    # A refresh reads the new column, and publishes a request that was declined since the run.
    guest, listing = min(read_pairs(lake))
    (path,) = source.glob("bookings*")
    bookings = pl.read_csv(path)
    request = bookings[-1].with_columns(
        customer_id=pl.lit(guest), property_id=pl.lit(listing), status=pl.lit("Declined")
    )
    path.unlink()
    pl.concat([bookings, request]).write_csv(source / "bookings.csv")
    assert run_cli(lake, "refresh", "--set", COAST_BOOST) == 0
    recommender = Recommender.open(lake)
    assert list(recommender.explain_rank(guest, listing).causes) == ["declined"]
    expected = recommender.recommend([guest, "nobody"])
    coast_ids = recommender.model.features.catalogue.filter(brand="Coast")["listing_id"]
    assert set(expected["listing_id"]) <= set(coast_ids)
    assert set(expected.filter(guest_id=guest).select(PAIR_COLUMNS).rows()) <= read_pairs(lake)
    with start_server(lake) as client:
        results = client.post("/recommend", json={"guests": [guest, "nobody"]}).json()["results"]
    assert [result["listing_id"] for result in results] == expected["listing_id"].to_list()

    assert run_cli(lake, "refresh", "--set", "rules.value_column=margin") == 1
    assert "no column margin" in capsys.readouterr().err
    assert Recommender.open(lake).release == recommender.release

    assert run_cli(lake, "run") == 0
    assert run_cli(lake, "run", "--set", COAST_BOOST.replace("Coast", "Caost")) == 0
    assert not {"two_tower", "listing_index", "ranker"} & set(list_last_computed(lake))
    assert "rules_match_listings" in read_last_failed_checks(lake)
