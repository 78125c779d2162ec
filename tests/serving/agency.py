"""The demo market as a rental agency's data: string ids, a hotel, events and a calendar."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl

from revue_core.data.calendar import Calendar
from revue_core.features.cross_market import build_cross_market_stays
from revue_core.model.fit import fit_model

UNUSUAL_IDS = [
    *("007", "7", "-5", "1e18", "null"),
    *("=1+1", "a,b", 'say "hi"', "a;b"),
    *("静かな家", "A", "a"),
]
# These listings are identical rooms: copies of the listing with the most stays.
HOTEL_INDICES = slice(100, 130)
UNLISTED_INDICES = slice(200, 230)
FIRST_NIGHT = date(2030, 1, 1)
NIGHT_COUNT = 20
AMENITY_BY_INDEX = {0: "Private hot tub - available all year", 1: "Hot tub", 2: "Pool table"}


def build_string_ids(count, prefix):
    regular_ids = [f"{prefix}-{number:04}" for number in range(count - len(UNUSUAL_IDS))]
    return pl.Series([*UNUSUAL_IDS, *regular_ids]).sort()


def build_free_nights(listing_ids):
    """Return one row per listing and free night, with random minimum and maximum stay lengths."""
    days = pl.date_range(FIRST_NIGHT, FIRST_NIGHT + timedelta(NIGHT_COUNT - 1), eager=True)
    rows = listing_ids.to_frame("listing_id").join(days.to_frame("date"), how="cross")
    rng = np.random.default_rng(0)
    return rows.with_columns(
        minimum_nights=rng.choice([1, 1, 2, 4], len(rows)),
        maximum_nights=rng.choice([4, 5, 30], len(rows)),
    ).filter(rng.random(len(rows)) < 0.85)


def build_agency_features(dataset, listing_ids):
    features = dataset.features
    source_indices = np.arange(dataset.listing_count)
    source_indices[HOTEL_INDICES] = np.bincount(dataset.stay_listing_indices).argmax()
    index = pl.int_range(pl.len())
    amenity = index.replace_strict(AMENITY_BY_INDEX, default="Sauna")
    catalogue = features.catalogue[source_indices].with_columns(
        listing_id=listing_ids,
        listed=~index.is_between(UNLISTED_INDICES.start, UNLISTED_INDICES.stop, closed="left"),
        bookable=pl.col("bookable") | (index < len(UNUSUAL_IDS)),
        brand=pl.Series(["Coast", "City", None]).gather(np.arange(dataset.listing_count) % 3),
        floor=(index % 5).cast(pl.Float64),
        amenities=pl.concat_list(pl.lit("Wifi"), amenity),
    )
    return replace(
        features,
        catalogue=catalogue,
        sparse={name: codes[source_indices] for name, codes in features.sparse.items()},
        dense=features.dense[source_indices],
        text=features.text[source_indices],
        search_vectors=features.search_vectors[source_indices],
    )


def build_agency_stays(dataset, listing_ids):
    """Return about half of the stays, 10% with one star. About 10% of listings have no stay."""
    listing_indices = dataset.stay_listing_indices
    guest_indices = dataset.stay_guest_indices
    stays = dataset.stays.with_columns(
        listing_id=listing_ids.gather(listing_indices),
        guest_id=build_string_ids(len(dataset.guest_ids), "G").gather(guest_indices),
        stars=pl.when(pl.int_range(pl.len()) % 10 == 0).then(1).otherwise(5).cast(pl.Float32),
    )
    keep_mask = (listing_indices % 10 != 9) & (guest_indices % 2 == 0) | (guest_indices < 20)
    return stays.filter(keep_mask)


def fit_agency_model(dataset, settings):
    """Fit a model. Guest "browser" has only views, and "traveller" only cross-market stays."""
    listing_ids = build_string_ids(dataset.listing_count, "HOME")
    features = build_agency_features(dataset, listing_ids)
    stays = build_agency_stays(dataset, listing_ids)
    views = stays.sample(300, seed=0).select(
        pl.col("guest_id").shuffle(seed=0), "listing_id", kind=pl.lit("view"), date="date"
    )
    browser_views = views.head(3).with_columns(guest_id=pl.lit("browser"), date=stays["date"].max())
    traveller_stays = stays.filter(stars=5).head(3).with_columns(guest_id=pl.lit("traveller"))
    model = fit_model(
        features,
        stays,
        settings,
        settings.compute,
        events=pl.concat([views, browser_views]),
        cross_market_stays=build_cross_market_stays(features, traveller_stays, "other"),
    )
    spans = build_free_nights(listing_ids).with_columns(nights=1)
    return replace(model, calendar=Calendar(spans, FIRST_NIGHT, spans["date"].max()))
