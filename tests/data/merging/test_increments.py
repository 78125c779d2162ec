"""Increments give the tables that one whole export gives."""

import random
import tempfile
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

import polars as pl
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from revue_core.data.dump import read_calendar, read_dump, read_events
from revue_core.lake.history_builder import build_incremental_history, extend_history
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import load_table_versions, open_increment_store
from tests.data.merging.increment_builders import (
    create_merger,
)

FIRST_DAY = date(2025, 1, 1)


def generate_change_log(rng):
    """Return (table, row) pairs in the order of their occurrence, with changes to earlier rows."""

    def get_day(first, last):
        return FIRST_DAY + timedelta(days=rng.randint(first, last))

    # A first calendar without an available night would imply all other nights.
    night = {"listing_id": "L0", "date": date(2025, 1, 26), "available": True, "min_nights": None}
    changes = [("calendar", night)]
    for index in range(rng.randint(12, 40)):
        updated_at = f"2025-03-01 10:{index:02}:00"
        listing_id = f"L{index if index < 4 else rng.randrange(4)}"
        table = (
            "listings"
            if index < 4
            else rng.choice(["listings", "events", "calendar", *["bookings"] * 3])
        )
        table = "bookings" if index == 4 else table
        number = 99 if index == 4 else rng.randrange(6)
        row = {
            "listings": {
                "lat": 10.5,
                "lng": 20.5,
                "price": rng.randint(80, 90),
                "min_nights": rng.randint(1, 3),
                "active": rng.random() < 0.9,
                "updated_at": updated_at,
            },
            "bookings": {
                "booking_id": f"B{number}",
                "guest_id": number % 4,
                "status": "Confirmed"
                if index == 4
                else rng.choice(["Confirmed", "Confirmed", "Cancelled", "No show"]),
                "booked_on": FIRST_DAY + timedelta(days=number % 10),
                "check_in": get_day(30, 40),
                "nights": rng.choice([None, 2, 3]),
                "updated_at": updated_at,
            },
            "events": {
                "guest_id": rng.randrange(3),
                "kind": "view",
                "timestamp": f"{get_day(0, 9)} 09:{index:02}",
            },
            "calendar": {
                "date": get_day(20, 24),
                "available": rng.random() < 0.7,
                "min_nights": rng.choice([None, 4]),
            },
        }[table]
        changes.append((table, {"listing_id": listing_id} | row))
    return changes


def write_rows(directory, changes, split_rows=lambda rows: [rows]):
    for table in dict(changes):
        (directory / table).mkdir(parents=True)
        for index, rows in enumerate(split_rows([row for name, row in changes if name == table])):
            pl.DataFrame(rows).write_csv(directory / table / f"part-{index}.csv")
    return directory


def split_into_increments(changes, rng):
    """Cut `changes` in four. A row with its own time may be repeated in, or moved to, any other."""
    cuts = [0, *sorted(rng.sample(range(1, len(changes)), 3)), len(changes)]
    increments = [changes[start:end] for start, end in pairwise(cuts)]
    for rows in increments:
        for change in list(rows):
            if {"updated_at", "timestamp"} & change[1].keys() and rng.random() < 0.3:
                if rng.random() < 0.5:
                    rows.remove(change)
                if change not in (target := rng.choice(increments)):
                    target.append(change)
    return increments


# A seed has no simpler form, so shrinking would only cost time.
@settings(max_examples=4, deadline=None, derandomize=True, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32), has_updated_at=st.booleans())
def test_any_split_into_increments_gives_the_tables_of_the_whole_export(seed, has_updated_at):
    rng = random.Random(seed)
    changes = generate_change_log(rng)
    for _, row in changes:
        if not has_updated_at:
            row.pop("updated_at", None)
    increments = split_into_increments(changes, rng)

    def split_rows(rows):
        if "available" in rows[0]:  # Within a part, the strictest row of a night applies.
            return [[row] for row in rows]
        cut = rng.randrange(len(rows))
        return [part for part in (rows[:cut], rows[cut:]) if part]

    with tempfile.TemporaryDirectory() as name:
        root, lake = Path(name), Lake(Path(name) / "lake")
        directories = [
            write_rows(root / f"2025-03-0{day}", rows, split_rows)
            for day, rows in enumerate(increments, start=1)
            if rows
        ]
        deliveries = [*directories[1:], *rng.choices(directories, k=2)]
        for directory in [directories[0], *rng.sample(deliveries, len(deliveries))]:
            create_merger(lake).merge_directories([directory])
            if rng.random() < 0.5:
                open_increment_store(lake).commit(load_table_versions(lake))
        tables = create_merger(lake).resolve_tables("listings", "reviews")
        actual = build_incremental_history(
            None, tables.get_table("listings"), tables.get_table("reviews")
        )

        latest_rows = {
            (table, row["listing_id"], row.get("date"))
            if table in ("listings", "calendar")
            else index: (table, row)
            for index, (table, row) in enumerate(changes)
        }
        export = write_rows(root / "export", list(latest_rows.values()))
        listings, reviews = read_dump(export)
        expected = extend_history(None, listings, reviews)
        events, calendar = read_events(export, listings.rows), read_calendar(export, listings.rows)

    for name in ("listings", "reviews", "non_stays"):
        expected_rows = getattr(expected, name).select(
            column.name
            for column in getattr(expected, name)
            if name != "reviews" or column.count() or column.name == "comments"
        )
        assert_frame_equal(getattr(actual, name), expected_rows, check_column_order=False)
    assert_frame_equal(tables.events, events.rows, check_dtypes=len(events.rows) > 0)
    assert_frame_equal(tables.calendar.spans, calendar.spans)
    assert repr(tables.calendar) == repr(calendar)
    assert tables.calendar.uncovered_ids == calendar.uncovered_ids
