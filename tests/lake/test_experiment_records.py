"""An experiment's design cannot change under way, and its report covers the markets that ran it."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import yaml

from revue_assets.cli import main
from revue_core import LakeError, SettingsError
from revue_core.data.history import History
from revue_core.experiments.impressions import log_export
from revue_core.lake.asset_store import AssetRecord, AssetStore, Provenance
from revue_core.lake.experiment_records import (
    read_experiment_records,
    record_experiment,
    warn_if_experiment_changes,
)
from revue_core.lake.experiment_reports import report_experiment
from revue_core.lake.lake_markets import add_market
from revue_core.lake.layout import Lake
from revue_core.model.experiment_settings import ExperimentSettings

TODAY = datetime.now(UTC).date()


def create_experiment(name="spring", model="live", weights=(1, 1)):
    variants = {
        "control": {"model": "none", "weight": weights[0]},
        "treatment": {"model": model, "weight": weights[1]},
    }
    return ExperimentSettings(name=name, variants=variants)


@pytest.fixture
def markets(tmp_path):
    """Two markets that run `spring`. The guest 7 is exposed in the first, and books in both."""
    lakes = []
    for name, guest in (("lisbon", 7), ("porto", "7")):
        add_market(tmp_path, name)
        lakes.append(lake := Lake(tmp_path, name))
        record_experiment(lake, create_experiment())
        stays = pl.DataFrame({"guest_id": [guest], "listing_id": 1, "date": TODAY + timedelta(1)})
        record = AssetRecord(
            version="0" * 16, provenance=Provenance(), metadata={"synthetic": False}
        )
        AssetStore(lake.directory).save("history", History(stays, stays), record)
    exposures = pl.DataFrame({"guest_id": [7], "experiment": "spring", "variant": "control"})
    log_export(tmp_path, "lisbon", exposures, retention_days=1)
    return lakes


def test_changed_weights_are_rejected_in_every_market(tmp_path, markets):
    add_market(tmp_path, "faro")
    for lake in (markets[0], Lake(tmp_path, "faro")):
        with pytest.raises(SettingsError, match="control 50%, treatment 50%"):
            record_experiment(lake, create_experiment(weights=(1, 2)))
        record_experiment(lake, create_experiment(weights=(0.3, 0.3)))


def test_a_model_is_fixed_only_within_its_market(tmp_path, markets):
    add_market(tmp_path, "faro")
    record_experiment(Lake(tmp_path, "faro"), create_experiment(model="wide"))
    with pytest.raises(SettingsError, match="with the model live for treatment"):
        record_experiment(markets[0], create_experiment(model="wide"))


def test_a_new_name_ends_the_running_experiment(markets):
    record_experiment(markets[0], create_experiment("autumn", weights=(1, 2)))
    records = read_experiment_records(markets[0])
    assert {name: record.ended for name, record in records.items()} == {
        "spring": TODAY,
        "autumn": None,
    }


def test_a_rollback_warns_if_it_interrupts_or_restarts_an_experiment(markets, caplog):
    record_experiment(markets[0], create_experiment("autumn"))
    warn_if_experiment_changes(markets[0], create_experiment("autumn"))
    assert not caplog.text
    warn_if_experiment_changes(markets[0], create_experiment("spring"))
    assert "ended experiment spring" in caplog.text
    assert "lacks the experiment autumn" in caplog.text


@pytest.mark.parametrize(
    ("market", "expected"), [(None, (1, 2)), ("lisbon", (1, 1)), ("porto", (0, 0))]
)
def test_report_covers_all_markets_or_one(tmp_path, markets, market, expected):
    control = report_experiment(tmp_path, "spring", market=market).variants[0]
    assert (control.guests, control.bookings) == expected


def test_a_planned_experiment_is_forecast_from_its_settings_file(tmp_path, markets, capsys):
    with pytest.raises(LakeError, match="The lake's experiments: spring"):
        report_experiment(tmp_path, "autumn")
    config = tmp_path / "revue.yaml"
    values = create_experiment("autumn").model_dump(mode="json")
    config.write_text(yaml.safe_dump({"experiment": values}))
    options = ["--lake", str(tmp_path), "--config", str(config)]
    assert main(["experiment", "autumn", *options]) == 0
    assert capsys.readouterr().out.startswith("Nothing can be concluded yet")
    assert main(["experiment", "winter", *options]) == 1
    assert report_experiment(tmp_path, "spring", config=config).started == TODAY
    assert "autumn" not in read_experiment_records(markets[0])
