import polars as pl
import pytest

from revue_core.data.events import create_empty_events
from tests.evaluation.gate.gate_helpers import (
    DATE,
    advance_stays,
    get_failures,
    publish_model,
    replace_unchecked,
    select_days,
)

EVENT_ERRORS = {
    "missing": lambda events: create_empty_events(),
    "last day": lambda events: events.filter(DATE.max() == DATE),
    "last month": lambda events: select_days(events, -30, 0),
    "without the newest weeks": lambda events: select_days(events, -1095, -20),
    "without a year in the middle": lambda events: events.filter(DATE.dt.year() != 2024),
    "half of the rows": lambda events: events.sample(fraction=0.5, seed=0),
    "truncated in listing order": lambda events: events.sort("listing_id").head(
        len(events) * 3 // 4
    ),
    "without views": lambda events: events.filter(kind="save"),
}


@pytest.mark.parametrize("error", EVENT_ERRORS)
def test_incomplete_events_are_rejected(lake, live_model, error):
    candidate = replace_unchecked(live_model, events=EVENT_ERRORS[error](live_model.events))
    failures = get_failures(lake, candidate)
    assert list(failures) == ["events_complete"]
    assert "events file" in failures["events_complete"]
    assert not get_failures(lake, candidate, min_kept_events=0)


def test_stale_events_are_rejected_unless_the_live_release_is_stale_too(live_model, tmp_path):
    publish_model(tmp_path, advance_stays(live_model, 30))
    assert list(get_failures(tmp_path, advance_stays(live_model, 50))) == ["events_complete"]
    publish_model(tmp_path, advance_stays(live_model, 50))
    assert not get_failures(tmp_path, advance_stays(live_model, 51))


@pytest.mark.parametrize("window_days", [7, 90, 730])
def test_rolling_window_of_events_passes(live_model, all_events, tmp_path, window_days):
    def export_events(offset):
        events = select_days(all_events, offset - window_days, offset)
        return replace_unchecked(advance_stays(live_model, offset), events=events)

    publish_model(tmp_path, export_events(0))
    assert not any(get_failures(tmp_path, export_events(offset)) for offset in (1, 30, 200))


def test_renamed_kinds_and_shorter_retention_of_over_a_year_pass(lake, live_model):
    events = select_days(live_model.events, -400, 0).with_columns(kind="page_" + pl.col("kind"))
    assert not get_failures(lake, replace_unchecked(live_model, events=events))
