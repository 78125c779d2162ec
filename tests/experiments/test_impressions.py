"""The impression log: servers and exports as writers, erasure, and the retention period."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from revue_core.experiments.impression_files import (
    read_exposures,
    read_impressions,
    scan_exported,
)
from revue_core.experiments.impressions import ImpressionLog, erase_impressions, log_export
from revue_core.lake.erasure.erased_guests import ErasedGuests

TODAY = datetime.now(UTC).date()


def create_log(lake, retention_days):
    return ImpressionLog(lake, retention_days, lambda: ErasedGuests().compute_mask)


def serve_guests(lake, *guests, **fields):
    impression_log = create_log(lake, retention_days=7)
    for guest in guests:
        impression_log.add_impression(guest_id=guest, **fields)
    impression_log.flush()


def export_lists(lake, lists_by_guest, market=None, **fields):
    lists = pl.DataFrame(
        {"guest_id": list(lists_by_guest), "listing_ids": list(lists_by_guest.values())}
    )
    columns = {name: pl.lit(value) for name, value in fields.items()}
    log_export(lake, market, lists.with_columns(**columns), retention_days=7)


def backdate_files(lake, days):
    for path in lake.glob(f"shown/{TODAY}*"):
        path.rename(path.with_name(path.name.replace(str(TODAY), str(TODAY - timedelta(days)))))


def list_exposed_guests(lake, market=None):
    return sorted(pl.concat(read_exposures(lake, "spring", market))["guest_id"])


def test_erasure_loses_no_concurrent_writes(tmp_path):
    impression_log = create_log(tmp_path, retention_days=1)

    def write_impressions():
        for number in range(60):
            impression_log.add_impression(guest_id=f"G-{number}")
            impression_log.flush()

    with ThreadPoolExecutor() as executor:
        writer = executor.submit(write_impressions)
        while not writer.done():
            erase_impressions(tmp_path, lambda ids: ids == "G-7")
        writer.result()
    erase_impressions(tmp_path, lambda ids: ids == "G-7")
    expected = [f"G-{number}" for number in range(60) if number != 7]
    assert read_impressions(tmp_path)["guest_id"].to_list() == expected


def test_flush_deletes_only_daily_files_past_the_retention_period(tmp_path):
    impression_log = create_log(tmp_path, retention_days=7)
    today = datetime.now(UTC).date()
    expected_files = {f"{today - timedelta(6)}.jsonl", "0-my-notes.jsonl"}
    for name in (*expected_files, f"{today - timedelta(8)}.jsonl"):
        (tmp_path / "shown" / name).touch()
    impression_log.flush()
    assert {path.name for path in tmp_path.glob("shown/*.jsonl")} == expected_files


def test_exports_and_servers_share_one_log_which_erasure_reaches(tmp_path):
    export_lists(tmp_path, {7: [1, 2], 8: []}, experiment="spring", variant="a")
    serve_guests(tmp_path, "7", "9", experiment="spring", variant="a", listing_ids=["3"])
    serve_guests(tmp_path, "10")
    rows = read_impressions(tmp_path).select("guest_id", "listing_ids").rows()
    assert rows == [("7", ["1", "2"]), ("8", []), ("7", ["3"]), ("9", ["3"]), ("10", None)]
    erase_impressions(tmp_path, lambda ids: ids == "7")
    assert list_exposed_guests(tmp_path) == ["8", "9"]


def test_a_repeated_export_logs_only_the_lists_that_changed(tmp_path):
    export_lists(tmp_path, {"a": [1], "b": [2], "c": []})
    first_rows = read_impressions(tmp_path)
    export_lists(tmp_path, {"a": [1], "b": [3]})
    assert read_impressions(tmp_path).head(3).equals(first_rows)
    sent = scan_exported(tmp_path, None, TODAY).select("guest_id", "listing_id").collect()
    assert sent.rows() == [("a", "1"), ("b", "2"), ("b", "3")]
    assert scan_exported(tmp_path, None, TODAY + timedelta(1)).collect().is_empty()


def test_rows_without_a_market_belong_to_the_root_market(tmp_path):
    export_lists(tmp_path, {"a": [1]}, experiment="spring")
    (tmp_path / "MARKET").write_text("lisbon")
    export_lists(tmp_path, {"b": [1]}, "porto", experiment="spring")
    assert list_exposed_guests(tmp_path, "lisbon") == ["a"]
    assert list_exposed_guests(tmp_path, "porto") == ["b"]
    assert scan_exported(tmp_path, "lisbon", TODAY).collect()["guest_id"].to_list() == ["a"]


def test_first_exposures_outlive_the_retention_period_but_not_an_erasure(tmp_path):
    export_lists(tmp_path, {"a": [1], "b": [1]}, experiment="spring")
    serve_guests(tmp_path, "a", "c", experiment="spring")
    serve_guests(tmp_path, "d")
    first_time = read_impressions(tmp_path)["time"].min()
    backdate_files(tmp_path, days=8)
    serve_guests(tmp_path)
    export_lists(tmp_path, {"e": [1]})
    assert read_impressions(tmp_path)["guest_id"].to_list() == ["e"]
    assert list_exposed_guests(tmp_path) == ["a", "b", "c"]
    erase_impressions(tmp_path, lambda ids: ids == "b")
    exposures = pl.concat(read_exposures(tmp_path, "spring", None)).sort("guest_id")
    assert exposures["guest_id"].to_list() == ["a", "c"]
    assert exposures["time"][0] == first_time


@pytest.mark.parametrize("fragment", ['{"time": "20', '{"guest_id": "erased", "source": "}'])
def test_a_truncated_line_affects_no_other_line(tmp_path, fragment):
    path = tmp_path / "shown" / f"{TODAY}.jsonl"
    path.parent.mkdir()
    path.write_text(fragment)
    assert read_impressions(tmp_path).is_empty()
    serve_guests(tmp_path, "a")
    assert read_impressions(tmp_path)["guest_id"].to_list() == ["a"]
    erase_impressions(tmp_path, lambda ids: ids == "erased")
    assert fragment not in path.read_text().splitlines()


def test_a_failed_flush_keeps_its_impressions(tmp_path):
    impression_log = create_log(tmp_path, retention_days=7)
    impression_log.add_impression(guest_id="a")
    obstacle = tmp_path / "shown" / f"{TODAY}.jsonl"
    obstacle.mkdir()
    with pytest.raises(OSError):
        impression_log.flush()
    assert impression_log.has_write_error
    obstacle.rmdir()
    impression_log.flush()
    assert read_impressions(tmp_path)["guest_id"].to_list() == ["a"]
