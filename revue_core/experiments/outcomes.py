"""Join exposures to bookings, and sum each guest's outcomes into daily moments per variant."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

import polars as pl
from tea_tasting.aggr import Aggregates

from revue_core.data import columns as c
from revue_core.data.bookings import CANCELLED, CANCELLED_BY_HOST, NO_SHOW, STAY
from revue_core.experiments.impression_files import TIME, VARIANT
from revue_core.model.experiment_settings import ExperimentSettings

CONVERSION = "conversion"
BOOKINGS = "bookings"
REVENUE = "revenue"
EARLIER_BOOKINGS = "earlier_bookings"
EARLIER_REVENUE = "earlier_revenue"
COVARIATES = {CONVERSION: EARLIER_BOOKINGS, BOOKINGS: EARLIER_BOOKINGS, REVENUE: EARLIER_REVENUE}
"""By metric, its CUPED covariate."""
GUESTS = "guests"
CANCELLATIONS = "cancellations"
GUEST_KEY = "guest_key"
BOOKED_AT = "booked_at"
DAY = "day"
COVARIATE_WINDOW = timedelta(365)
# With this gap, a covariate precedes the exposure even if `experiment.timezone` is wrong.
COVARIATE_GAP = timedelta(1)
MIN_COMPACTION_ROWS = 1_000_000
# Keeps a correlation below 1, so that rounding cannot make a residual variance negative.
COVARIANCE_SHRINKAGE = 1 - 1e-6

type Moments = Mapping[str, float]
"""One row of `compute_daily_moments`."""

# Ten million ids fit in 80 MB this way, and collide with a probability of 3 in a million.
_GUEST_KEY = pl.col(c.GUEST_ID).cast(pl.String).hash().alias(GUEST_KEY)


def select_first_exposures(
    chunks: Iterable[pl.DataFrame], experiment: ExperimentSettings
) -> pl.DataFrame:
    """Return each guest's first exposure. Memory grows with the guests, not with the exposures.

    Args:
        chunks: Exposures, with `time` in UTC, `guest_id` and `variant`.
        experiment: The experiment's settings.

    Returns:
        The columns `guest_key`, `variant`, and `time` as a naive time in `experiment.timezone`.
    """
    variant_dtype = pl.Enum(list(experiment.fractions))
    schema = pl.Schema(
        {GUEST_KEY: pl.UInt64(), VARIANT: variant_dtype, TIME: pl.Datetime("us", "UTC")}
    )
    frames = [pl.DataFrame(schema=schema)]

    def compact_frames() -> pl.DataFrame:
        rows = pl.concat(frames).sort(GUEST_KEY, TIME)
        return rows.filter(pl.col(GUEST_KEY).ne_missing(pl.col(GUEST_KEY).shift()))

    for chunk in chunks:
        variant = pl.col(VARIANT).cast(variant_dtype, strict=False)
        frames.append(chunk.drop_nulls().select(_GUEST_KEY, variant, TIME).drop_nulls())
        if sum(map(len, frames[1:])) > max(len(frames[0]), MIN_COMPACTION_ROWS):
            frames = [compact_frames()]
    local_time = pl.col(TIME).dt.convert_time_zone(experiment.timezone).dt.replace_time_zone(None)
    return compact_frames().with_columns(local_time)


def encode_bookings(bookings: pl.DataFrame) -> pl.DataFrame:
    """Convert `History.bookings` to the input of `compute_daily_moments`.

    A booking without a time of day is placed at the end of its day, so it counts for an exposure
    on that day. That is unbiased, since a booking before the exposure is equally likely in every
    variant.
    """
    timestamp = pl.col(c.TIMESTAMP)
    day = pl.coalesce(c.BOOKED_ON, c.DATE).cast(pl.Datetime("us"))
    return bookings.select(
        _GUEST_KEY,
        pl.when(timestamp != timestamp.dt.truncate("1d"))
        .then(timestamp)
        .otherwise(day + timedelta(days=1, microseconds=-1))
        .alias(BOOKED_AT),
        (pl.col(c.OUTCOME) == STAY).alias(BOOKINGS),
        pl.col(c.OUTCOME).is_in([CANCELLED, CANCELLED_BY_HOST, NO_SHOW]).alias(CANCELLATIONS),
        pl.col(c.REVENUE).fill_null(strategy="mean").fill_null(0).alias(REVENUE),
    ).drop_nulls(BOOKED_AT)


def compute_daily_moments(exposures: pl.DataFrame, bookings: pl.DataFrame) -> pl.DataFrame:
    """Return the sums, squares and products of the guests' outcomes, cumulative by day.

    Args:
        exposures: The result of `select_first_exposures`.
        bookings: The result of `encode_bookings`.

    Returns:
        A row per variant and day on which any sum of that variant changed, sorted by day.
    """
    joined = bookings.join(exposures, on=GUEST_KEY)
    lead = pl.col(TIME) - pl.col(BOOKED_AT)
    # Cancelled bookings count here, because a variant may affect which ones are cancelled.
    covariates = (
        joined.filter(lead.is_between(COVARIATE_GAP, COVARIATE_GAP + COVARIATE_WINDOW))
        .group_by(GUEST_KEY, VARIANT, pl.col(TIME).dt.date().alias(DAY))
        .agg(
            pl.len().cast(pl.Float64).alias(EARLIER_BOOKINGS),
            pl.col(REVENUE).sum().alias(EARLIER_REVENUE),
        )
    )
    outcomes = (
        joined.filter(pl.col(BOOKED_AT) >= pl.col(TIME))
        .with_columns(pl.col(BOOKINGS).cast(pl.Float64), pl.col(REVENUE) * pl.col(BOOKINGS))
        .join(covariates.drop(VARIANT, DAY), on=GUEST_KEY, how="left")
        .sort(GUEST_KEY, BOOKED_AT)
        .with_columns(pl.col(BOOKED_AT).dt.date().alias(DAY))
    )
    is_first_stay = (_accumulate_by_guest(BOOKINGS) == 1) & (pl.col(BOOKINGS) == 1)
    outcomes = outcomes.with_columns(is_first_stay.cast(pl.Float64).alias(CONVERSION))
    for metric, covariate in COVARIATES.items():
        value = pl.col(metric)
        outcomes = outcomes.with_columns(
            # The increase in the square of the guest's total.
            (value * (2 * _accumulate_by_guest(metric) - value)).alias(f"{metric}^2"),
            (value * pl.col(covariate)).alias(f"{metric}*{covariate}"),
        )
    covariate_columns = pl.col(EARLIER_BOOKINGS, EARLIER_REVENUE)
    increments = [
        exposures.group_by(VARIANT, pl.col(TIME).dt.date().alias(DAY)).len(GUESTS),
        covariates.group_by(VARIANT, DAY).agg(
            covariate_columns.sum(), covariate_columns.pow(2).sum().name.suffix("^2")
        ),
        outcomes.drop(GUEST_KEY, BOOKED_AT, TIME, EARLIER_BOOKINGS, EARLIER_REVENUE)
        .group_by(VARIANT, DAY)
        .sum(),
    ]
    daily_sums = pl.concat(increments, how="diagonal").group_by(VARIANT, DAY).sum().sort(DAY)
    return daily_sums.with_columns(pl.exclude(VARIANT, DAY).cum_sum().over(VARIANT))


def build_aggregates(moments: Moments, metric: str) -> Aggregates:
    """Return the means and (co)variances of `metric` and its covariate, for two or more guests."""
    count, covariate = int(moments[GUESTS]), COVARIATES[metric]

    def compute_covariance(left: str, right: str, product: str) -> float:
        return (moments[product] - moments[left] * moments[right] / count) / (count - 1)

    names = (metric, covariate)
    variances = {name: max(compute_covariance(name, name, f"{name}^2"), 0) for name in names}
    covariance = compute_covariance(metric, covariate, f"{metric}*{covariate}")
    limit = COVARIANCE_SHRINKAGE * (variances[metric] * variances[covariate]) ** 0.5
    means = {name: moments[name] / count for name in names}
    return Aggregates(count, means, variances, {names: min(max(covariance, -limit), limit)})


def _accumulate_by_guest(column: str) -> pl.Expr:
    return pl.col(column).cum_sum().over(GUEST_KEY)
