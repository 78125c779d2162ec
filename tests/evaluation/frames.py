"""Builders of small stays, catalogues, recommendation lists and splits."""

from datetime import date, timedelta

import polars as pl

from revue_core.data.splits import Split

START_DATE = date(2024, 1, 1)


def make_date(day_offset):
    return START_DATE + timedelta(days=day_offset)


def make_stays(*rows):
    """Build a frame of stays from `rows` of `(guest_id, listing_id, day_offset)`."""
    schema = {"guest_id": pl.Int64, "listing_id": pl.Int64, "date": pl.Date}
    dated_rows = [
        (guest_id, listing_id, make_date(offset)) for guest_id, listing_id, offset in rows
    ]
    return pl.DataFrame(dated_rows, schema, orient="row").with_columns(language=pl.lit("en"))


def make_catalogue(listing_count, **columns):
    """Build listings with ids from 1 and distinct hosts, about 1 km apart on a meridian."""
    listing_ids = range(1, listing_count + 1)
    default_columns = {
        "listing_id": listing_ids,
        "latitude": [10 + listing_id / 100 for listing_id in listing_ids],
        "longitude": [20.0] * listing_count,
        "host_id": listing_ids,
        "neighbourhood": ["Centre"] * listing_count,
    }
    return pl.DataFrame(default_columns | columns, schema_overrides={"host_id": pl.Int64})


def make_lists(listing_ids_by_guest):
    """Build a frame of ranked lists from each guest's listing ids, which are in rank order."""
    rows = [
        (guest_id, rank, listing_id)
        for guest_id, listing_ids in listing_ids_by_guest.items()
        for rank, listing_id in enumerate(listing_ids, start=1)
    ]
    schema = dict.fromkeys(["guest_id", "rank", "listing_id"], pl.Int64)
    return pl.DataFrame(rows, schema, orient="row")


def make_uniform_split(guest_ids):
    """Build a split with each guest's training stay at listing 1 and test case at listing 2."""
    return Split(
        make_stays(*[(guest_id, 1, 0) for guest_id in guest_ids]),
        make_stays(*[(guest_id, 2, 9) for guest_id in guest_ids]),
        repeat_guest_count=0,
    )


def get_id_pairs(frame):
    return sorted(frame.select("guest_id", "listing_id").rows())
