"""Matching erased guests by hash, and removing their rows from a source."""

import gzip

import polars as pl
import pytest

from revue_core.common.errors import RevueError
from revue_core.data.dump import read_dump
from revue_core.data.settings import ReadingSettings
from revue_core.lake.erasure.erased_guests import (
    ERASED_GUESTS_FILE,
    ErasedGuests,
    read_erased_guests,
)
from revue_core.lake.erasure.from_sources import erase_from_source

LARGE_ID = 1234567890123456789


def test_erased_guests_are_matched_without_storing_their_ids(tmp_path):
    assert not read_erased_guests(tmp_path).compute_mask(pl.Series([LARGE_ID])).any()
    stored_json = ErasedGuests().add_guests([LARGE_ID]).add_guests(["C-17"]).model_dump_json()
    assert str(LARGE_ID) not in stored_json
    assert "C-17" not in stored_json
    (tmp_path / ERASED_GUESTS_FILE).write_text(stored_json)
    erased_guests = read_erased_guests(tmp_path)
    assert erased_guests.compute_mask(pl.Series([LARGE_ID, LARGE_ID + 1, None])).to_list() == [
        True,
        False,
        False,
    ]
    string_ids = pl.Series([str(LARGE_ID), "C-17", "C-1"])
    assert erased_guests.compute_mask(string_ids).to_list() == [True, True, False]
    (tmp_path / ERASED_GUESTS_FILE).write_text(stored_json[:-9])
    with pytest.raises(RevueError, match="corrupt"):
        read_erased_guests(tmp_path)


def test_erase_from_source_removes_only_that_guests_rows(snapshot_reader, tmp_path):
    _, reviews = snapshot_reader(
        reviews=f'listing_id;date;reviewer_id;comments\n1;2023-12-27;7;"a,\n""b"""\n2;2023-12-27;8;\n'
        f"1;2023-12-28;{LARGE_ID}.0;Mine\n9;2023-12-28;{LARGE_ID};Unlisted\n1;{LARGE_ID}\n",
        max_left_out_share=1,
    )
    (tmp_path / "events.csv").write_text(
        f"user_id,listing_id,kind,date\n{LARGE_ID},1,view,2023-12-27\n"
    )
    erased_guests = ErasedGuests().add_guests([LARGE_ID])
    erase_from_source(tmp_path, erased_guests, ReadingSettings())
    for name in ("reviews.csv", "events.csv"):
        assert str(LARGE_ID).encode() not in gzip.decompress((tmp_path / name).read_bytes())
    expected = reviews.drop_guests(erased_guests.compute_mask)
    assert read_dump(tmp_path)[1].rows.equals(expected.rows)
    assert len(expected.rows) == 2
    assert str(LARGE_ID) not in expected.left_out.write_csv()
