"""A synthetic rental company's export: listings, bookings, events and a calendar.

Each booking follows an intent: a preferred area, theme and price level. Most intents are
independent of the guest's earlier stays, so they are observable only through the guest's view and
save events in the weeks before the booking.
"""

from pathlib import Path

import numpy as np
import polars as pl

from revue_core.data import demo
from revue_core.data.demo import DAY_COUNT, PREFERENCE_WEIGHTS, convert_day_to_date

NEW_INTENT_PROBABILITY = 0.6
# Intents that have events but no booking yet on the day of the export.
PENDING_INTENTS_PER_GUEST = 0.3
MEAN_EVENTS_PER_INTENT = 8
MEAN_EVENT_LEAD_DAYS = 60
SAVE_PROBABILITY = 0.15
RANDOM_VIEW_PROBABILITY = 0.3
DELISTED_PROBABILITY = 0.05
WALK_IN_PROBABILITY = 0.05
NO_STAY_STATUSES = ("Canceled by guest", "Declined", "Inquiry", "no_show")
NO_STAY_PROBABILITY = 0.08
CALENDAR_NIGHT_COUNT = 180
DAY = pl.col("day")


def write_demo_operator(
    folder: Path | str, *, listings: int = 150, guests: int = 1500, seed: int = 0
) -> None:
    """Write `listings`, `bookings`, `events` and `calendar` files that need no reading settings.

    Args:
        folder: The output directory.
        listings: The number of listings, of which a few appear only in bookings and events.
        guests: The number of guests with bookings.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    attributes = demo.sample_listing_attributes(listings, rng)
    listing_rows = _sample_listings(attributes, rng)
    intents = _sample_intents(attributes, guests, rng)
    visits = intents.filter(DAY < DAY_COUNT)
    visits = visits.with_columns(listing_index=demo.sample_listing_choices(attributes, visits, rng))
    bookings = _sample_bookings(visits, attributes, listing_rows, rng)
    events = _sample_events(intents, visits, attributes, rng)
    listing_rows = listing_rows.filter(rng.random(listings) >= DELISTED_PROBABILITY)
    demo.write_synthetic_tables(
        folder,
        listings=listing_rows,
        bookings=bookings,
        events=events,
        calendar=_sample_calendar(listing_rows, bookings, rng),
    )


def _format_id(prefix: str, column: str, digit_count: int) -> pl.Expr:
    return prefix + pl.col(column).cast(pl.String).str.zfill(digit_count)


PROPERTY_ID = _format_id("PL-", "listing_index", 4)
CUSTOMER_ID = _format_id("C-", "guest_index", 6)


def _sample_listings(attributes: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    rows = demo.sample_listing_rows(attributes, rng)
    return rows.with_row_index("listing_index").select(
        PROPERTY_ID.alias("property_id"),
        "description",
        "property_type",
        "room_type",
        "bedrooms",
        "beds",
        title="name",
        owner_id=_format_id("OWN-", "host_id", 4),
        brand=pl.when(pl.col("host_id") % 2 == 0).then(pl.lit("Coast")).otherwise(pl.lit("Town")),
        district="neighbourhood_cleansed",
        lat="latitude",
        lng="longitude",
        sleeps="accommodates",
        nightly_rate=pl.col("price").str.replace_all("[$,]", "").cast(pl.Float64),
        min_stay="minimum_nights",
        amenities=pl.col("amenities").str.json_decode(pl.List(pl.String)).list.join("|"),
    )


def _sample_intents(
    attributes: pl.DataFrame, guest_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Sample an intent per visit, plus pending intents, a third of them for cold-start users."""
    pending_count = int(PENDING_INTENTS_PER_GUEST * guest_count)
    user_count = guest_count + guest_count // 2
    pending_visits = pl.DataFrame(
        {
            "guest_index": rng.permutation(user_count)[:pending_count],
            "day": DAY_COUNT + rng.integers(30, size=pending_count),
        }
    )
    visits = pl.concat([demo.sample_visits(guest_count, rng), pending_visits])
    visits = visits.sort("guest_index", "day")
    # An intent copies the attributes of one listing: the guest's default one, or a random one.
    default_listing_indices = rng.integers(len(attributes), size=user_count)[visits["guest_index"]]
    is_new_intent = rng.random(len(visits)) < NEW_INTENT_PROBABILITY
    random_listing_indices = rng.integers(len(attributes), size=len(visits))
    listing_indices = np.where(is_new_intent, random_listing_indices, default_listing_indices)
    visits = visits.with_columns(previous_day=DAY.shift().over("guest_index").fill_null(0))
    return visits.hstack(attributes.select(*PREFERENCE_WEIGHTS)[listing_indices])


def _sample_bookings(
    visits: pl.DataFrame, attributes: pl.DataFrame, listings: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    count = len(visits)
    booked_listings = listings[visits["listing_index"]]
    nights = np.maximum(booked_listings["min_stay"].to_numpy(), rng.geometric(0.35, count))
    lead_days = 1 + rng.exponential(40, count).astype(int).clip(max=150)
    arrival_days = visits["day"].to_numpy() + lead_days
    departure_days = arrival_days + nights
    statuses = np.where(departure_days < DAY_COUNT, "Past guest", "Confirmed")
    is_no_stay = rng.random(count) < NO_STAY_PROBABILITY
    statuses = np.where(is_no_stay, rng.choice(NO_STAY_STATUSES, count), statuses)
    qualities = attributes["quality"].to_numpy()[visits["listing_index"]]
    satisfaction = qualities + rng.normal(0.1, 0.15, count)
    is_rated = pl.Series((statuses == "Past guest") & (rng.random(count) < 0.7))
    is_walk_in = pl.Series(rng.random(count) < WALK_IN_PROBABILITY)
    return visits.select(
        customer_id=pl.when(is_walk_in).then(pl.lit("walk-in")).otherwise(CUSTOMER_ID),
        customer_name=pl.lit("Demo Guest"),
        email=_format_id("guest", "guest_index", 1) + "@example.org",
        property_id=PROPERTY_ID,
        status=pl.Series(statuses),
        booking_date=convert_day_to_date(DAY),
        arrival=convert_day_to_date(pl.lit(pl.Series(arrival_days))),
        departure=convert_day_to_date(pl.lit(pl.Series(departure_days))),
        guests=(booked_listings["sleeps"] - rng.integers(2, size=count)).clip(1),
        total=(booked_listings["nightly_rate"] * nights * rng.lognormal(0, 0.1, count)).round(2),
        rating=pl.when(is_rated).then(pl.Series(1 + 4 * satisfaction).round().clip(1, 5)),
    ).sort("booking_date", "property_id", "email")


def _sample_events(
    intents: pl.DataFrame, visits: pl.DataFrame, attributes: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    event_counts = rng.poisson(MEAN_EVENTS_PER_INTENT, len(intents))
    events = intents[np.repeat(np.arange(len(intents)), event_counts)]
    lead_days = pl.Series(1 + rng.exponential(MEAN_EVENT_LEAD_DAYS, len(events)).astype(int))
    events = events.with_columns(DAY - lead_days)
    events = events.filter(pl.col("previous_day") <= DAY, DAY < DAY_COUNT)
    is_save = rng.random(len(events)) < SAVE_PROBABILITY
    is_random_view = ~is_save & (rng.random(len(events)) < RANDOM_VIEW_PROBABILITY)
    random_listing_indices = rng.integers(len(attributes), size=len(events))
    matching_listing_indices = demo.sample_listing_choices(attributes, events, rng)
    events = events.with_columns(
        listing_index=np.where(is_random_view, random_listing_indices, matching_listing_indices),
        event=pl.Series(np.where(is_save, "save", "view")),
    )
    # A guest also views the booked listing, on the day of the booking and on the day before.
    booking_views = [visits.with_columns(DAY - offset, event=pl.lit("view")) for offset in (0, 1)]
    return (
        pl.concat([events, *booking_views])
        .select(
            "event",
            user_id=CUSTOMER_ID,
            property_id=PROPERTY_ID,
            timestamp=convert_day_to_date(DAY),
        )
        .sort("timestamp", "user_id", "property_id", "event")
    )


def _sample_calendar(
    listings: pl.DataFrame, bookings: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """Block booked nights and random weeks. `minimum_nights` is at least 2 on Fridays."""
    days = pl.DataFrame({"day": DAY_COUNT + np.arange(CALENDAR_NIGHT_COUNT)})
    nights = listings.join(days, how="cross", maintain_order="left_right")
    booked_nights = bookings.filter(status="Confirmed").select(
        "property_id", date=pl.date_ranges("arrival", "departure", closed="left"), is_booked=True
    )
    booked_nights = booked_nights.explode("date", empty_as_null=False).unique()
    is_week_open = np.repeat(rng.random(len(nights) // 7 + 1) > 0.2, 7)[: len(nights)]
    weekday_min_nights = pl.when(pl.col("date").dt.weekday() == 5).then(2).otherwise(1)
    return (
        nights.with_columns(date=convert_day_to_date(DAY), is_week_open=is_week_open)
        .join(booked_nights, on=["property_id", "date"], how="left", maintain_order="left")
        .select(
            "property_id",
            "date",
            available=pl.col("is_week_open") & pl.col("is_booked").is_null(),
            minimum_nights=pl.max_horizontal("min_stay", weekday_min_nights),
            maximum_nights=28,
        )
    )
