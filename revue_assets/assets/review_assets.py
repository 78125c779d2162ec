"""Assets that derive stays from reviews, and load the stays of other markets."""

from typing import Any

import dagster as dg
import polars as pl

from revue_assets.assets.metadata import (
    build_check_result,
    build_check_specs,
    compute_value_fractions,
    describe_cache_stats,
)
from revue_assets.assets.versioning import GPU_ASSET_OPTIONS, LAKE_ASSET_OPTIONS, versioned
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource
from revue_core.data import quality_checks
from revue_core.data.columns import DATE, GUEST_ID, LANGUAGE, STARS
from revue_core.data.history import History
from revue_core.data.splits import get_cutoff_date
from revue_core.data.stays import build_stays
from revue_core.lake.lake_markets import read_other_markets
from revue_core.model.other_markets import OtherMarkets
from revue_core.text import clean
from revue_core.text.cache import CacheStats
from revue_core.text.clean import CleaningResult
from revue_core.text.sentiment import SentimentResult, score_reviews

MIN_STUDENT_CORRELATION = 0.6
SENTIMENT_CHECKS = {"student_agrees": "Student and teacher scores correlate on held-out reviews."}
STAY_CHECKS = {
    "enough_returning_guests": "Enough guests stayed at a second listing to train on.",
    "no_placeholder_guests": "No guest id is a placeholder shared by many guests.",
}


@dg.asset(
    group_name="reviews",
    kinds={"polars"},
    config_schema=declare_settings("cleaning", "scoring"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def clean_reviews(lake: LakeResource, history: History) -> dg.MaterializeResult[CleaningResult]:
    """One row per review, with its language and its normalised text. Rejected text is null."""
    settings, cache = lake.settings, lake.market_run.lake.cache
    cache_stats = CacheStats()
    result = clean.clean_reviews(
        history.reviews, settings.cleaning, cache, settings.scoring, cache_stats
    )
    metadata: dict[str, Any] = describe_cache_stats(cache_stats) | {
        "dropped_texts_by_reason": result.drop_counts,
        "languages": compute_value_fractions(result.rows[LANGUAGE]),
    }
    return dg.MaterializeResult(value=result, metadata=metadata)


@dg.asset(
    group_name="reviews",
    kinds={"huggingface"},
    config_schema=declare_settings("sentiment", "scoring", "evaluation"),
    check_specs=build_check_specs("review_sentiment", SENTIMENT_CHECKS),
    **LAKE_ASSET_OPTIONS,
    **GPU_ASSET_OPTIONS,
)
@versioned
def review_sentiment(
    lake: LakeResource, clean_reviews: CleaningResult
) -> dg.MaterializeResult[SentimentResult]:
    """One row per review, with its predicted stars and their source in `scored_by`.

    The student model trains only on reviews before the backtest's cut-off.
    """
    settings, cache = lake.settings, lake.market_run.lake.cache
    reviews, evaluation = clean_reviews.rows, settings.evaluation
    cutoff = get_cutoff_date(reviews[DATE], evaluation.horizon_days, evaluation.cutoff)
    cache_stats = CacheStats()
    sentiment = score_reviews(
        reviews, settings.sentiment, cutoff, cache, settings.scoring, cache_stats
    )
    metadata = describe_cache_stats(cache_stats) | {
        "agreement": sentiment.student_correlation,
        "scored_by": compute_value_fractions(sentiment.rows["scored_by"]),
        "stars": compute_value_fractions(sentiment.rows[STARS].round()),
    }
    checks = [build_check_result("student_agrees", *_check_student_correlation(sentiment))]
    return dg.MaterializeResult(value=sentiment, metadata=metadata, check_results=checks)


def _check_student_correlation(sentiment: SentimentResult) -> tuple[bool, str]:
    if sentiment.student_correlation is None:
        return True, "No student model was trained."
    return sentiment.student_correlation >= MIN_STUDENT_CORRELATION, (
        f"On {sentiment.held_out_count:,} held-out reviews, the student's correlation with the "
        f"teacher is {sentiment.student_correlation:.2f} (minimum: {MIN_STUDENT_CORRELATION})."
    )


@dg.asset(
    group_name="reviews",
    kinds={"polars"},
    config_schema=declare_settings(),
    check_specs=build_check_specs("stays", STAY_CHECKS),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def stays(
    lake: LakeResource, review_sentiment: SentimentResult
) -> dg.MaterializeResult[pl.DataFrame]:
    """One row per stay: guest, listing, date, stars and language."""
    rows = build_stays(review_sentiment.rows)
    stays_per_guest = rows[GUEST_ID].unique_counts()
    metadata: dict[str, Any] = {
        "stays": len(rows),
        "guests": len(stays_per_guest),
        "returning_guests": int((stays_per_guest > 1).sum()),
    }
    checks = [
        build_check_result(*quality_checks.check_enough_returning_guests(rows)),
        build_check_result(*quality_checks.check_no_placeholder_guests(rows)),
    ]
    return dg.MaterializeResult(value=rows, metadata=metadata, check_results=checks)


@dg.asset(
    group_name="reviews", kinds={"polars"}, config_schema=declare_settings(), **LAKE_ASSET_OPTIONS
)
@versioned
def other_markets(lake: LakeResource, stays: pl.DataFrame) -> dg.MaterializeResult[OtherMarkets]:
    """Guests' stays in the lake's other markets, and those markets' learned priors.

    It depends only on this market's stays, so another market's update causes no retraining.
    """
    markets = read_other_markets(lake.market_run.lake, stays)
    return dg.MaterializeResult(
        value=markets, metadata={"markets": len(markets.priors), "stays": len(markets.stays)}
    )
