"""A rejected or interrupted increment loses nothing."""

import shutil

import pytest

from revue_core.common import files
from revue_core.common.errors import SourceError
from revue_core.data.readers.source_tables import find_dated_snapshots
from revue_core.evaluation.settings import GateSettings
from revue_core.lake.increment_merger import RejectedIncrementError
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import load_table_versions, open_increment_store
from tests.data.merging.increment_builders import (
    BOOKINGS,
    FIRST_STAY,
    LENIENT_GATE,
    LISTINGS,
    create_merger,
    write_files,
)


def format_rows(header, template, count=12):
    return header + "".join(f"{template.format(index)}\n" for index in range(100, 100 + count))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"listings": "id,lat,lng\n1,20.5,10.5\n2,20.6,10.6"}, "coordinates_stable"),
        ({"listings": format_rows("id,lat,lng\n", "{},50,8")}, "over 200 km from all others"),
        ({"bookings": format_rows(BOOKINGS, "7,{},Confirmed,2025-02-01,")}, "none is known"),
        (
            {"bookings": format_rows("booking_id," + BOOKINGS, "{0},9{0},1,Confirmed,2025-02-01,")},
            "belong to another guest",
        ),
        (
            {"bookings": format_rows("booking_id," + BOOKINGS, "{0},{0},1,Cancelled,2025-01-01,")},
            "reviews_complete",
        ),
    ],
)
def test_rejected_increment_is_kept_apart_until_forced(tmp_path, tables, message):
    lake, gate = Lake(tmp_path / "lake"), GateSettings()
    bookings = format_rows("booking_id," + BOOKINGS, "{0},{0},1,Confirmed,2025-01-01,")
    write_files(tmp_path / "source/2025-01-01", listings=LISTINGS, bookings=bookings)
    rejected = write_files(tmp_path / "source/2025-01-02", **tables)
    with pytest.raises(RejectedIncrementError, match=message):
        create_merger(lake, gate).merge_directories(find_dated_snapshots(tmp_path / "source"))

    write_files(tmp_path / "source/2025-01-03", listings="id,price\n1,85")
    merger = create_merger(lake, LENIENT_GATE)
    merger.merge_directories(find_dated_snapshots(tmp_path / "source"))
    before = merger.resolve_tables()
    assert before.listings["latitude", "price"].rows() == [(10.5, 85), (10.6, 90)]
    assert before.stays["guest_id"].to_list() == list(range(100, 112))

    merger.merge_directories([rejected], force=True)
    after = create_merger(lake).resolve_tables()
    assert not (after.listings.equals(before.listings) and after.stays.equals(before.stays))
    assert not open_increment_store(lake).rejected.list_asset_directories()


def test_changed_settings_reread_a_rejected_increment(tmp_path):
    lake, source = Lake(tmp_path / "lake"), tmp_path / "source"
    listings = "id,lat,lng,y,x,price\n1,{0},10.5,20.5,{1}\n2,{0},10.5,20.5,{1}"
    write_files(
        source / "2025-01-01", listings=listings.format("10.5,20.5", 80), bookings=FIRST_STAY
    )
    write_files(source / "2025-01-02", listings=listings.format("20.5,10.5", 85))
    write_files(source / "2025-01-03")
    for columns, expected in [({}, 80), ({"latitude": "y", "longitude": "x"}, 85)]:
        merger = create_merger(lake, columns={"listings": columns})
        merger.merge_directories(find_dated_snapshots(source))
        assert merger.resolve_tables().listings["price"].to_list() == [expected] * 2
    assert not open_increment_store(lake).rejected.list_asset_directories()


def test_rejected_increment_outlasts_a_later_one_with_an_equal_table(tmp_path):
    lake, source = Lake(tmp_path / "lake"), tmp_path / "source"
    write_files(source, listings=LISTINGS, bookings=FIRST_STAY)
    create_merger(lake).merge_directories([source])
    bookings = format_rows(BOOKINGS, "7,{},Confirmed,2025-02-01,")
    write_files(source, listings="id,price\n1,85", bookings=bookings)
    with pytest.raises(RejectedIncrementError):
        create_merger(lake).merge_directories([source])
    write_files(source, bookings=BOOKINGS + "8,2,Confirmed,2025-02-02,")
    create_merger(lake).merge_directories([source])
    rejected = open_increment_store(lake).rejected
    (directory,) = rejected.list_asset_directories()
    assert len(rejected.load(directory.name).reviews) == 12


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"bookings": FIRST_STAY}, "has a listing with coordinates"),
        ({"listings": LISTINGS}, "has a stay"),
        ({"reservations": FIRST_STAY}, "reservations.csv, name it in reading.files"),
    ],
)
def test_unusable_first_increment_names_what_is_missing(tmp_path, tables, message):
    merger = create_merger()
    with pytest.raises(SourceError, match=message):
        merger.merge_directories([write_files(tmp_path, **tables)])
        merger.resolve_tables("listings", "reviews")


def test_kill_at_any_write_loses_nothing(tmp_path, monkeypatch):
    lake = Lake(tmp_path / "lake")
    first = write_files(tmp_path / "first", listings=LISTINGS, bookings=FIRST_STAY)
    create_merger(lake).merge_directories([first])
    killed = write_files(
        tmp_path / "killed",
        listings="id,price\n1,85",
        bookings=BOOKINGS + "8,2,Confirmed,2025-02-01,",
    )
    rename_path, lake_copies = files._rename_path, []

    def copy_lake_and_rename(source, target):
        """A copy has what a kill at this point leaves, staging directories included."""
        lake_copies.append(shutil.copytree(lake.root, tmp_path / f"copy_{len(lake_copies)}"))
        rename_path(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(files, "_rename_path", copy_lake_and_rename)
        create_merger(lake).merge_directories([killed])
        unsaved_count = len(lake_copies)
        open_increment_store(lake).commit(load_table_versions(lake))

    assert 0 < unsaved_count < len(lake_copies)
    later = write_files(tmp_path / "later", listings="id,price\n2,95")
    for index, copy in enumerate(lake_copies):
        merger = create_merger(Lake(copy))
        # Once the lake has saved an increment, its source is not needed again.
        merger.merge_directories([killed, later] if index < unsaved_count else [later])
        tables = merger.resolve_tables()
        assert tables.listings["price"].to_list() == [85, 95]
        assert tables.stays["guest_id"].to_list() == [7, 8]
