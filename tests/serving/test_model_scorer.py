"""Scores of repeat stays, and return probabilities."""

import polars as pl

from revue_core import Filter

PAIR_COLUMNS = ["guest_id", "listing_id"]


def test_include_stayed_interleaves_repeat_listings_without_reordering_the_others(agency):
    guest_ids = agency.guests(min_stays=2)
    results = agency.recommend(guest_ids, 10, Filter(include_stayed=True, variety=False))
    repeats = results.join(agency.model.stays, PAIR_COLUMNS, "semi", maintain_order="left")
    non_repeats = results.join(agency.model.stays, PAIR_COLUMNS, "anti", maintain_order="left")
    assert repeats["rank"].min() == 1 < repeats["rank"].max()
    assert non_repeats["rank"].min() == 1
    non_repeats = non_repeats.with_columns(rank=pl.int_range(1, pl.len() + 1).over("guest_id"))
    expected = agency.recommend(guest_ids, 10, Filter(variety=False))
    assert non_repeats.join(expected, [*PAIR_COLUMNS, "rank"], "anti").is_empty()


def test_return_probability_increases_with_horizon(agency):
    # The longest horizon exceeds the time span of the data.
    within_month, within_year, within_decade = (
        agency.return_chances(None, horizon_days)["return_chance"].mean()
        for horizon_days in (30, 365, 3650)
    )
    assert 0 < 3 * within_month < within_year < within_decade < 1
