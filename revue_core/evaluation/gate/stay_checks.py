"""The gate's checks that compare a snapshot's listing ids and stays with the live release's."""

from dataclasses import dataclass, field
from datetime import date

import polars as pl

from revue_core.data.columns import CHECK_IN, CHECK_OUT, DATE, LISTING_ID, REVIEW_COUNT
from revue_core.data.history import History
from revue_core.data.ids import unify_id_dtype
from revue_core.data.quality_checks import CheckResult
from revue_core.data.splits import select_active_listings
from revue_core.evaluation.gate.live_release import select_listing_rows
from revue_core.evaluation.settings import GateSettings

RECENCY_CHECK = "dump_not_older"
LISTING_OVERLAP_CHECK = "same_city"
COMPLETENESS_CHECK = "reviews_complete"

# Real markets lose up to a quarter of their listings in a year.
ANNUAL_LISTING_RETENTION = 0.75
# Up to `MAX_DATE_OUTLIERS` stays after a gap of `OUTLIER_GAP_DAYS` are treated as mistyped dates.
MAX_DATE_OUTLIERS = 5
OUTLIER_GAP_DAYS = 90
MIN_STAYS_FOR_OUTLIER_DETECTION = 20 * MAX_DATE_OUTLIERS
# One listing can lose its only review, or be reset by its host. Several indicate missing rows.
MAX_EMPTIED_LISTINGS = 2
MAX_EMPTIED_FRACTION = 0.003
# Below this review coverage, a source's `number_of_reviews` does not match its reviews file.
MIN_RELIABLE_REVIEW_COVERAGE = 0.9

TRUNCATION_ADVICE = "The reviews file may be truncated (cut off): export it again in full."


@dataclass(frozen=True)
class LiveSnapshot:
    """The data of the live release that a new snapshot is compared with."""

    listing_ids: pl.Series = field(repr=False)
    """The ids of the listed listings."""
    stays: pl.DataFrame = field(repr=False)
    synthetic: bool
    test_case_count: int = 0
    """The number of test cases in the release's backtest."""
    review_coverage: float | None = None
    """The number of stays, as a fraction of the listings' total `number_of_reviews`."""

    @classmethod
    def from_tables(
        cls,
        listings: pl.DataFrame,
        stays: pl.DataFrame,
        synthetic: bool = False,
        test_case_count: int = 0,
    ) -> LiveSnapshot:
        listed = select_active_listings(listings)
        review_coverage = _compute_review_coverage(listed, stays)
        return cls(listed[LISTING_ID], stays, synthetic, test_case_count, review_coverage)


def list_rejection_reasons(
    history: History,
    listings: pl.DataFrame,
    reviews: pl.DataFrame,
    settings: GateSettings,
    source_stays: pl.DataFrame | None = None,
) -> list[str]:
    """Return the failure messages of `compare_snapshots`, with `history` as the live data."""
    live = LiveSnapshot.from_tables(history.listings, history.reviews)
    results = compare_snapshots(listings, reviews, live, settings, source_stays)
    return [result.message for result in results if not result.passed]


def compare_snapshots(
    listings: pl.DataFrame,
    stays: pl.DataFrame,
    live: LiveSnapshot,
    settings: GateSettings,
    source_stays: pl.DataFrame | None = None,
) -> list[CheckResult]:
    """Check a new snapshot's recency, listing overlap and completeness. No model is needed.

    Rows that were retained from the history are excluded, since they would mask missing data.

    Args:
        listings: The new listings. Delisted listings are ignored.
        stays: The new stays.
        live: The data to compare with.
        settings: The thresholds.
        source_stays: The source files' bookings, if `stays` also has rows from the history.
    """
    live_listed, listed, live_stays, new_stays = unify_id_dtype(
        LISTING_ID,
        pl.DataFrame({LISTING_ID: live.listing_ids}),
        select_active_listings(listings),
        live.stays,
        stays,
    )
    shared_listings = live_listed.join(listed, on=LISTING_ID, how="semi")
    new_stays = new_stays.join(listed, on=LISTING_ID, how="semi")
    live_stays = _select_final_stays(live_stays).join(shared_listings, on=LISTING_ID, how="semi")
    review_coverage = _compute_review_coverage(listed, new_stays)
    live_newest_date = live_stays.select(DATE).max().item()
    if source_stays is not None:
        retained_keys = _find_retained_keys(new_stays, source_stays)
        live_stays = live_stays.join(retained_keys, on=[LISTING_ID, DATE], how="anti")
        new_stays = new_stays.join(retained_keys, on=[LISTING_ID, DATE], how="anti")

    newest_date = new_stays.select(DATE).max().item()
    if source_stays is not None:
        # The newest booking may have been cancelled since.
        newest_date = select_listing_rows(source_stays, listed).select(DATE).max().item()
    elapsed_years = 0.0
    if newest_date and live_newest_date:
        elapsed_years = (newest_date - live_newest_date).days / 365
    completeness = _check_review_coverage(review_coverage, live.review_coverage, settings)
    if completeness is None:
        overlapping_stays = new_stays.filter(pl.col(DATE) <= (live_newest_date or date.min))
        completeness = _check_stay_counts(live_stays, overlapping_stays, settings)
    return [
        _check_recency(newest_date, live_newest_date),
        _check_listing_overlap(len(shared_listings), len(live_listed), elapsed_years, settings),
        completeness,
    ]


def _find_retained_keys(stays: pl.DataFrame, source_stays: pl.DataFrame) -> pl.DataFrame:
    """Return the (listing, date) keys of `stays` that are not in `source_stays`."""
    key = pl.col(LISTING_ID).cast(stays[LISTING_ID].dtype, strict=False), DATE
    return stays.select(key).join(source_stays.select(key), on=[LISTING_ID, DATE], how="anti")


def _select_final_stays(stays: pl.DataFrame) -> pl.DataFrame:
    """Drop the stays that a later source may validly lack: date outliers and future bookings."""
    newest_dates = stays[DATE].top_k(MAX_DATE_OUTLIERS + 1).sort()
    dates_after_gap = newest_dates.filter(newest_dates.diff().dt.total_days() > OUTLIER_GAP_DAYS)
    if len(dates_after_gap) and len(stays) > MIN_STAYS_FOR_OUTLIER_DETECTION:
        stays = stays.filter(pl.col(DATE) < dates_after_gap[0])
    if end_columns := [name for name in (CHECK_OUT, CHECK_IN) if name in stays.columns]:
        is_completed = pl.coalesce(end_columns) <= pl.col(DATE).max()
        stays = stays.filter(is_completed.fill_null(True))
    return stays


def _check_recency(newest_date: date | None, live_newest_date: date | None) -> CheckResult:
    if live_newest_date is None:
        return CheckResult(RECENCY_CHECK, True, "The two snapshots have no stays to compare.")
    passed = newest_date is not None and newest_date >= live_newest_date
    message = (
        f"The snapshot {'is not' if passed else 'is'} older than the live release's: its newest "
        f"stay is dated {newest_date}, against {live_newest_date}."
    )
    if not passed:
        message += " Check that the source is the newest export."
    return CheckResult(RECENCY_CHECK, passed, message)


def _check_listing_overlap(
    shared_count: int, live_count: int, elapsed_years: float, settings: GateSettings
) -> CheckResult:
    expected_retention = ANNUAL_LISTING_RETENTION ** max(elapsed_years - 1, 0)
    required_fraction = settings.min_shared_listings * expected_retention
    passed = shared_count >= required_fraction * live_count
    message = (
        f"The snapshot has {shared_count:,} of the live release's {live_count:,} listings, and "
        f"gate.min_shared_listings requires {required_fraction:.0%}."
    )
    if not passed:
        message += " It may be a partial export, or another market's: check the source."
    return CheckResult(LISTING_OVERLAP_CHECK, passed, message)


def _compute_review_coverage(listed: pl.DataFrame, stays: pl.DataFrame) -> float | None:
    """Return the fraction of the listings' `number_of_reviews` that `stays` contains."""
    if REVIEW_COUNT not in listed.columns:
        return None
    counts = listed.drop_nulls(REVIEW_COUNT).select(LISTING_ID, REVIEW_COUNT)
    counts = counts.join(stays.group_by(LISTING_ID).len(), on=LISTING_ID, how="left").fill_null(0)
    declared_count = int(counts[REVIEW_COUNT].sum())
    if not declared_count:
        return None
    return 1 - _sum_except_largest(counts[REVIEW_COUNT] - counts["len"]) / declared_count


def _sum_except_largest(missing_counts: pl.Series) -> int:
    """Sum all counts but the largest: valid snapshots can lack most reviews of one listing."""
    missing_counts = missing_counts.clip(0).sort()
    if len(missing_counts) > 1:
        missing_counts = missing_counts[:-1]
    return int(missing_counts.sum())


def _check_review_coverage(
    coverage: float | None, live_coverage: float | None, settings: GateSettings
) -> CheckResult | None:
    """Return a failure or None. This detects truncation among rows newer than the live release."""
    if coverage is None or live_coverage is None or live_coverage < MIN_RELIABLE_REVIEW_COVERAGE:
        return None
    if coverage >= settings.min_kept_stays * live_coverage:
        return None
    message = (
        f"The snapshot has {coverage:.1%} of the reviews that {REVIEW_COUNT} in its listings file "
        f"declares, against {live_coverage:.1%} in the live release. {TRUNCATION_ADVICE}"
    )
    return CheckResult(COMPLETENESS_CHECK, False, message)


def _check_stay_counts(
    live_stays: pl.DataFrame, new_stays: pl.DataFrame, settings: GateSettings
) -> CheckResult:
    """Compare counts per listing, since a truncated file parses cleanly in any row order."""
    counts = (
        live_stays.group_by(LISTING_ID)
        .len("live")
        .join(new_stays.group_by(LISTING_ID).len("new"), on=LISTING_ID, how="left")
        .select(pl.col("live", "new").fill_null(0).cast(pl.Int64))
    )
    live_count = int(counts["live"].sum())
    missing_counts = (counts["live"] - counts["new"]).clip(0)
    emptied_count = int((counts["new"] == 0).sum())
    max_missing_count = (1 - settings.min_kept_stays) * live_count
    max_emptied_count = max(MAX_EMPTIED_LISTINGS, MAX_EMPTIED_FRACTION * len(counts))
    passed = settings.min_kept_stays == 0 or (
        _sum_except_largest(missing_counts) <= max_missing_count
        and emptied_count <= max_emptied_count
    )
    message = (
        f"The {len(counts):,} listings with stays that are in both snapshots keep "
        f"{live_count - int(missing_counts.sum()):,} of their {live_count:,} stays, and "
        f"{emptied_count:,} of them keep none. gate.min_kept_stays requires "
        f"{settings.min_kept_stays:.0%}, with one listing exempt, and at most "
        f"{int(max_emptied_count):,} may keep none."
    )
    if not passed:
        message += f" {TRUNCATION_ADVICE}"
    return CheckResult(COMPLETENESS_CHECK, passed, message)
