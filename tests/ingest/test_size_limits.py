"""A file over a size limit is rejected with the setting's name, without being held in memory."""

import csv
import gzip
import tracemalloc

import pytest

from revue_core.common.errors import SourceError
from tests.data.snapshot_files import (
    convert_csv_to_parquet,
    write_and_read_snapshot,
)

HEADER = "listing_id,date,reviewer_id,comments\n"


@pytest.mark.parametrize("encode", [str.encode, convert_csv_to_parquet])
@pytest.mark.parametrize(
    ("setting", "low_limit", "sufficient_limit"),
    [("max_rows", 19, 20), ("max_field_characters", 59_999, 60_000), ("max_file_mib", 1, 2)],
)
def test_exceeded_limit_raises_and_names_the_setting(
    tmp_path, encode, setting, low_limit, sufficient_limit
):
    reviews = encode(HEADER + "".join(f"1,2023-12-27,{n},{'x' * 60_000}\n" for n in range(20)))
    process_wide_limit = csv.field_size_limit()
    assert (
        len(
            write_and_read_snapshot(tmp_path, reviews=reviews, **{setting: sufficient_limit})[
                1
            ].rows
        )
        == 20
    )
    with pytest.raises(SourceError, match=rf"reviews\.csv.*{low_limit:,}.*reading\.{setting}"):
        write_and_read_snapshot(tmp_path, reviews=reviews, **{setting: low_limit})
    assert csv.field_size_limit() == process_wide_limit


@pytest.mark.parametrize(
    ("filler", "size_mib", "limit"),
    [(b"x", 5000, "max_file_mib"), (b"x", 300, "max_field_characters"), (b"\n", 5000, "max_rows")],
)
def test_gzip_bomb_is_rejected_in_bounded_memory(tmp_path, filler, size_mib, limit):
    bomb = gzip.compress(HEADER.encode()) + gzip.compress(filler * 2**20) * size_mib
    tracemalloc.start()
    try:
        with pytest.raises(SourceError, match=limit):
            write_and_read_snapshot(tmp_path, reviews=bomb, max_file_mib=400)
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
