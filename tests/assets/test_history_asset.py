"""Tests of merging snapshots into a lake's history, and of guest erasure from it."""

import shutil
from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from revue_core import Filter, Recommender, RevueError
from revue_core.data.demo import MARKER_FILE
from revue_core.data.demo_markets import write_demo_markets
from revue_core.data.demo_operator import write_demo_operator
from revue_core.lake.erasure import from_lake
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import check_no_stays_lost, load_history
from revue_core.releases.loading import list_releases, locate_release, read_live_name
from tests.assets.lake_helpers import (
    find_files_containing,
    list_last_computed,
    materialize,
    read_last_metadata,
    run_cli,
    write_changed_source,
)


def write_snapshot(day, closed_count, source, directory):
    """Write a snapshot of `source` as of `day`, without the first `closed_count` listings."""
    listing_ids = pl.read_csv(source / "listings.csv.gz", infer_schema=False)["id"]
    closed_ids = listing_ids[:closed_count].implode()
    snapshot = write_changed_source(
        source,
        directory / day,
        listings=lambda rows: rows.filter(~pl.col("id").is_in(closed_ids)).with_columns(
            last_scraped=pl.lit(day)
        ),
        reviews=lambda rows: rows.filter(
            ~pl.col("listing_id").is_in(closed_ids), pl.col("date") <= day
        ),
    )
    (snapshot / MARKER_FILE).touch()
    return snapshot


@pytest.mark.slow
def test_successive_snapshots_and_their_directory_produce_the_same_history(
    small_source, quick_settings, tmp_path, capsys
):
    snapshots, lake = tmp_path / "series", tmp_path / "lake"
    snapshots.mkdir()
    first_snapshot = write_snapshot("2024-09-30", 0, small_source, snapshots)
    assert run_cli(lake, "run", "--data", first_snapshot, "--config", quick_settings) == 0
    release, guests = read_live_name(lake), set(Recommender.open(lake).guests())
    partial_snapshot = write_snapshot("2025-03-31", 50, small_source, snapshots)
    assert run_cli(lake, "run", "--data", partial_snapshot) == 1
    last_snapshot = write_snapshot("2025-06-30", 10, small_source, snapshots)
    assert run_cli(lake, "run", "--data", last_snapshot) == 0

    track_record = read_last_metadata(lake)["track_record"]
    assert track_record["trips"] > 30 and 0 < track_record["ndcg@10"] <= 1
    assert release in (locate_release(lake) / "report.html").read_text()
    history, model = load_history(Lake(lake), synthetic=True), Recommender.open(lake)
    closed_ids = set(history.listings.filter(~pl.col("listed"))["listing_id"])
    assert closed_ids and guests <= set(model.guests())
    assert not closed_ids & set(
        model.recommend(list(guests), 70, Filter(include_unbookable=True))["listing_id"]
    )

    assert run_cli(lake, "run", "--data", snapshots) == 0
    assert list_last_computed(lake) == ["history"]
    assert load_history(Lake(lake), synthetic=True).reviews.equals(history.reviews)

    shutil.rmtree(first_snapshot)
    write_snapshot("2025-05-31", 10, small_source, snapshots)
    assert run_cli(lake, "run") == 1
    assert "would delete" in capsys.readouterr().err
    assert load_history(Lake(lake), synthetic=True).reviews.equals(history.reviews)


def test_new_calendar_is_published_without_retraining(quick_settings, tmp_path):
    export, lake = tmp_path / "export", tmp_path / "lake"
    write_demo_operator(export, listings=60, guests=300)
    assert run_cli(lake, "run", "--data", export, "--config", quick_settings) == 0
    dates = Filter(check_in=date(2025, 10, 1), check_out=date(2025, 10, 4))
    guest = Recommender.open(lake).guests(min_stays=2)[0]
    top_id = Recommender.open(lake).recommend([guest], where=dates)["listing_id"][0]

    (file,) = export.glob("calendar.*")
    nights = pl.read_csv(file, infer_schema=False)
    availability = pl.when(pl.nth(0) == top_id).then(pl.lit("f")).otherwise("available")
    file.unlink()
    nights.with_columns(available=availability).write_csv(export / "calendar.csv")
    assert run_cli(lake, "run") == 0
    assert list_last_computed(lake) == [
        "raw_calendar",
        "release",
        "recommendations",
        "experiment_report",
    ]
    assert top_id not in Recommender.open(lake).recommend([guest], where=dates)["listing_id"]


@pytest.mark.slow
def test_current_year_export_passes_and_force_deletes_no_stay(quick_settings, tmp_path, capsys):
    export, lake = tmp_path / "export", tmp_path / "lake"
    write_demo_operator(export, listings=60, guests=300)
    assert run_cli(lake, "run", "--data", export, "--config", quick_settings) == 0
    expected = load_history(Lake(lake), synthetic=True).reviews
    (file,) = export.glob("bookings.*")
    bookings = pl.read_csv(file, infer_schema=False)
    file.unlink()

    def run_export(rows, *options):
        rows.write_csv(export / "bookings.csv")
        exit_status = run_cli(lake, "run", *options)
        assert load_history(Lake(lake), synthetic=True).reviews.equals(expected)
        return exit_status

    this_year = bookings.filter(pl.col("arrival") >= "2025")
    assert run_export(this_year) == 0
    last_year = bookings.filter(pl.col("arrival").str.starts_with("2024"))
    assert run_export(last_year) == 1
    assert "dump_not_older" in capsys.readouterr().err
    assert run_export(last_year, "--force") == 0
    assert run_export(this_year.with_columns(pl.col("customer_id").shuffle(0)), "--force") == 1
    assert f"delete {lake / 'history'}" in capsys.readouterr().err


def test_erasure_survives_interruption_retraining_and_rollback(lake, small_source, monkeypatch):
    recommender = Recommender.open(lake)
    guest, remaining_count = str(recommender.guests(min_stays=3)[0]), len(recommender.guests()) - 1
    assert run_cli(lake, "run", "--trial", "seed", "--set", "ranker.seed=1") == 0
    assert len(find_files_containing(lake, guest)) > 8

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(from_lake, "_erase_from_history", raise_interrupt)
        assert run_cli(lake, "forget", guest) == 130
    assert len(Recommender.open(lake).guests()) == remaining_count
    assert materialize(lake, "raw_listings") == 0
    assert not find_files_containing(lake, guest)
    assert (
        load_history(Lake(lake), synthetic=True).reviews["guest_id"].n_unique() == remaining_count
    )

    assert run_cli(lake, "run") == 0 and len(list_releases(lake)) == 2
    assert run_cli(lake, "rollback") == 0
    assert not find_files_containing(lake, guest)
    rollback_release, remaining_count = read_live_name(lake), remaining_count - 1
    assert run_cli(lake, "forget", recommender.guests(min_stays=3)[1]) == run_cli(lake, "run") == 0
    assert read_live_name(lake) == rollback_release
    assert len(Recommender.open(lake).guests()) == remaining_count


def test_rebuilt_history_without_a_closed_listings_last_stays_is_rejected(lake):
    history = load_history(Lake(lake), synthetic=True)
    is_closed = pl.col("listing_id") == history.reviews["listing_id"].mode().min()
    rebuilt_history = replace(
        history, reviews=history.reviews.filter(~is_closed | (pl.col("date") < date(2025, 1, 1)))
    )
    with pytest.raises(
        RevueError,
        match=f"delete {len(history.reviews) - len(rebuilt_history.reviews)} stored stays",
    ):
        check_no_stays_lost(Lake(lake), history, rebuilt_history)


def test_unrelated_source_does_not_replace_the_history_with_force(lake, tmp_path, capsys):
    live_name = read_live_name(lake)
    (other_source,) = write_demo_markets(tmp_path, markets=1, listings=30, guests=60)
    rekeyed_source = write_changed_source(
        other_source,
        tmp_path / "renamed",
        listings=lambda rows: rows.with_columns(id="x" + pl.col("id")),
        reviews=lambda rows: rows.with_columns(listing_id="x" + pl.col("listing_id")),
    )
    (rekeyed_source / MARKER_FILE).touch()
    assert run_cli(lake, "run", "--data", rekeyed_source, "--force") == 1
    assert "would delete" in capsys.readouterr().err and read_live_name(lake) == live_name
