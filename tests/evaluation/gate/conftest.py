import numpy as np
import polars as pl
import pytest

from revue_core.evaluation.gate.stay_checks import LiveSnapshot
from tests.evaluation.gate.gate_helpers import (
    CALENDAR_LISTING_COUNT,
    ROW_INDEX,
    get_day,
    publish_model,
    replace_calendar,
    replace_listing_columns,
    replace_unchecked,
    select_days,
)


@pytest.fixture
def live_snapshot(demo_model):
    listing_ids = demo_model.features.catalogue["listing_id"]
    return LiveSnapshot(listing_ids, demo_model.stays, synthetic=False)


@pytest.fixture(scope="session")
def all_events(demo_model):
    """Ten events a day, from three years before the last stay until a year after it."""
    days = pl.date_range(get_day(-1095), get_day(365), eager=True)
    events = demo_model.stays.sample(10 * len(days), with_replacement=True, seed=0)
    kind = pl.when(ROW_INDEX % 10 == 0).then(pl.lit("save")).otherwise(pl.lit("view"))
    dates = days.gather(np.arange(len(events)) // 10)
    return events.select("guest_id", "listing_id", kind=kind, date=dates)


@pytest.fixture(scope="session")
def all_nights(demo_model):
    """Calendar rows for two years, 70% of them free."""
    listings = demo_model.features.catalogue.filter("bookable").select("listing_id")
    listings = listings[:CALENDAR_LISTING_COUNT]
    days = pl.date_range(get_day(1), get_day(730), eager=True).to_frame("date")
    rows = listings.join(days, how="cross", maintain_order="left_right")
    return rows.with_columns(available=np.random.default_rng(0).random(len(rows)) < 0.7)


@pytest.fixture(scope="session")
def live_model(demo_model, all_events, all_nights):
    """The demo model with events, a calendar and a custom listing column."""
    model = replace_unchecked(demo_model, events=select_days(all_events, -1095, 0))
    model = replace_listing_columns(model, pool_size=ROW_INDEX + 1.0)
    return replace_calendar(model, select_days(all_nights, 1, 180))


@pytest.fixture(scope="session")
def lake(live_model, tmp_path_factory):
    """A read-only lake whose live release is `live_model`."""
    directory = tmp_path_factory.mktemp("lake")
    publish_model(directory, live_model)
    return directory
