"""`reading.mode: incremental` through `revue run`, `revue refresh`, Dagster and `train`."""

import shutil
from datetime import date

import dagster as dg
import polars as pl
import pytest

from revue_assets.automation.instance import open_instance
from revue_assets.definitions import build_definitions
from revue_core import Recommender, train
from revue_core.data.demo_operator import write_demo_operator
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import load_history, load_table_versions
from revue_core.releases.loading import read_live_name
from revue_core.settings_file import load_settings
from tests.assets.lake_helpers import find_files_containing, run_cli, write_changed_settings
from tests.assets.processes import read_until, start_process

INCREMENTAL = ("--set", "reading.mode=incremental")
GUESTS = [876_543_219_871, 876_543_219_872, 876_543_219_873]


def write_increment(directory, **tables):
    """Replace the content of `directory`, as a nightly export does."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for name, rows in tables.items():
        rows.write_csv(directory / f"{name}.csv")
    return directory


@pytest.fixture
def booking_builder(trained_lake):
    last_stay = load_history(Lake(trained_lake), synthetic=True).reviews[-1]

    def build_booking(guest, status="Confirmed"):
        return last_stay.select(
            "listing_id", "date", guest_id=guest, booking_id=guest % 10, status=pl.lit(status)
        )

    return build_booking


def list_new_guests(lake):
    return sorted(set(GUESTS) & set(load_history(Lake(lake), synthetic=True).reviews["guest_id"]))


def test_rejected_increments_leave_no_trace_and_are_kept_until_erased(
    lake, booking_builder, tmp_path, capsys
):
    before, release = load_history(Lake(lake), synthetic=True), read_live_name(lake)
    source = write_increment(tmp_path / "source", bookings=booking_builder(GUESTS[0]))
    assert run_cli(lake, "run", "--data", source) == 1
    assert "set reading.mode to incremental" in capsys.readouterr().err

    options = ("--data", source, *INCREMENTAL)
    assert run_cli(lake, "refresh", *options, "--set", "gate.min_vector_spread=1") == 1
    assert "The next run includes the unpublished increments" in capsys.readouterr().err
    swapped = before.listings.select("listing_id", lat="longitude", lng="latitude")
    write_increment(source, listings=swapped, bookings=booking_builder(GUESTS[1]))
    assert run_cli(lake, "refresh", *options) == 1
    assert "Latitude and longitude are swapped" in capsys.readouterr().err
    assert (list_new_guests(lake), read_live_name(lake)) == ([], release)

    events = pl.concat([booking_builder(GUESTS[2])] * 40).select(
        "guest_id",
        "listing_id",
        pl.col("date") - pl.duration(days=pl.row_index()),
        kind=pl.lit("view"),
    )
    write_increment(source, bookings=booking_builder(GUESTS[2], "Declined"), events=events)
    assert run_cli(lake, "refresh", *options) == 0
    assert "so it is left out" in capsys.readouterr().err
    after = load_history(Lake(lake), synthetic=True)
    assert list_new_guests(lake) == GUESTS[:1]
    assert after.listings.equals(before.listings)
    assert len(after.reviews) == len(before.reviews) + 1
    assert Recommender.open(lake).model.events["guest_id"].to_list() == GUESTS[2:] * 40
    assert run_cli(lake, "refresh") == 0
    assert "already has the newest data" in capsys.readouterr().err
    assert run_cli(lake, "refresh", "--set", "reading.keep_events_days=5") == 0
    assert (
        len(Recommender.open(lake).model.events) == len(load_table_versions(Lake(lake)).events) == 5
    )

    assert all(find_files_containing(lake / "history", str(guest)) for guest in GUESTS)
    assert run_cli(lake, "forget", *GUESTS) == 0
    assert [file for guest in GUESTS for file in find_files_containing(lake, str(guest))] == []


@pytest.mark.slow
def test_trial_saves_no_increment_and_an_upstream_asset_is_one(lake, booking_builder, tmp_path):
    source = write_increment(tmp_path / "source", bookings=booking_builder(GUESTS[0]))
    assert run_cli(lake, "run", "--trial", "next", "--data", source, *INCREMENTAL) == 0
    assert not (lake / "history" / "pending").exists()
    assert run_cli(lake, "promote", "next") == 0
    assert list_new_guests(lake) == GUESTS[:1]

    frames = [booking_builder(GUESTS[1]), booking_builder(GUESTS[0], "Cancelled")]

    @dg.asset(io_manager_key="memory")
    def changed_bookings():
        return frames.pop(0)

    definitions = dg.Definitions.merge(
        build_definitions(lake=lake, reviews=changed_bookings.key),
        dg.Definitions(assets=[changed_bookings], resources={"memory": dg.InMemoryIOManager()}),
    )
    selection = definitions.resolve_job_def("refresh").asset_layer.selected_asset_keys
    job = definitions.resolve_implicit_global_asset_job_def()
    for expected in (GUESTS[:2], GUESTS[1:2]):
        with open_instance(Lake(lake)) as instance:
            job.execute_in_process(
                instance=instance, asset_selection=[changed_bookings.key, *selection]
            )
        assert list_new_guests(lake) == expected


@pytest.mark.slow
def test_killed_run_loses_no_increment_and_agrees_with_train(quick_settings, tmp_path):
    export, series, lake = tmp_path / "export", tmp_path / "series", tmp_path / "lake"
    write_demo_operator(export, listings=60, guests=400)
    tables = {
        file.name.partition(".")[0]: pl.read_csv(file, infer_schema=False)
        for file in export.glob("*.csv*")
    }
    reading = {"mode": "incremental", "keep_events_days": 36_500}
    settings = write_changed_settings(quick_settings, tmp_path, reading=reading)
    days = tables["bookings"]["booking_date"]
    limits = [str(date.min), days[-60], days[-30], str(date.max)]
    for index in range(3):
        increment = {
            name: tables[name].filter(
                pl.col(column) >= limits[index], pl.col(column) < limits[index + 1]
            )
            for name, column in (("bookings", "booking_date"), ("events", "timestamp"))
        }
        write_increment(
            series / f"2026-01-0{index + 1}", **(increment if index else tables | increment)
        )

    assert run_cli(lake, "run", "--data", series / "2026-01-01", "--config", settings) == 0
    release = read_live_name(lake)
    with start_process(lake, "revue", "run", "--data", series / "2026-01-02") as process:
        read_until(process, "history ...")
    assert read_live_name(lake) == release
    assert run_cli(lake, "run", "--data", series / "2026-01-03") == 0

    actual = Recommender.open(lake)
    guests = actual.guests(min_stays=2)[:20]
    for expected in (
        train(series, load_settings(file=settings)),
        train(export, load_settings(file=quick_settings)),
    ):
        assert actual.model.stays.equals(expected.model.stays)
        assert actual.model.events.equals(expected.model.events)
        assert actual.model.calendar.spans.equals(expected.model.calendar.spans)
        assert actual.recommend(guests).equals(expected.recommend(guests))
