"""Train a `Recommender` from a source without Dagster, for notebooks and scripts."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from revue_core.data.calendar import Calendar
from revue_core.data.dump import read_calendar, read_dump, read_events
from revue_core.data.history import History
from revue_core.data.readers.source_tables import REQUIRED_TABLES, find_dated_snapshots
from revue_core.data.splits import get_cutoff_date
from revue_core.data.stays import build_stays
from revue_core.features.listing_features import ListingFeatures, build_listing_features
from revue_core.lake.erasure.erased_guests import ErasedGuests
from revue_core.lake.history_builder import (
    build_incremental_history,
    extend_history,
    merge_snapshots,
)
from revue_core.lake.increment_merger import IncrementMerger
from revue_core.model.fit import fit_model
from revue_core.releases.warm_start import load_warm_start_model
from revue_core.serving.exclusions import select_latest_non_stays
from revue_core.serving.recommender import Recommender
from revue_core.serving.rules import apply_rules
from revue_core.settings import Settings
from revue_core.text.clean import clean_listings, clean_reviews
from revue_core.text.embed import embed_listings
from revue_core.text.sentiment import score_reviews


def train(
    dump: str | Path, settings: Settings | None = None, cache: str | Path | None = None
) -> Recommender:
    """Train a recommender in this process. Nothing is published.

    Args:
        dump: The directory of an export or an Inside Airbnb snapshot, or of several dated ones.
            With `reading.mode: incremental`, those are increments.
        settings: By default, the `default` preset.
        cache: A directory for the results of text models, so that no text is scored twice.

    Raises:
        SourceError: If the source cannot be read.
    """
    settings = settings or Settings()
    tower_warm_start = load_warm_start_model(settings.towers.warm_start)
    ranker_warm_start = load_warm_start_model(settings.ranker.warm_start)
    history, events, calendar = _read_source(dump, settings)
    features, stays = _process_history(history, settings, cache)
    model = fit_model(
        features,
        stays,
        settings,
        settings.compute,
        events=events,
        warm_start_towers=tower_warm_start.towers if tower_warm_start else None,
        warm_start_ranker=ranker_warm_start.ranker if ranker_warm_start else None,
    )
    non_stays = select_latest_non_stays(stays, history.non_stays)
    model = replace(
        model,
        calendar=calendar,
        event_columns=settings.reading.columns.get("events", {}),
        non_stays=non_stays,
    )
    return Recommender(apply_rules(model, settings.rules))


def prepare_training_data(
    dump: str | Path, settings: Settings, cache: str | Path | None = None
) -> tuple[ListingFeatures, pl.DataFrame]:
    """Return the listing features and stays for `fit_model`. Arguments are as in `train`."""
    history, _, _ = _read_source(dump, settings)
    return _process_history(history, settings, cache)


def _read_source(source: str | Path, settings: Settings) -> tuple[History, pl.DataFrame, Calendar]:
    """Return the history, events and calendar of the snapshots or increments in `source`."""
    directories = find_dated_snapshots(source, settings.reading)
    if settings.reading.is_incremental:
        merger = IncrementMerger(settings.reading, settings.gate)
        merger.merge_directories(directories)
        tables = merger.resolve_tables(*REQUIRED_TABLES)
        history = build_incremental_history(None, *map(tables.get_table, REQUIRED_TABLES))
        return history, tables.events, tables.calendar
    *older_snapshots, snapshot = directories
    listings, reviews = read_dump(snapshot, settings.reading)
    older_history = merge_snapshots(
        older_snapshots, settings.reading, settings.gate, ErasedGuests()
    )
    return (
        extend_history(older_history, listings, reviews),
        read_events(snapshot, listings.rows, settings.reading).rows,
        read_calendar(snapshot, listings.rows, settings.reading),
    )


def _process_history(
    history: History, settings: Settings, cache: str | Path | None
) -> tuple[ListingFeatures, pl.DataFrame]:
    cache = Path(cache) if cache else None
    listings = clean_listings(history.listings, settings.cleaning, cache, settings.scoring).rows
    embeddings = embed_listings(listings, settings.embedding, cache, settings.scoring)
    features = build_listing_features(listings, embeddings, settings.features)

    reviews = clean_reviews(history.reviews, settings.cleaning, cache, settings.scoring).rows
    evaluation = settings.evaluation
    cutoff = get_cutoff_date(reviews["date"], evaluation.horizon_days, evaluation.cutoff)
    sentiment = score_reviews(reviews, settings.sentiment, cutoff, cache, settings.scoring)
    return features, build_stays(sentiment.rows)
