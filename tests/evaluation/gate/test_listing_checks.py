import polars as pl
import pytest

from tests.evaluation.gate.gate_helpers import (
    ROW_INDEX,
    get_failures,
    replace_listing_columns,
)

LATITUDE = pl.col("latitude")
LONGITUDE = pl.col("longitude")

COORDINATE_ERRORS = {
    "swapped": {"latitude": LONGITUDE, "longitude": LATITUDE},
    "shifted": {"latitude": LATITUDE + 0.01},
    "scaled": {"latitude": LATITUDE.radians(), "longitude": LONGITUDE.radians()},
    "negated": {"longitude": -LONGITUDE},
    "shuffled": {"latitude": LATITUDE.shuffle(0), "longitude": LONGITUDE.shuffle(0)},
    "partly zero": {"latitude": pl.when(ROW_INDEX % 4 > 0).then(LATITUDE).otherwise(0)},
}


@pytest.mark.parametrize("error", COORDINATE_ERRORS)
def test_moved_coordinates_are_rejected(lake, live_model, error):
    failures = get_failures(lake, replace_listing_columns(live_model, **COORDINATE_ERRORS[error]))
    assert list(failures) == ["coordinates_stable"]
    assert ("swapped" in failures["coordinates_stable"]) == (error == "swapped")


@pytest.mark.parametrize(
    "column",
    [
        pl.lit(None, pl.Float64).alias("accommodates"),
        pl.lit(None, pl.String).alias("room_type"),
        pl.lit(None, pl.String).alias("neighbourhood"),
        pl.lit(None, pl.String).alias("pool_size"),
        pl.col("price") * 100,
        pl.col("price") / 100,
        pl.col("accommodates") * 0,
        pl.col("minimum_nights") * 24,
        pl.col("pool_size") * 1000,
        pl.col("bookable") & (ROW_INDEX < 10),
    ],
    ids=str,
)
def test_emptied_or_rescaled_filter_column_is_rejected(lake, live_model, column):
    failures = get_failures(lake, replace_listing_columns(live_model, column))
    assert list(failures) == ["columns_stable"]
    assert column.meta.output_name() in failures["columns_stable"]


def test_routine_changes_between_public_snapshots_pass(lake, live_model):
    # All listings move by about 200 m, and five have their latitude corrected by a degree.
    new_latitude = LATITUDE + 0.002 + pl.when(ROW_INDEX < 5).then(1).otherwise(0)
    changed_model = replace_listing_columns(
        live_model, new_latitude, pl.col("price") * 2, pl.col("minimum_nights") * 7
    )
    assert not get_failures(lake, changed_model)
    null = pl.lit(None, pl.Float64)
    no_amenities = pl.col("amenities").list.head(0)
    emptied_model = replace_listing_columns(live_model, no_amenities, price=null, bedrooms=null)
    assert not get_failures(lake, emptied_model)
