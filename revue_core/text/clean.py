"""Clean the texts of listings and reviews. A dropped text becomes null, and its row is kept."""

from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import polars as pl

from revue_core.common.errors import SettingsError
from revue_core.text.cache import (
    LISTING_CLEANING_STAGE,
    REVIEW_CLEANING_STAGE,
    CacheDirectory,
    CacheStats,
    open_cache_directory,
)
from revue_core.text.runtime.cached_jobs import run_cached_job
from revue_core.text.runtime.shard_execution import ShardProcessor
from revue_core.text.settings import (
    CLEAN_PREFIX,
    LOCAL_SCORING,
    CleaningSettings,
    ScoringSettings,
)

# Part of the cache fingerprint: set any new value when a code change alters a cleaned text.
CLEANING_VERSION = "a2ed4e968b46ed6475d88872a8b3acd46671737fcd564677e08d03dc0b6a20d1"
FINGERPRINTED_LIBRARIES = ("datatrove", "py3langid", "regex", "spacy", "wordfreq")


@dataclass(frozen=True)
class CleaningResult:
    """A table with cleaned texts."""

    rows: pl.DataFrame = field(repr=False)
    drop_counts: dict[str, int]
    """The number of dropped texts, by reason."""


def clean_listings(
    listings: pl.DataFrame,
    settings: CleaningSettings,
    cache: Path | None = None,
    scoring: ScoringSettings = LOCAL_SCORING,
    cache_stats: CacheStats | None = None,
) -> CleaningResult:
    """Add `clean_<column>` for each text column, which is null where no text is usable.

    Args:
        listings: One row per listing, with each of `settings.listing_columns`.
        settings: The columns to clean, and the thresholds of the quality filters.
        cache: The text cache's root directory, or None to cache nothing.
        scoring: The worker count, or the Dask scheduler's address.
        cache_stats: If given, accumulates the cache's hits and misses.

    Raises:
        SettingsError: `listings` lacks one of `settings.listing_columns`.
    """
    for column in settings.listing_columns:
        if column not in listings.columns:
            raise SettingsError(
                f"cleaning.listing_columns names {column!r}, which was not read: "
                "add it to reading.extra_listing_columns."
            )
    drop_reasons = [pl.Series(dtype=pl.String)]
    cleaned_columns = {}
    # Columns with the same rules share one job, so that the word tables are loaded once.
    for is_name, title in ((True, "Cleaning names"), (False, "Cleaning listings")):
        columns = [column for column in settings.listing_columns if (column == "name") == is_name]
        if not columns:
            continue
        texts = pl.concat(listings[column].cast(pl.String) for column in columns)
        job = _CleaningJob(title, settings, is_name)
        results = _clean_texts(job, texts, LISTING_CLEANING_STAGE, cache, scoring, cache_stats)
        for index, column in enumerate(columns):
            cleaned_columns[column] = results["text"].slice(index * len(listings), len(listings))
        drop_reasons.append(results["dropped_for"])
    rows = listings.with_columns(
        cleaned_columns[column].alias(CLEAN_PREFIX + column) for column in settings.listing_columns
    )
    return CleaningResult(rows, _count_drop_reasons(pl.concat(drop_reasons)))


def clean_reviews(
    reviews: pl.DataFrame,
    settings: CleaningSettings,
    cache: Path | None = None,
    scoring: ScoringSettings = LOCAL_SCORING,
    cache_stats: CacheStats | None = None,
) -> CleaningResult:
    """Replace `comments` with `text` and `language`, which are null where no text is usable.

    Args:
        reviews: One row per review, with `comments`. Other columns pass through.
        settings: The thresholds of the quality filters.
        cache: The text cache's root directory, or None to cache nothing.
        scoring: The worker count, or the Dask scheduler's address.
        cache_stats: If given, accumulates the cache's hits and misses.
    """
    job = _CleaningJob("Cleaning reviews", settings, is_name=False)
    comments = reviews["comments"]
    results = _clean_texts(job, comments, REVIEW_CLEANING_STAGE, cache, scoring, cache_stats)
    language = results["language"]
    if "language" in reviews.columns:  # A stay restored from a release has a language but no text.
        language = language.fill_null(reviews["language"].cast(pl.String))
    rows = reviews.drop("comments", "language", strict=False).with_columns(
        results["text"], language
    )
    return CleaningResult(rows, _count_drop_reasons(results["dropped_for"]))


@dataclass(frozen=True)
class _CleaningJob:
    title: str
    settings: CleaningSettings
    is_name: bool

    schema = pl.Schema({"text": pl.String, "language": pl.String, "dropped_for": pl.String})
    shard_size = 10_000
    uses_threads = False

    def create_processor(self, directory: CacheDirectory, thread_count: int) -> ShardProcessor:
        # Imported lazily: its libraries load slowly, and a fully cached run needs none of them.
        from revue_core.text.text_cleaner import TextCleaner

        cleaner = TextCleaner(self.settings, self.is_name)
        return lambda texts: pl.DataFrame(
            [tuple(cleaner.clean_text(text)) for text in texts], self.schema, orient="row"
        )


def _clean_texts(
    job: _CleaningJob,
    texts: pl.Series,
    stage: str,
    cache: Path | None,
    scoring: ScoringSettings,
    cache_stats: CacheStats | None,
) -> pl.DataFrame:
    identity = [
        job.is_name,
        job.settings.model_dump(exclude={"listing_columns"}),
        CLEANING_VERSION,
        [metadata.version(library) for library in FINGERPRINTED_LIBRARIES],
    ]
    with open_cache_directory(cache, stage, identity) as directory:
        return run_cached_job(job, texts.cast(pl.String), directory, scoring, cache_stats)


def _count_drop_reasons(reasons: pl.Series) -> dict[str, int]:
    return dict(sorted(reasons.drop_nulls().value_counts().iter_rows()))
