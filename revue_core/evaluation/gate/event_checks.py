"""The gate's check that the events file is as complete as the live release's."""

from datetime import date

import polars as pl

from revue_core.data.columns import DATE, KIND, LISTING_ID
from revue_core.data.quality_checks import CheckResult
from revue_core.data.splits import drop_undated_stays
from revue_core.evaluation.gate.live_release import select_listing_rows
from revue_core.evaluation.settings import GateSettings
from revue_core.model.model import Model

EVENTS_CHECK = "events_complete"
MIN_ROW_COUNT = 30
# A rolling window has a constant length, so the number of days with events should not halve.
MIN_KEPT_DAY_FRACTION = 0.5
# The number of days with events that passes regardless of the live release's.
SUFFICIENT_DAY_COUNT = 365
# The newest events carry most of the signal, and are a small fraction of a long file.
RECENT_DAY_COUNT = 30
# Events may be exported monthly while stays are exported nightly.
MAX_LAG_DAYS = 35


def check_events(
    model: Model, live_model: Model, shared_listings: pl.DataFrame, settings: GateSettings
) -> CheckResult:
    """Compare the events at `shared_listings`. A rolling window may drop its oldest days."""
    events = select_listing_rows(model.events, shared_listings)
    live_events = select_listing_rows(live_model.events, shared_listings)
    if len(live_events) < MIN_ROW_COUNT or settings.min_kept_events == 0:
        return CheckResult(
            EVENTS_CHECK, True, "The live release's events are too few, or not compared."
        )
    if events.is_empty():
        message = (
            f"The source has no events, and the live release has {len(live_events):,}. Restore "
            "the events file."
        )
        return CheckResult(EVENTS_CHECK, False, message)
    results = [
        _check_day_count(events, live_events),
        _check_row_count(events, live_events, settings),
        _check_lag(model, live_model),
    ]
    if errors := [result.message for result in results if not result.passed]:
        advice = "The events file may be truncated: export it again in full."
        return CheckResult(EVENTS_CHECK, False, " ".join([*errors, advice]))
    return CheckResult(EVENTS_CHECK, True, " ".join(result.message for result in results))


def _count_event_days(events: pl.DataFrame) -> int:
    """Count the days of the most frequent kind. Rare kinds often have a longer retention."""
    counts_by_kind = events.group_by(KIND).agg(pl.len(), pl.col(DATE).n_unique())
    return counts_by_kind.sort("len", DATE)[DATE][-1]


def _check_day_count(events: pl.DataFrame, live_events: pl.DataFrame) -> CheckResult:
    day_count, live_day_count = _count_event_days(events), _count_event_days(live_events)
    required_count = min(int(MIN_KEPT_DAY_FRACTION * live_day_count), SUFFICIENT_DAY_COUNT)
    message = (
        f"The number of days with events is {day_count:,}, against {live_day_count:,} in the live "
        f"release, and {required_count:,} are required."
    )
    return CheckResult(EVENTS_CHECK, day_count >= required_count, message)


def _check_row_count(
    events: pl.DataFrame, live_events: pl.DataFrame, settings: GateSettings
) -> CheckResult:
    first_days = events.group_by(KIND).agg(pl.min(DATE))
    first_day = pl.col(KIND).replace_strict(
        first_days[KIND], first_days[DATE], default=first_days[DATE].min()
    )
    # A rolling window covers only a part of its first day.
    expected_events = live_events.filter(pl.col(DATE) > first_day)
    is_recent = pl.col(DATE) >= pl.col(DATE).unique().top_k(RECENT_DAY_COUNT).min()
    kept_fraction = _compute_kept_fraction(events, expected_events)
    recent_kept_fraction = _compute_kept_fraction(events, expected_events.filter(is_recent))
    message = (
        f"For the period that it covers, the source keeps {kept_fraction:.0%} of the live "
        f"release's events and {recent_kept_fraction:.0%} of the newest, and gate.min_kept_events "
        f"requires {settings.min_kept_events:.0%}."
    )
    passed = min(kept_fraction, recent_kept_fraction) >= settings.min_kept_events
    return CheckResult(EVENTS_CHECK, passed, message)


def _compute_kept_fraction(events: pl.DataFrame, expected: pl.DataFrame) -> float:
    """Count per listing within the period of `expected`, so new rows cannot mask lost ones."""
    if len(expected) < MIN_ROW_COUNT:
        return 1.0
    in_period = pl.col(DATE).is_between(expected[DATE].min(), expected[DATE].max())
    counts = events.filter(in_period).group_by(LISTING_ID).len("actual")
    counts = counts.join(expected.group_by(LISTING_ID).len("expected"), on=LISTING_ID)
    return counts.select(pl.min_horizontal("actual", "expected").sum()).item() / len(expected)


def _get_newest_event_day(model: Model) -> date:
    return model.events.select(DATE).max().item()


def _is_stale(model: Model) -> bool:
    stay_days = drop_undated_stays(model.stays)[DATE]
    later_days = stay_days.filter(stay_days > _get_newest_event_day(model))
    # Count distinct days, since the first bookings after a closure can precede its first events.
    return later_days.n_unique() > MAX_LAG_DAYS


def _check_lag(model: Model, live_model: Model) -> CheckResult:
    """Detect a stale events file, which loses no rows, by its lag behind the stays."""
    message = f"The newest event is dated {_get_newest_event_day(model)}"
    if _is_stale(model) and not _is_stale(live_model):
        return CheckResult(
            EVENTS_CHECK, False, f"{message}, and over {MAX_LAG_DAYS} later days have stays."
        )
    return CheckResult(EVENTS_CHECK, True, f"{message}.")
