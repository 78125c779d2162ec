"""Detect custom listing columns that leak data from the backtest's test period.

A column such as "saves in the last 180 days" was measured after the stays that it predicts, so it
improves the backtest but not production. A leak-free column explains little of a listing's future
stay count once its past stay counts are controlled for.
"""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.special import fdtrc

from revue_core.data.columns import DATE, LISTING_ID
from revue_core.data.quality_checks import CheckResult
from revue_core.data.schema import LISTING_COLUMNS
from revue_core.data.splits import drop_undated_stays, get_cutoff_date, select_active_listings
from revue_core.evaluation.settings import EvaluationSettings

if TYPE_CHECKING:
    from revue_core.features.listing_features import ListingFeatures

LEAKAGE_CHECK = "no_hindsight_columns"
HALF_LIVES_DAYS = (30, 90, 365, 3650)
MAX_CATEGORIES = 20
# On real markets, leak-free columns reach a partial R² of 0.13.
MAX_PARTIAL_R2 = 0.15
SIGNIFICANCE_LEVEL = 1e-3


def check_column_leakage(
    features: ListingFeatures, stays: pl.DataFrame, settings: EvaluationSettings
) -> CheckResult:
    """Fail if a custom feature column predicts the test period's stay counts too well."""
    feature_columns = dict.fromkeys((*features.settings.dense, *features.settings.sparse))
    custom_columns = [
        name
        for name in feature_columns
        if name not in LISTING_COLUMNS and name in features.catalogue.columns
    ]
    if not custom_columns:
        return CheckResult(LEAKAGE_CHECK, True, "The model uses no custom listing column.")
    r2_by_column = _measure_leakage(features.catalogue, custom_columns, stays, settings)
    leaky_columns = [
        f"{name} ({r2:.0%})" for name, r2 in r2_by_column.items() if r2 > MAX_PARTIAL_R2
    ]
    if not leaky_columns:
        message = f"No data leakage was detected in {', '.join(custom_columns)}."
        return CheckResult(LEAKAGE_CHECK, True, message)
    message = (
        f"Possible data leakage in {', '.join(leaky_columns)}. The percentage is how much of the "
        "variance in the test period's stay counts the column explains beyond earlier stays, and "
        f"the limit is {MAX_PARTIAL_R2:.0%}. If a column was measured during that period, the "
        "backtest overestimates the model: remove it from features.dense or features.sparse."
    )
    return CheckResult(LEAKAGE_CHECK, False, message)


def _measure_leakage(
    catalogue: pl.DataFrame, columns: list[str], stays: pl.DataFrame, settings: EvaluationSettings
) -> dict[str, float]:
    """Return each column's partial R² for the listings' stay counts in the test period."""
    cutoff = get_cutoff_date(stays[DATE], settings.horizon_days, settings.cutoff)
    age_days = (cutoff - pl.col(DATE)).dt.total_days()
    decayed_counts = {
        f"decayed_{half_life}": (0.5 ** (age_days / half_life)).filter(age_days > 0).sum()
        for half_life in HALF_LIVES_DAYS
    }
    test_count = age_days.is_between(-settings.horizon_days, 0, closed="right").sum()
    counts = (
        drop_undated_stays(stays).group_by(LISTING_ID).agg(test_count=test_count, **decayed_counts)
    )
    # Exclude listings with no earlier stay: a leak-free column can predict that they will open.
    counts = counts.filter(pl.col(f"decayed_{HALF_LIVES_DAYS[-1]}") > 0).sort(LISTING_ID)
    counts = counts.join(
        select_active_listings(catalogue), on=LISTING_ID, how="semi", maintain_order="left"
    )
    listings = counts.select(LISTING_ID).join(catalogue, on=LISTING_ID, maintain_order="left")

    target = np.log1p(counts["test_count"].to_numpy().astype(float))
    past_counts = counts.select(list(decayed_counts)).to_numpy().astype(float)
    controls = np.column_stack([np.ones(len(target)), np.log1p(past_counts), np.sqrt(past_counts)])
    return {
        name: _compute_partial_r2(target, controls, _encode_column(listings[name]))
        for name in columns
    }


def _encode_column(column: pl.Series) -> np.ndarray:
    """Encode numbers as rank and signed logarithm, and other values as multi-hot indicators."""
    if column.dtype.is_numeric():
        values = column.cast(pl.Float64).fill_nan(None)
        regressors = [
            values.rank() / len(values),
            values.abs().log1p() * values.sign(),
            values.is_null(),
        ]
    else:
        lists = column if column.dtype == pl.List else column.cast(pl.String).reshape((-1, 1))
        lists = lists.cast(pl.List(pl.String))
        counts = lists.explode(empty_as_null=False).drop_nulls().alias("value").value_counts()
        categories = counts.sort("count", "value", descending=True)["value"].head(MAX_CATEGORIES)
        regressors = [column.is_null(), *(lists.list.contains(value) for value in categories)]
    return np.column_stack(
        [regressor.cast(pl.Float64).fill_null(0).to_numpy() for regressor in regressors]
    )


def _compute_partial_r2(target: np.ndarray, controls: np.ndarray, regressors: np.ndarray) -> float:
    """Return the adjusted partial R² of `regressors`, or 0 if their F-test is not significant."""
    reduced_rss, reduced_dof = _fit_least_squares(controls, target)
    full_rss, full_dof = _fit_least_squares(np.column_stack([controls, regressors]), target)
    if not 0 < full_dof < reduced_dof or reduced_rss < 1e-9:
        return 0.0
    added_dof = reduced_dof - full_dof
    f_statistic = (reduced_rss - full_rss) / added_dof / max(full_rss / full_dof, 1e-12)
    p_value = fdtrc(added_dof, full_dof, f_statistic)
    if p_value < SIGNIFICANCE_LEVEL:
        return 1 - (full_rss / full_dof) / (reduced_rss / reduced_dof)
    return 0.0


def _fit_least_squares(design_matrix: np.ndarray, target: np.ndarray) -> tuple[float, int]:
    """Return the residual sum of squares (RSS) and the residual degrees of freedom (DOF)."""
    coefficients, _, rank, _ = np.linalg.lstsq(design_matrix, target)
    residuals = target - design_matrix @ coefficients
    return float(np.square(residuals).sum()), len(target) - int(rank)
