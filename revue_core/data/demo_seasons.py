"""A synthetic company with two seasons: beach villas for the summer, ski chalets for the winter.

A guest travels in the summer, in the winter or in both, and has a preferred price level, a
preferred resort of each kind and a usual party size.
"""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from revue_core.data import demo

VILLA = "Villa"
CHALET = "Chalet"
# The relative number of check-ins per month, from January.
MONTH_WEIGHTS = {
    VILLA: (0, 0, 0, 0, 2, 4, 6, 6, 3, 1, 0, 0),
    CHALET: (5, 6, 4, 1, 0, 0, 0, 0, 0, 0, 1, 4),
}
# Each kind's resorts, with their latitude and longitude.
RESORTS = {
    VILLA: {"Coral Cove": (36.0, -20.0), "Long Sands": (36.2, -20.3), "Gull Bay": (35.8, -20.4)},
    CHALET: {"High Pines": (38.5, -21.0), "Frost Peak": (38.7, -21.2), "Elk Pass": (38.4, -21.4)},
}
NAMES = {VILLA: "Beach villa with a pool", CHALET: "Ski chalet with a sauna"}
AMENITIES = {VILLA: "Wifi|Pool|Air conditioning", CHALET: "Wifi|Sauna|Fireplace"}
CAPACITIES = (2, 4, 6, 8, 10)
NIGHTLY_RATES_PER_PERSON = (25, 45, 80)
YEAR_COUNT = 3
# The probability that a guest books in a given one of their seasons.
TRIP_PROBABILITY = 0.55
USUAL_PARTY_PROBABILITY = 0.7
MEAN_LEAD_DAYS = 60
NIGHT_COUNT = 7
CALENDAR_NIGHT_COUNT = 400
# Terms of the logit with which a guest chooses a listing of the right kind and size.
RESORT_WEIGHT = 2.5
PRICE_LEVEL_WEIGHT = 1.5
SPARE_BED_WEIGHT = -0.6


def write_demo_seasons(
    output_directory: Path | str,
    *,
    listings: int = 300,
    guests: int = 3000,
    seed: int = 0,
    last_day: date = date(2025, 2, 15),
    off_season_fraction: float = 0.05,
) -> None:
    """Write `listings`, `bookings` and `calendar` files that need no reading settings.

    Args:
        output_directory: The directory of the files.
        listings: The number of listings, of which half are villas.
        guests: The number of guests. A third each travels in summer, in winter, and in both.
        seed: The random seed.
        last_day: The day of the export, and of the newest booking.
        off_season_fraction: The fraction of trips whose month is drawn from the whole year.
    """
    rng = np.random.default_rng(seed)
    homes = _sample_homes(listings, rng)
    trips = _sample_trips(guests, last_day, off_season_fraction, rng)
    booked_homes = homes[_choose_homes(homes, trips, rng)]
    bookings = trips.select(
        booked_homes["property_id"],
        "booking_date",
        "arrival",
        customer_id=pl.format("G-{}", "guest_index"),
        departure=pl.col("arrival") + timedelta(NIGHT_COUNT),
        guests="party_size",
        total=booked_homes["nightly_rate"] * NIGHT_COUNT,
    )
    nights = pl.date_range(last_day, last_day + timedelta(CALENDAR_NIGHT_COUNT - 1), eager=True)
    booked_nights = bookings.select(
        "property_id", date=pl.date_ranges("arrival", "departure", closed="left"), available=False
    )
    booked_nights = booked_nights.explode("date", empty_as_null=False).unique()
    calendar = (
        homes.select("property_id")
        .join(nights.to_frame("date"), how="cross", maintain_order="left_right")
        .join(booked_nights, on=["property_id", "date"], how="left", maintain_order="left")
        .with_columns(pl.col("available").fill_null(True))
    )
    demo.write_synthetic_tables(
        output_directory,
        listings=homes.drop("resort_index", "price_level", "appeal"),
        bookings=bookings.sort("booking_date", "customer_id"),
        calendar=calendar,
    )


def _sample_homes(count: int, rng: np.random.Generator) -> pl.DataFrame:
    rows = []
    for index in range(count):
        kind = (VILLA, CHALET)[index % 2]
        resort_index = int(rng.integers(len(RESORTS[kind])))
        resort, (latitude, longitude) = list(RESORTS[kind].items())[resort_index]
        capacity = CAPACITIES[index // 2 % len(CAPACITIES)]
        price_level = int(rng.integers(len(NIGHTLY_RATES_PER_PERSON)))
        rate = NIGHTLY_RATES_PER_PERSON[price_level] * capacity * rng.lognormal(0, 0.1)
        rows.append(
            {
                "property_id": f"{kind[0]}-{index:04}",
                "title": f"{NAMES[kind]} in {resort}",
                "description": f"A comfortable holiday home for {capacity} people.",
                "property_type": kind,
                "district": resort,
                "lat": round(latitude + rng.normal(0, 0.01), 5),
                "lng": round(longitude + rng.normal(0, 0.01), 5),
                "sleeps": capacity,
                "bedrooms": capacity // 2,
                "nightly_rate": round(rate),
                "amenities": AMENITIES[kind],
                "resort_index": resort_index,
                "price_level": price_level,
                "appeal": rng.normal(0, 0.6),
            }
        )
    return pl.DataFrame(rows)


def _sample_trips(
    guest_count: int, last_day: date, off_season_fraction: float, rng: np.random.Generator
) -> pl.DataFrame:
    """Sample the trips that were booked in the `YEAR_COUNT` years up to `last_day`."""
    usual_party_sizes = rng.integers(1, max(CAPACITIES) + 1, guest_count)
    price_levels = rng.integers(len(NIGHTLY_RATES_PER_PERSON), size=guest_count)
    frames = []
    for kind_index, (kind, month_weights) in enumerate(MONTH_WEIGHTS.items()):
        resort_indices = rng.integers(len(RESORTS[kind]), size=guest_count)
        probabilities = np.array(month_weights) / sum(month_weights)
        probabilities = (1 - off_season_fraction) * probabilities + off_season_fraction / 12
        # A guest whose index is 2 modulo 3 books both kinds.
        kind_guests = np.flatnonzero(np.isin(np.arange(guest_count) % 3, (kind_index, 2)))
        for year in range(last_day.year - YEAR_COUNT, last_day.year + 2):
            guests = kind_guests[rng.random(len(kind_guests)) < TRIP_PROBABILITY]
            count = len(guests)
            months = np.datetime64(f"{year}-01") + rng.choice(12, count, p=probabilities)
            arrivals = months.astype("datetime64[D]") + rng.integers(28, size=count)
            lead_days = rng.gamma(2, MEAN_LEAD_DAYS / 2, count).astype(np.int64)
            is_usual_party = rng.random(count) < USUAL_PARTY_PROBABILITY
            other_party_sizes = rng.permutation(usual_party_sizes[guests])
            columns = {
                "guest_index": guests,
                "property_type": np.full(count, kind),
                "resort_index": resort_indices[guests],
                "price_level": price_levels[guests],
                "party_size": np.where(
                    is_usual_party, usual_party_sizes[guests], other_party_sizes
                ),
                "arrival": arrivals,
                "booking_date": arrivals - lead_days,
            }
            frames.append(pl.DataFrame(columns))
    first_day = last_day - timedelta(365 * YEAR_COUNT)
    return pl.concat(frames).filter(pl.col("booking_date").is_between(first_day, last_day))


def _choose_homes(homes: pl.DataFrame, trips: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Sample a home index per trip, from a softmax by the Gumbel-max trick."""

    def match_column(name: str) -> np.ndarray:
        return trips[name].to_numpy()[:, None] == homes[name].to_numpy()

    spare_beds = homes["sleeps"].to_numpy() - trips["party_size"].to_numpy()[:, None]
    logits = (
        homes["appeal"].to_numpy()
        + RESORT_WEIGHT * match_column("resort_index")
        + PRICE_LEVEL_WEIGHT * match_column("price_level")
        + SPARE_BED_WEIGHT * spare_beds
        + rng.gumbel(size=spare_beds.shape)
    )
    return np.where(match_column("property_type") & (spare_beds >= 0), logits, -np.inf).argmax(
        axis=1
    )
