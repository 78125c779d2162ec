"""Build the contents of small snapshot files, and read them."""

import csv
import io

import polars as pl

from revue_core.data.dump import read_dump
from revue_core.data.settings import ReadingSettings

DEFAULT_LISTINGS = "id,latitude,longitude\n1,10.5,20.5\n2,10.6,20.6\n"
DEFAULT_REVIEWS = "listing_id,date,reviewer_id\n1,2023-12-27,7\n2,2023-12-28,7\n"


def write_and_read_snapshot(
    directory, listings=DEFAULT_LISTINGS, reviews=DEFAULT_REVIEWS, **settings
):
    """Write `listings` and `reviews`, each a str or bytes, and return the two parsed tables."""
    for name, content in (("listings", listings), ("reviews", reviews)):
        data = content.encode() if isinstance(content, str) else content
        (directory / f"{name}.csv").write_bytes(data)
    return read_dump(directory, ReadingSettings(**settings))


def format_csv(rows, lineterminator="\n", **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator=lineterminator, **dialect).writerows(rows)
    return buffer.getvalue()


def encode_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def convert_csv_to_parquet(text, **options):
    return encode_parquet(pl.read_csv(text.encode(), **options))


def build_listings_csv(**columns):
    """Return listings with ids from 1, valid coordinates, and the given lists of values."""
    rows = [["id", "latitude", "longitude", *columns]]
    for listing_id, values in enumerate(zip(*columns.values(), strict=True), start=1):
        rows.append([listing_id, 1.5, 2.5, *values])
    return format_csv(rows, lineterminator="\r\n")


def write_files(directory, contents):
    """Write each str or bytes in `contents` to its relative path."""
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
