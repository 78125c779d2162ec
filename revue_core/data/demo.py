"""Port Lumen, a synthetic city in Inside Airbnb's format, whose guests have latent preferences.

Each guest prefers one area, one theme and one price level, and tends to return to a host. The
snapshot omits these preferences: a model has to infer them from the guest's earlier stays.

The output for a seed depends on the order of the random draws, so do not reorder them.
"""

import gzip
import json
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from revue_core.common.files import create_staging_directory, move_atomically
from revue_core.data import demo_vocabulary as vocabulary

MARKER_FILE = "SYNTHETIC.txt"
MARKER_TEXT = "Port Lumen is a synthetic city made by ReVue. No listing, guest or review is real.\n"
DEFAULT_LISTING_COUNT = 400
DEFAULT_GUEST_COUNT = 5000
LAST_DAY = date(2025, 6, 30)
DAY_COUNT = 4 * 365
# In the open sea, so that the city covers no real address.
CENTRE_LATITUDE = 36.0
CENTRE_LONGITUDE = -20.0
KM_PER_DEGREE_NORTH = 111
KM_PER_DEGREE_EAST = 90
# Above 2^53, where consecutive ids collide if they are converted to floats.
FIRST_LISTING_ID = 7 * 10**17 + 1
FIRST_GUEST_ID = 9 * 10**17 + 1
FIRST_HOST_ID = 1001

# Terms of the logit with which a guest chooses a listing.
PREFERENCE_WEIGHTS = {"area": 3.0, "theme": 3.0, "price_level": 1.5}
QUALITY_WEIGHT = 1.5
HOST_LOYALTY_WEIGHT = 1.5
REVISIT_WEIGHT = -2.5


@dataclass(frozen=True, repr=False)
class DemoCity:
    """The snapshot's two tables, and the ground truth that they were sampled from."""

    listings: pl.DataFrame
    reviews: pl.DataFrame
    listing_attributes: pl.DataFrame
    """`listing_id`, `host_id`, `area`, `theme`, `price_level`, `quality` and `opening_day`."""
    guest_preferences: pl.DataFrame
    """`guest_id`, and the `area`, `theme` and `price_level` that the guest prefers."""


def write_demo_city(
    folder: Path | str,
    *,
    listings: int = DEFAULT_LISTING_COUNT,
    guests: int = DEFAULT_GUEST_COUNT,
    seed: int = 0,
) -> None:
    """Write the synthetic city as a snapshot. The output is deterministic.

    Args:
        folder: The output directory.
        listings: The number of listings.
        guests: The number of guests, each with about two reviews.
        seed: The random seed.
    """
    city = invent_city(listings=listings, guests=guests, seed=seed)
    write_synthetic_tables(folder, listings=city.listings, reviews=city.reviews)


def invent_city(
    *, listings: int = DEFAULT_LISTING_COUNT, guests: int = DEFAULT_GUEST_COUNT, seed: int = 0
) -> DemoCity:
    """Generate the city that `write_demo_city` writes, with its ground truth.

    Args:
        listings: The number of listings.
        guests: The number of guests, each with about two reviews.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    attributes = sample_listing_attributes(listings, rng)
    # Preferences are copied from listings, so that each has a match even in a small city.
    preferences = attributes.select(*PREFERENCE_WEIGHTS)[rng.integers(listings, size=guests)]
    guest_ids = pl.Series("guest_id", FIRST_GUEST_ID + np.arange(guests))
    preferences = preferences.insert_column(0, guest_ids)
    reviews = _sample_reviews(attributes, preferences, rng)
    review_counts = reviews.group_by(id="listing_id").len("number_of_reviews")
    review_count = pl.col("number_of_reviews")
    listing_rows = (
        sample_listing_rows(attributes, rng)
        .join(review_counts, on="id", how="left", maintain_order="left")
        .with_columns(
            review_count.fill_null(0),
            review_scores_rating=pl.when(review_count > 0).then("review_scores_rating"),
        )
    )
    return DemoCity(listing_rows, reviews, attributes, preferences)


def write_synthetic_tables(directory: Path | str, **tables: pl.DataFrame) -> None:
    """Write each table as NAME.csv.gz, and mark `directory` as synthetic."""
    _write_bytes_atomically(Path(directory, MARKER_FILE), MARKER_TEXT.encode())
    for name, table in tables.items():
        content = gzip.compress(table.write_csv().encode(), compresslevel=6, mtime=0)
        _write_bytes_atomically(Path(directory, f"{name}.csv.gz"), content)


def is_synthetic_source(directory: Path | str) -> bool:
    """Return whether `write_synthetic_tables` wrote `directory`."""
    return Path(directory, MARKER_FILE).is_file()


def convert_day_to_date(day: pl.Expr) -> pl.Expr:
    """Convert a day index, of which `DAY_COUNT - 1` is `LAST_DAY`, to a date."""
    return pl.lit(LAST_DAY) + pl.duration(days=day - (DAY_COUNT - 1))


def sample_listing_attributes(listing_count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Sample the listings' latent attributes, as in `DemoCity.listing_attributes`."""
    host_indices = (listing_count * 0.6 * rng.random(listing_count) ** 1.5).astype(int)
    host_areas = rng.integers(len(vocabulary.AREAS), size=listing_count)[host_indices]
    random_areas = rng.integers(len(vocabulary.AREAS), size=listing_count)
    area_indices = np.where(rng.random(listing_count) < 0.7, host_areas, random_areas)
    # About 40% are open from day 0, and a few open too late to have a review.
    opening_days = (rng.uniform(-0.7, 1.08, listing_count) * DAY_COUNT).clip(0, DAY_COUNT)
    opening_days[0] = 0
    price_level_count = len(vocabulary.PRICE_LEVELS)
    return pl.DataFrame(
        {
            "listing_id": FIRST_LISTING_ID + np.arange(listing_count),
            "host_id": FIRST_HOST_ID + host_indices,
            "area": [vocabulary.AREAS[index].name for index in area_indices],
            "theme": rng.choice(list(vocabulary.THEMES), listing_count).tolist(),
            "price_level": rng.choice(price_level_count, listing_count, p=(0.35, 0.4, 0.25)),
            "quality": rng.beta(6, 1.5, listing_count),
            "opening_day": opening_days.astype(int),
        }
    )


def sample_listing_rows(attributes: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Sample a row of the listings file for each row of `attributes`."""
    return pl.DataFrame([_sample_listing_row(row, rng) for row in attributes.iter_rows(named=True)])


def sample_visits(guest_count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Sample about two distinct pairs of `guest_index` and `day` for each guest."""
    guest_indices = np.repeat(np.arange(guest_count), rng.geometric(0.45, guest_count))
    days = _sample_days(len(guest_indices), rng)
    visits = pl.DataFrame({"guest_index": guest_indices, "day": days})
    return visits.unique().sort("guest_index", "day")


def sample_listing_choices(
    attributes: pl.DataFrame, intents: pl.DataFrame, rng: np.random.Generator
) -> np.ndarray:
    """Sample a listing index for each intent, from a softmax by the Gumbel-max trick.

    An intent is a row with the columns of `PREFERENCE_WEIGHTS` and a `day`. Only listings that
    are open on that day are chosen.
    """
    logits = QUALITY_WEIGHT * attributes["quality"].to_numpy()
    logits = logits + rng.gumbel(size=(len(intents), len(attributes)))
    for name, weight in PREFERENCE_WEIGHTS.items():
        codes = pl.concat([intents[name], attributes[name]]).rank("dense").to_numpy()
        intent_codes, listing_codes = np.split(codes, [len(intents)])
        logits += weight * (intent_codes[:, None] == listing_codes)
    logits[intents["day"].to_numpy()[:, None] < attributes["opening_day"].to_numpy()] = -np.inf
    return logits.argmax(axis=1)


def sample_comment(language: str, quality: float, rng: np.random.Generator) -> str | None:
    """Sample a review of a listing of this `quality`. A few are missing or cancellation notices."""
    draw = rng.random()
    if draw < 0.005:
        return vocabulary.CANCELLATION_NOTICE
    if draw < 0.02:
        return None
    negative, neutral, positive = vocabulary.REVIEW_PHRASES[language]
    satisfaction = quality + rng.normal(0, 0.15)
    if satisfaction > 0.6:
        openings, endings = positive
    elif satisfaction > 0.45:
        openings, endings = neutral
    else:
        openings, endings = negative
    return f"{_sample_phrase(openings, rng)} {_sample_phrase(endings, rng)}"


def _sample_listing_row(attributes: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    area = next(area for area in vocabulary.AREAS if area.name == attributes["area"])
    theme = vocabulary.THEMES[attributes["theme"]]
    median_price, price_sentence = vocabulary.PRICE_LEVELS[attributes["price_level"]]
    property_type = _sample_phrase(theme.property_types, rng)
    highlight = _sample_phrase(theme.highlights, rng)
    introduction = theme.descriptions[rng.choice(3, p=(0.44, 0.44, 0.12))]
    beds = theme.min_beds + int(rng.integers(2))
    is_room = attributes["price_level"] == 0 and theme.min_beds < 4 and rng.random() < 0.6
    description = (
        f"{introduction}<br />This {property_type} in {area.name} has {highlight}. {price_sentence}"
    )
    possible_amenities = (*vocabulary.COMMON_AMENITIES, *theme.amenities)
    amenities = [name for name in possible_amenities if rng.random() < 0.8]
    return {
        "id": attributes["listing_id"],
        "listing_url": f"https://example.org/rooms/{attributes['listing_id']}",
        "last_scraped": LAST_DAY,
        "name": f"{_sample_phrase(theme.adjectives, rng)} {property_type} with {highlight}",
        "description": description if rng.random() < 0.97 else None,
        "neighborhood_overview": area.overview if rng.random() < 0.7 else None,
        "host_id": attributes["host_id"],
        "host_name": "Demo Host",
        "neighbourhood_cleansed": area.name,
        "latitude": _sample_coordinate(CENTRE_LATITUDE, area.north_km, KM_PER_DEGREE_NORTH, rng),
        "longitude": _sample_coordinate(CENTRE_LONGITUDE, area.east_km, KM_PER_DEGREE_EAST, rng),
        "property_type": f"{'Private room in' if is_room else 'Entire'} {property_type}",
        "room_type": "Private room" if is_room else "Entire home/apt",
        "accommodates": beds + 1,
        "bathrooms_text": "1 shared bath" if is_room else f"{1 + beds // 3 / 2:g} baths",
        "bedrooms": (beds + 1) // 2,
        "beds": beds,
        "amenities": json.dumps(amenities),
        "price": f"${median_price * rng.lognormal(0, 0.15):,.0f}.00",
        "minimum_nights": int(rng.choice((1, 2, 3, 7), p=(0.45, 0.35, 0.15, 0.05))),
        "maximum_nights": int(rng.choice((28, 90, 365))),
        "has_availability": "t" if rng.random() < 0.98 else "f",
        "availability_365": int(rng.integers(30, 366)) if rng.random() < 0.97 else 0,
        "review_scores_rating": round(3 + 2 * attributes["quality"], 2),
    }


def _sample_reviews(
    attributes: pl.DataFrame, preferences: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    listing_count = len(attributes)
    arrays = {column.name: column.to_numpy() for column in attributes}
    listing_logits = QUALITY_WEIGHT * arrays["quality"] + rng.normal(0, 0.4, listing_count)
    languages = list(vocabulary.LANGUAGE_PROBABILITIES)
    language_probabilities = list(vocabulary.LANGUAGE_PROBABILITIES.values())
    rows: list[dict[str, Any]] = []
    for guest in preferences.iter_rows(named=True):
        guest_logits = listing_logits + sum(
            weight * (arrays[name] == guest[name]) for name, weight in PREFERENCE_WEIGHTS.items()
        )
        language = languages[rng.choice(len(languages), p=language_probabilities)]
        is_visited = np.zeros(listing_count, dtype=bool)
        has_visited_host = np.zeros(listing_count, dtype=bool)
        for day in np.unique(_sample_days(rng.geometric(0.5), rng)):
            logits = (
                guest_logits + HOST_LOYALTY_WEIGHT * has_visited_host + REVISIT_WEIGHT * is_visited
            )
            logits[arrays["opening_day"] > day] = -np.inf
            listing_index = np.argmax(logits + rng.gumbel(size=listing_count))
            is_visited[listing_index] = True
            has_visited_host |= arrays["host_id"] == arrays["host_id"][listing_index]
            rows.append(
                {
                    "listing_id": int(arrays["listing_id"][listing_index]),
                    "id": len(rows) + 1,
                    "date": LAST_DAY - timedelta(days=DAY_COUNT - 1 - int(day)),
                    "reviewer_id": guest["guest_id"],
                    "reviewer_name": "Demo Guest",
                    "comments": sample_comment(language, arrays["quality"][listing_index], rng),
                }
            )
    reviews = pl.DataFrame(rows, schema_overrides={"comments": pl.String})
    return reviews.sort("listing_id", "date", "id")


def _sample_days(count: int, rng: np.random.Generator) -> np.ndarray:
    # The exponent makes later days more likely, as in a growing market.
    return (DAY_COUNT * rng.random(count) ** 0.7).astype(int)


def _sample_coordinate(
    centre: float, offset_km: float, km_per_degree: float, rng: np.random.Generator
) -> float:
    return round(centre + rng.normal(offset_km, 0.4) / km_per_degree, 5)


def _sample_phrase(phrases: tuple[str, ...], rng: np.random.Generator) -> str:
    return phrases[rng.integers(len(phrases))]


def _write_bytes_atomically(path: Path, content: bytes) -> None:
    with create_staging_directory(path.parent) as staging_directory:
        staging_path = staging_directory / path.name
        staging_path.write_bytes(content)
        move_atomically(staging_path, path)
