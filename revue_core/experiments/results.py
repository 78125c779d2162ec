"""The result of an experiment. Its field names are the keys of `revue experiment --format json`."""

from datetime import date

import polars as pl
from pydantic import BaseModel

from revue_core.experiments.forecast import Horizon
from revue_core.experiments.inference import Difference
from revue_core.experiments.outcomes import BOOKINGS, CONVERSION, REVENUE

type DifferencesByMetric = dict[str, Difference | None]
"""A value is None while there is too little data for an interval."""

TABLE_SCHEMA = pl.Schema(
    {"variant": pl.String(), "metric": pl.String(), "guests": pl.Int64(), "mean": pl.Float64()}
    | dict.fromkeys(Difference.model_fields, pl.Float64())
    | {"is_significant": pl.Boolean()}
)


class VariantResult(BaseModel, frozen=True):
    """One variant's outcomes after its guests' first exposures, net of cancellations."""

    name: str
    model: str
    expected_fraction: float
    """The fraction of the guests that its weight should give it."""
    guests: int
    bookings: int
    cancellations: int
    """Cancelled bookings and no-shows, which no other field counts."""
    conversion: float | None
    """The fraction of the guests who booked. Like the other means, None without guests."""
    bookings_per_guest: float | None
    revenue_per_guest: float | None
    differences: DifferencesByMetric
    """By metric, the difference from the control. Empty for the control."""

    def get_mean(self, metric: str) -> float | None:
        """Return the mean per guest of `metric`: `conversion`, `bookings` or `revenue`."""
        return {
            CONVERSION: self.conversion,
            BOOKINGS: self.bookings_per_guest,
            REVENUE: self.revenue_per_guest,
        }[metric]


class Look(BaseModel, frozen=True):
    """The differences by variant on an earlier day, net of the cancellations known today."""

    day: date
    differences: dict[str, DifferencesByMetric]


class ExperimentResult(BaseModel, frozen=True):
    """An experiment's report. All its intervals hold together, on all days, with 95% confidence."""

    conclusion: str = ""
    """What can be concluded, in plain words."""
    sensitivity: str = ""
    """Which lift the traffic can detect, and in how many weeks."""
    name: str
    market: str | None
    started: date | None
    """The day of the first exposure."""
    ended: date | None
    last_booking_day: date | None
    control: str
    metrics: list[str]
    variants: list[VariantResult]
    """The control comes first."""
    mismatched_variants: list[str]
    """The variants with a sample ratio mismatch. If there is any, nothing can be concluded."""
    target_lift: float
    weeks_needed: dict[str, int | None]
    """By metric, the weeks to detect `target_lift`. None if that is beyond the last horizon."""
    horizons: list[Horizon]
    looks: list[Look]
    notes: list[str]

    def to_frame(self) -> pl.DataFrame:
        """Return one row per variant and metric, with its mean and its difference."""
        rows = [
            {"variant": variant.name, "metric": metric, "guests": variant.guests}
            | {"mean": variant.get_mean(metric)}
            | dict(variant.differences.get(metric) or {})
            for variant in self.variants
            for metric in self.metrics
        ]
        return pl.DataFrame(rows, TABLE_SCHEMA)
