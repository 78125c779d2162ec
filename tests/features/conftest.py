from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from revue_core.features.cross_market import build_cross_market_stays
from revue_core.features.interaction_dataset import InteractionDataset


def add_times(rows, rng):
    time_of_day = pl.duration(seconds=pl.Series(rng.integers(86_000, size=len(rows))))
    return rows.with_columns(timestamp=pl.col("date").cast(pl.Datetime("us")) + time_of_day)


@pytest.fixture(scope="session")
def full_dataset(demo_dataset):
    """The demo dataset with every optional input, filled with random values.

    It has string ids, booking columns, times, events, delisted listings and cross-market stays.
    """
    rng = np.random.default_rng(0)
    stay_count = len(demo_dataset.stays)
    row_index = pl.int_range(pl.len())
    string_listing_id = pl.format("L{}", pl.col("listing_id").cast(pl.String).str.zfill(20))
    catalogue = demo_dataset.features.catalogue.with_columns(
        pl.when(row_index % 30 > 0).then(pl.col("latitude", "longitude", "price")).name.keep(),
        listing_id=string_listing_id,
        listed=row_index % 15 > 0,
    )
    features = replace(demo_dataset.features, catalogue=catalogue)
    check_in = pl.col("date") + pl.duration(days=pl.Series(rng.integers(120, size=stay_count)))
    stays = demo_dataset.stays.with_columns(
        listing_id=string_listing_id,
        guest_id=pl.format("g{}", "guest_id"),
        check_in=check_in,
        check_out=check_in + pl.duration(days=3),
        party_size=pl.Series(rng.integers(6, size=stay_count)).replace(0, None),
        price_paid=pl.Series(rng.uniform(40, 300, stay_count)),
        stars=pl.Series(rng.integers(6, size=stay_count)).replace(0, None).cast(pl.Float32),
    )

    def shuffle_stays(seed):
        """Shuffle `listing_id`, and set every fourth `guest_id` to an id that is not in `stays`."""
        new_guest_id = pl.when(row_index % 4 == 0).then(pl.format(f"s{seed}-{{}}", row_index % 500))
        return stays.with_columns(
            pl.col("listing_id").shuffle(seed), guest_id=pl.coalesce(new_guest_id, "guest_id")
        )

    events = shuffle_stays(seed=1).select(
        "guest_id",
        "listing_id",
        kind=pl.Series(rng.choice(["view", "save"], stay_count)),
        date=pl.col("date") - pl.duration(days=9),
    )
    # Sessions: on the day of a booking, its guest views that listing and three others.
    session_rows = pl.concat(
        [
            stays[::4].with_columns(pl.col("listing_id").shuffle(s) if s else "listing_id")
            for s in range(4)
        ]
    )
    events = pl.concat(
        [events, session_rows.with_columns(kind=pl.lit("view")).select(events.columns)]
    )
    stays, events = add_times(stays, rng), add_times(events, rng)
    cross_market_stays = build_cross_market_stays(features, shuffle_stays(seed=2)[::3], "Lisbon")
    return InteractionDataset(features, stays, events, cross_market_stays)
