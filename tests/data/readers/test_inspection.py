"""`inspect_source` and `revue inspect` report how a source is read, also when it cannot be."""

import json
import subprocess
import sys
from datetime import date

import pytest

from revue_assets.cli import main
from revue_core import SourceError, inspect_source, read_dump
from revue_core.data.readers import rejection
from revue_core.data.settings import ReadingSettings
from tests.data.snapshot_files import write_files

HEADER = "customer_id,property_id,status,arrival,email\n"
SOURCE_FILES = {
    "listings.csv": "id,lat,lng\n1,10.5,20.5\n2,10.6,20.6\n",
    "bookings/1.csv": HEADER + "7,1,Confirmed,2024-03-01,ann@example.com\n",
    "bookings/2.csv": HEADER + "8,2,Confirmed,2024-04-01,\n9,2,Cancelled,2024-05-01,\n",
    "calendar.csv": "listing_id,date,available\n1,2024-06-01,t\n1,2024-06-02,t\n",
    "guests.csv": "id\n",
}


def test_report_has_files_columns_statuses_dates_and_rejections(tmp_path):
    write_files(tmp_path, SOURCE_FILES)
    report = inspect_source(tmp_path)
    reviews = report.tables["reviews"]
    assert (report.errors, report.unread_files) == ([], ["guests.csv"])
    assert (reviews.files, reviews.row_count) == (["bookings/1.csv", "bookings/2.csv"], 2)
    assert (reviews.columns["guest_id"], reviews.unread_columns) == (["customer_id"], ["email"])
    assert [tuple(dict(count).values()) for count in reviews.statuses + reviews.rejections] == [
        ("Confirmed", 2, "a stay"),
        ("Cancelled", 1, "not a stay"),
        (rejection.NOT_A_STAY, 1, "first at line 3 of bookings/2.csv"),
    ]
    assert reviews.date_ranges["check_in"] == (date(2024, 3, 1), date(2024, 4, 1))
    assert "2024-06-01 to 2024-06-02" in str(report)
    assert "ann@" not in str(report)


def test_every_table_is_reported_with_the_settings_that_make_it_readable(tmp_path):
    changes = {
        "listings.csv": "code,lat,lng\n1,10.5,20.5\n",
        "bookings/3.csv": HEADER + "9,1,Held\x1b[2J,2024-06-01,\n",
        "events.avro": "Obj",
    }
    write_files(tmp_path, SOURCE_FILES | changes)
    with pytest.raises(SourceError, match=f"`revue inspect {tmp_path}`"):
        read_dump(tmp_path)
    report = inspect_source(tmp_path)
    assert report.suggested_settings["reading"] == {
        "columns": {"listings": {"listing_id": "ITS_COLUMN"}},
        "statuses": {"Held\x1b[2J": "TRUE_OR_FALSE"},
        "files": {"events": None},
    }
    assert report.tables["listings"].unread_columns == ["code"]
    assert report.tables["reviews"].date_ranges["check_in"][1] == date(2024, 6, 1)
    assert "\x1b" not in str(report)
    text = json.dumps(report.suggested_settings["reading"]).replace("ITS_COLUMN", "code")
    settings = ReadingSettings.model_validate_json(text.replace('"TRUE_OR_FALSE"', "false"))
    assert inspect_source(tmp_path, settings).errors == []


def test_increment_may_lack_tables_columns_and_listings(tmp_path):
    increment = {
        "listings.csv": "id,price\n1,80\n",
        "events.csv": "guest_id,listing_id,kind,date\n",
        "calendar.csv": "listing_id,date,available\n5,2024-06-01,f\n6,2024-06-01,t\n",
    }
    write_files(tmp_path, increment)
    report = inspect_source(tmp_path, ReadingSettings(mode="incremental"))
    assert report.errors == []
    assert [table.row_count for table in report.tables.values()] == [1, None, 0, None]
    assert report.tables["calendar"].notes == ["1 of 2 listings have a free night."]
    assert inspect_source(tmp_path).errors


def test_command_prints_the_report_and_fails_with_the_cause(tmp_path, capsys):
    write_files(tmp_path, SOURCE_FILES | {"calendar.csv": "Ann Example,2024-06-01,t\n"})
    arguments = ["inspect", str(tmp_path), "--lake", str(tmp_path / "lake"), "--format", "json"]
    assert main(arguments) == 1
    output = capsys.readouterr()
    assert json.loads(output.out)["tables"]["reviews"]["row_count"] == 2
    assert "Its first row is not a header" in output.err
    assert "Ann Example" not in output.out
    assert main([*arguments, "--set", "reading.files={calendar: null}"]) == 0


def test_command_writes_nothing_and_imports_neither_torch_nor_dagster(tmp_path):
    write_files(tmp_path, SOURCE_FILES)
    paths = set(tmp_path.rglob("*"))
    script = """
import sys
from revue_assets.cli import main
assert main(["inspect", sys.argv[1], "--lake", sys.argv[1] + "/lake"]) == 0
assert not {"torch", "dagster"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True)
    assert set(tmp_path.rglob("*")) == paths
