"""An experiment from its settings to its report: the export, a server, bookings and later runs."""

import json
from datetime import UTC, datetime, timedelta
from itertools import chain

import polars as pl
import pytest
import yaml

from revue_core import Recommender
from revue_core.data.demo_operator import write_demo_operator
from revue_core.experiments.assignment import assign_variants
from revue_core.experiments.impression_files import read_impressions
from revue_core.lake.experiment_reports import report_experiment
from revue_core.releases.loading import list_releases, read_live_name
from tests.assets.lake_helpers import materialize, read_last_metadata, run_cli
from tests.server.server_process import start_server, wait_for_workers, wait_until

TODAY = datetime.now(UTC).date()
DATE_COLUMNS = pl.col("booking_date", "arrival", "departure")
# Every fifth of a variant's guests, up to this many fifths, books after the exposure.
CONVERTED_FIFTHS = {"holdout": 1, "current": 4, "challenger": 1, "previous": 1}


def write_source(directory):
    """Write an operator's listings and bookings, the last of which was made two days ago."""
    write_demo_operator(directory, listings=60, guests=900)
    for path in [*directory.glob("events*"), *directory.glob("calendar*")]:
        path.unlink()
    (path,) = directory.glob("bookings*")
    bookings = pl.read_csv(path, try_parse_dates=True)
    shift = TODAY - timedelta(2) - bookings["booking_date"].max()
    bookings = bookings.with_columns(DATE_COLUMNS + shift).with_row_index("booking_id")
    path.unlink()
    bookings.write_csv(directory / "bookings.csv")
    return bookings


def append_bookings(source, bookings, guests, listing):
    """Book `listing` today for each of `guests` at 500, and again at 900 with a cancellation."""
    rows = [
        {"customer_id": guest, "status": status, "total": total, "arrival": TODAY + timedelta(days)}
        for guest in guests
        for status, total, days in (("Confirmed", 500.0, 30), ("Canceled by guest", 900.0, 60))
    ]
    rows = pl.DataFrame(rows).with_row_index("booking_id", len(bookings))
    rows = rows.with_columns(
        property_id=pl.lit(listing), booking_date=TODAY, departure=pl.col("arrival") + timedelta(2)
    )
    pl.concat([bookings, rows], how="diagonal_relaxed").write_csv(source / "bookings.csv")


@pytest.mark.slow
def test_experiment_from_settings_to_report(tmp_path, quick_settings, capsys):
    lake, source, config = tmp_path / "lake", tmp_path / "source", tmp_path / "revue.yaml"
    bookings = write_source(source)
    settings = yaml.safe_load(quick_settings.read_text()) | {"releases": {"keep": 1}}
    config.write_text(yaml.safe_dump(settings))
    assert run_cli(lake, "run", "--data", source, "--config", config) == 0
    assert run_cli(lake, "run", "--trial", "small", "--set", "pairs.signals=[demand]") == 0
    first_release = read_live_name(lake)

    models = {
        "holdout": "none",
        "current": "live",
        "challenger": "small",
        "previous": first_release,
    }
    variants = {name: {"model": model} for name, model in models.items()}
    config.write_text(
        yaml.safe_dump(settings | {"experiment": {"name": "spring", "variants": variants}})
    )
    assert report_experiment(lake, "spring").sensitivity.startswith("In 8 weeks")
    assert run_cli(lake, "refresh") == 0
    live = Recommender.open(lake)
    assert live.model.variant_models["small"].settings.pairs.signals == ("demand",)
    guests = live.guests().to_list()
    assigned = dict(zip(guests, assign_variants(live.model.experiment, guests), strict=True))

    def read_exported_variants():
        export = pl.read_parquet(lake / "recommendations.parquet")
        return dict(export.select("guest_id", "variant").unique().rows())

    returning_guests = live.guests(min_stays=2).to_list()
    assert read_exported_variants() == {
        guest: assigned[guest] for guest in returning_guests if assigned[guest] != "holdout"
    }

    visitors = sorted(set(guests) - set(returning_guests))[:100]
    with start_server(lake, "--workers", "2") as client:
        wait_for_workers(client, 2)
        client.headers["Connection"] = "close"  # So that both workers get requests.
        export = pl.read_parquet(lake / "recommendations.parquet")
        for guest in returning_guests[:30]:
            reply = client.post("/recommend", json={"guests": [guest]}).json()
            expected = export.filter(guest_id=guest).select("listing_id", "variant").rows()
            assert [(row["listing_id"], row["variant"]) for row in reply["results"]] == expected
            assert reply["variants"] == {guest: assigned[guest]}
        client.post("/recommend", json={"guests": visitors}).raise_for_status()
        wait_until(lambda: len(read_impressions(lake).filter(route="/recommend")) == 130)

    exposed = {
        name: [guest for guest in [*returning_guests, *visitors] if assigned[guest] == name]
        for name in models
    }
    converted = {
        name: [guest for index, guest in enumerate(group) if index % 5 < CONVERTED_FIFTHS[name]]
        for name, group in exposed.items()
    }
    listing = export["listing_id"].mode().sort()[0]
    # Today's booking puts a newcomer in the export, and must not count as their conversion.
    newcomers = sorted(set(guests) - {*returning_guests, *visitors})[:8]
    append_bookings(source, bookings, [*chain(*converted.values()), *newcomers], listing)
    assert run_cli(lake, "run", "--force") == 0
    metadata = read_last_metadata(lake)["experiment_report"]
    assert metadata["spring/current/revenue/low"] > 0
    assert read_exported_variants().keys() & newcomers
    assert read_exported_variants().items() <= assigned.items()
    # Every variant knows today's bookings, although two have older weights.
    sent = pl.read_parquet(lake / "recommendations.parquet").filter(listing_id=listing)["guest_id"]
    assert not set(sent) & {guest for group in converted.values() for guest in group}

    capsys.readouterr()
    assert run_cli(lake, "experiment", "spring", "--format", "json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["conclusion"] == metadata["conclusion"]
    assert report["conclusion"].startswith("The variant current is better than holdout")
    assert "current is better than holdout" in (lake / "experiment-spring.html").read_text()
    for variant in report["variants"]:
        name, count = variant["name"], len(converted[variant["name"]])
        assert (variant["guests"], variant["cancellations"]) == (len(exposed[name]), count)
        assert variant["conversion"] == pytest.approx(count / len(exposed[name]))
        assert variant["revenue_per_guest"] == pytest.approx(500 * count / len(exposed[name]))
        for difference in variant["differences"].values():
            assert difference["is_significant"] == (name == "current")

    for command in ("run", "refresh"):
        assert run_cli(lake, command, "--set", "experiment.variants.holdout.weight=2") == 1
        assert "would move guests between variants" in capsys.readouterr().err

    assert run_cli(lake, "rollback", first_release) == 0
    assert "lacks the experiment spring" in capsys.readouterr().err
    assert run_cli(lake, "rollback", list_releases(lake)[-1]) == 0

    erased_guest = converted["holdout"][0]
    assert run_cli(lake, "forget", erased_guest) == 0
    assert erased_guest not in read_impressions(lake)["guest_id"]
    for model in Recommender.open(lake).model.variant_models.values():
        assert erased_guest not in model.stays["guest_id"]
    # The erasure has deleted the trial's assets, and two releases have followed the pinned one.
    assert run_cli(lake, "run", "--force") == 0
    assert first_release in list_releases(lake)
    assert report_experiment(lake, "spring").variants[0].guests == len(exposed["holdout"]) - 1
    assert materialize(lake, "experiment_report") == 0

    assert run_cli(lake, "run", "--set", "experiment.name=null") == 0
    assert "variant" not in pl.read_parquet(lake / "recommendations.parquet")
    assert first_release not in list_releases(lake)
    assert report_experiment(lake, "spring").ended == TODAY
