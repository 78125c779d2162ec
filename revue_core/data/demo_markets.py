"""Synthetic markets that share guests, for cross-market features.

A guest prefers the same theme and price level in every market, and a different area in each.
"""

from pathlib import Path

import numpy as np
import polars as pl

from revue_core.data import demo

# The probability that a visit's market is sampled uniformly, and not the guest's default one.
RANDOM_MARKET_PROBABILITY = 0.5
IDS_PER_MARKET = 10**6


def write_demo_markets(
    folder: Path | str, *, markets: int = 3, listings: int = 100, guests: int = 1000, seed: int = 0
) -> list[Path]:
    """Write a synthetic snapshot for each of several markets.

    Args:
        folder: The output directory, with subdirectories `market-01`, `market-02` and so on.
        markets: The number of markets.
        listings: The number of listings per market.
        guests: The number of guests per market.
        seed: The random seed.

    Returns:
        The directory of each market.
    """
    rng = np.random.default_rng(seed)
    attributes_by_market = [demo.sample_listing_attributes(listings, rng) for _ in range(markets)]
    all_attributes = pl.concat(attributes_by_market)
    preferred_listing_indices = rng.integers(len(all_attributes), size=markets * guests)
    preferences = all_attributes.select("theme", "price_level")[preferred_listing_indices]
    visits = demo.sample_visits(len(preferences), rng)
    visits = visits.hstack(preferences[visits["guest_index"]])
    is_random_market = rng.random(len(visits)) < RANDOM_MARKET_PROBABILITY
    random_markets = rng.integers(markets, size=len(visits))
    visit_markets = np.where(is_random_market, random_markets, visits["guest_index"] % markets)

    directories = [Path(folder, f"market-{index + 1:02}") for index in range(markets)]
    for market_index, directory in enumerate(directories):
        attributes = attributes_by_market[market_index].with_columns(
            pl.col("listing_id", "host_id") + market_index * IDS_PER_MARKET
        )
        demo.write_synthetic_tables(
            directory,
            listings=_sample_listings(attributes, market_index, rng),
            reviews=_sample_reviews(attributes, visits.filter(visit_markets == market_index), rng),
        )
    return directories


def _sample_listings(
    attributes: pl.DataFrame, market_index: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Offset each market's coordinates, and scale its prices to simulate different currencies."""
    return demo.sample_listing_rows(attributes, rng).with_columns(
        (pl.col("latitude") - market_index % 10).round(5),
        (pl.col("longitude") - market_index // 10).round(5),
        pl.col("price").str.replace_all("[$,]", "").cast(pl.Float64) * 5 ** (market_index % 4),
    )


def _sample_reviews(
    attributes: pl.DataFrame, visits: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    areas = attributes["area"].gather(rng.integers(len(attributes), size=len(visits)))
    intents = visits.with_columns(areas).with_columns(pl.col("area").first().over("guest_index"))
    chosen_listings = attributes[demo.sample_listing_choices(attributes, intents, rng)]
    comments = [demo.sample_comment("en", quality, rng) for quality in chosen_listings["quality"]]
    return visits.select(
        chosen_listings["listing_id"],
        date=demo.convert_day_to_date(pl.col("day")),
        reviewer_id=demo.FIRST_GUEST_ID + pl.col("guest_index"),
        comments=pl.Series(comments, dtype=pl.String),
    )
