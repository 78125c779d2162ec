"""Split stays into training data and held-out test cases."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import polars as pl

from revue_core.data.columns import (
    CHECK_IN,
    CHECK_OUT,
    DATE,
    GUEST_ID,
    LISTED,
    LISTING_ID,
    PLACEHOLDER,
    STARS,
    UNDATED,
)

# Reviews have no time of day, so the listing id breaks ties within a day.
CHRONOLOGICAL_SORT_KEY = [DATE, LISTING_ID]
GUEST_LISTING_KEY = [GUEST_ID, LISTING_ID]


@dataclass(frozen=True)
class Split:
    """A train/test split. Both frames have the columns of the stays that were split."""

    training: pl.DataFrame
    """The stays that a model may be trained on."""
    trips: pl.DataFrame
    """The test cases, one per guest and sorted by guest id: a held-out stay at a listing that is
    not in the guest's training stays."""
    repeat_guest_count: int
    """The number of guests who returned, but only to listings that they had already stayed at
    or that are not candidates."""
    cutoff: date | None = None
    """The first day that `training` excludes, or None for a leave-last-out split."""
    unsampled_count: int = 0
    """The number of test cases that `sample_test_cases` has dropped."""

    def __repr__(self) -> str:
        return (
            f"Split({len(self.training):,} training stays, {len(self.trips):,} test cases, "
            f"cutoff={self.cutoff})"
        )

    def sample_test_cases(self, max_test_cases: int, seed: int) -> Split:
        """Return a copy with a random subset of its test cases.

        Args:
            max_test_cases: The maximum size of the subset.
            seed: The seed of the random selection.
        """
        indices = np.random.default_rng(seed).permutation(len(self.trips))[:max_test_cases]
        unsampled_count = self.unsampled_count + len(self.trips) - len(indices)
        return replace(self, trips=self.trips[np.sort(indices)], unsampled_count=unsampled_count)

    def filter_to_training_period(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of another table that can be used with `training` without leakage.

        Without a cutoff, a test guest's rows are kept if they precede their last training stay.

        Args:
            rows: A table with `guest_id` and `date`, such as events.
        """
        if rows.is_empty():
            return rows
        if self.cutoff:
            return _select_known_before(rows, self.cutoff)
        guest_id = pl.col(GUEST_ID).cast(pl.String)
        test_guest_stays = select_guest_stays(self.trips, self.training)
        last_stays = test_guest_stays.group_by(guest_id).agg(pl.col(DATE).max())
        end_date = guest_id.replace_strict(last_stays[GUEST_ID], last_stays[DATE], default=date.max)
        return rows.filter(pl.col(DATE) < end_date)


def get_cutoff_date(dates: pl.Series, horizon_days: int, cutoff: date | None = None) -> date:
    """Return `cutoff` if given, and otherwise the first of the last `horizon_days` of `dates`."""
    if cutoff is not None:
        return cutoff
    last_date = dates.max()
    return last_date - timedelta(days=horizon_days - 1) if isinstance(last_date, date) else date.min


def split_at_cutoff(
    stays: pl.DataFrame,
    horizon_days: int,
    cutoff: date | None = None,
    candidate_ids: pl.Series | None = None,
) -> Split:
    """Split by time. A test case is a returning guest's first new listing after the cutoff.

    Args:
        stays: The stays to split.
        horizon_days: The length of the test period.
        cutoff: The first day of the test period. By default, the period ends with the last stay.
        candidate_ids: If given, only a stay at one of these listings can be a test case.
    """
    cutoff = get_cutoff_date(stays[DATE], horizon_days, cutoff)
    days_after_cutoff = (pl.col(DATE) - cutoff).dt.total_days()
    training = _select_known_before(stays, cutoff)
    test_stays = stays.filter(days_after_cutoff.is_between(0, horizon_days, closed="left"))
    test_stays = drop_placeholder_guests(drop_undated_stays(test_stays))
    histories = select_guest_stays(test_stays, training)
    return_stays = select_guest_stays(histories, test_stays)
    test_cases = _select_first_new_listing(return_stays, histories, candidate_ids)
    return Split(training, test_cases, return_stays[GUEST_ID].n_unique() - len(test_cases), cutoff)


def split_leave_last_out(stays: pl.DataFrame, candidate_ids: pl.Series | None = None) -> Split:
    """Hold out the last stay of each guest who has two or more.

    Training then includes stays that are later than other guests' held-out ones. A held-out
    repeat stay is neither trained on nor scored, since a visited listing is never recommended.

    Args:
        stays: The stays to split.
        candidate_ids: If given, only a stay at one of these listings can be a test case.
    """
    stays = drop_undated_stays(stays).sort(*CHRONOLOGICAL_SORT_KEY, GUEST_ID)
    is_held_out = pl.col(GUEST_ID).is_last_distinct() & pl.col(GUEST_ID).is_duplicated()
    training = stays.filter(~is_held_out)
    held_out = drop_placeholder_guests(stays.filter(is_held_out))
    histories = select_guest_stays(held_out, training)
    test_cases = _select_first_new_listing(held_out, histories, candidate_ids)
    return Split(training, test_cases, len(held_out) - len(test_cases))


def select_guest_stays(guests: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    """Return, in order, the rows of `stays` whose `guest_id` occurs in `guests`."""
    return stays.filter(pl.col(GUEST_ID).is_in(guests[GUEST_ID].implode()))


def drop_placeholder_guests(stays: pl.DataFrame) -> pl.DataFrame:
    """Drop the stays of ids that many people share, such as "walk-in"."""
    return _drop_flagged_rows(stays, PLACEHOLDER)


def drop_undated_stays(stays: pl.DataFrame) -> pl.DataFrame:
    """Drop the upcoming bookings whose date is imputed. See `columns.UNDATED`."""
    return _drop_flagged_rows(stays, UNDATED)


def select_active_listings(catalogue: pl.DataFrame) -> pl.DataFrame:
    """Return the listings that can be recommended, without those known only from the history."""
    return catalogue.filter(LISTED) if LISTED in catalogue.columns else catalogue


def get_listed_ids(catalogue: pl.DataFrame) -> pl.Series:
    """Return the ids of `select_active_listings`, without copying the other columns."""
    columns = pl.selectors.by_name(LISTING_ID, LISTED, require_all=False)
    return select_active_listings(catalogue.select(columns))[LISTING_ID]


def _drop_flagged_rows(stays: pl.DataFrame, flag_column: str) -> pl.DataFrame:
    if flag_column not in stays.columns:
        return stays
    return stays.filter(pl.col(flag_column).ne_missing(True))


def _select_known_before(rows: pl.DataFrame, as_of_day: date) -> pl.DataFrame:
    """Select the rows dated before `as_of_day`, and mask `stars` for stays not finished by then."""
    rows = rows.filter(pl.col(DATE) < as_of_day)
    end_columns = [name for name in (CHECK_OUT, CHECK_IN) if name in rows.columns]
    if not end_columns or STARS not in rows.columns:
        return rows
    return rows.with_columns(pl.when(pl.coalesce(*end_columns, DATE) < as_of_day).then(STARS))


def _select_first_new_listing(
    held_out: pl.DataFrame, histories: pl.DataFrame, candidate_ids: pl.Series | None
) -> pl.DataFrame:
    if candidate_ids is not None:
        held_out = held_out.filter(pl.col(LISTING_ID).is_in(candidate_ids.implode()))
    new_stays = held_out.join(histories, on=GUEST_LISTING_KEY, how="anti")
    new_stays = new_stays.sort(GUEST_ID, *CHRONOLOGICAL_SORT_KEY)
    return new_stays.filter(pl.col(GUEST_ID).is_first_distinct())
