"""The versions of a source's four tables, from one increment or accumulated from many."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property

import polars as pl

from revue_core.data import columns as c
from revue_core.data.bookings import concat_bookings, create_empty_non_stays
from revue_core.data.calendar import Calendar
from revue_core.data.events import create_empty_events, sort_events
from revue_core.data.history import History
from revue_core.data.merging import calendar_versions, row_versions
from revue_core.data.readers.date_bounds import find_last_plausible_date
from revue_core.data.readers.rejection import ParsedTable
from revue_core.data.schema import LISTING_COLUMNS, TABLE_SCHEMAS
from revue_core.data.splits import select_active_listings
from revue_core.ingest.contract import LINE, REASON

TABLE = "table"


def _create_empty_left_out() -> pl.DataFrame:
    text_columns = dict.fromkeys((TABLE, REASON, c.LISTING_ID, c.GUEST_ID, c.DATE), pl.String)
    return pl.DataFrame(schema={LINE: pl.Int64} | text_columns)


@dataclass(frozen=True)
class TableVersions:
    """The rows that later increments may replace. A table that was never given has no rows."""

    listings: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)
    reviews: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)
    events: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)
    calendar: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)
    left_out: pl.DataFrame = field(default_factory=_create_empty_left_out, repr=False)
    """The rejected rows of the last increment of each `table`."""

    @classmethod
    def from_snapshot(
        cls, history: History, events: pl.DataFrame, calendar: Calendar, sequence: int
    ) -> TableVersions:
        """Return the tables that snapshots left, as an increment at `sequence`."""
        sequence_column = pl.lit(sequence, pl.Int64).alias(c.SEQUENCE)
        listings = select_active_listings(history.listings).drop(c.LISTED, strict=False)
        given_columns = pl.lit(listings.columns).alias(row_versions.GIVEN_COLUMNS)
        return cls(
            listings.with_columns(sequence_column, given_columns),
            concat_bookings(history.reviews, history.non_stays).with_columns(sequence_column),
            events,
            calendar_versions.convert_calendar(calendar, listings[c.LISTING_ID], sequence),
        )

    def merge(self, increment: TableVersions) -> TableVersions:
        """Add `increment`. Neither repeating nor reordering merges changes the resolved tables."""

        def merge_table(name: str, merge_rows: Callable[..., pl.DataFrame]) -> pl.DataFrame:
            stored, incoming = getattr(self, name), getattr(increment, name)
            if stored.is_empty() or incoming.is_empty():
                # An empty table may still show that the source has a `market` column.
                return max(stored, incoming, key=lambda rows: rows.shape)
            return merge_rows(stored, incoming)

        given_tables = [name for name in TABLE_SCHEMAS if len(getattr(increment, name))]
        left_out = self.left_out.filter(~pl.col(TABLE).is_in(given_tables))
        return TableVersions(
            merge_table("listings", row_versions.merge_listings),
            merge_table("reviews", row_versions.merge_bookings),
            merge_table("events", row_versions.merge_events),
            merge_table("calendar", calendar_versions.merge_nights),
            pl.concat([left_out, increment.left_out], how="diagonal_relaxed"),
        )

    def drop_expired_rows(self, keep_events_days: int) -> TableVersions:
        """Drop past nights and old events, counting back from the newest booking or event."""
        dates = [rows[c.DATE] for rows in (self.reviews, self.events) if len(rows)]
        if not dates:
            return self
        newest_date = find_last_plausible_date(pl.concat(dates))
        events, calendar = self.events, self.calendar
        if len(events):
            events = events.filter(pl.col(c.DATE) > newest_date - timedelta(days=keep_events_days))
        if len(calendar):
            # The market's date may be a day behind that of its timestamps.
            calendar = calendar_versions.drop_past_nights(calendar, newest_date - timedelta(days=1))
        return replace(self, events=events, calendar=calendar)

    def drop_guests(self, is_erased: Callable[[pl.Series], pl.Series]) -> TableVersions:
        """Return the versions without the bookings and events of the ids that `is_erased` marks."""
        reviews, events, left_out = (
            rows.filter(~is_erased(rows[c.GUEST_ID])) if len(rows) else rows
            for rows in (self.reviews, self.events, self.left_out)
        )
        return replace(self, reviews=reviews, events=events, left_out=left_out)


@dataclass(frozen=True)
class MergedTables:
    """The tables that one whole export of `versions` would have. Each is resolved on first use."""

    versions: TableVersions
    market: str | None = None

    def merge(self, increment: TableVersions) -> MergedTables:
        return MergedTables(self.versions.merge(increment), self.market)

    def get_table(self, name: str) -> ParsedTable:
        """Return the listings, reviews or events, as reading a whole export does."""
        left_out = self.versions.left_out.filter(pl.col(TABLE) == name).drop(TABLE)
        if name == "reviews":
            return ParsedTable(self.stays, left_out, self.non_stays)
        return ParsedTable(getattr(self, name), left_out)

    @cached_property
    def listings(self) -> pl.DataFrame:
        if not self.versions.listings.width:
            dtypes = dict.fromkeys(LISTING_COLUMNS, pl.Null) | {c.LISTING_ID: pl.Int64}
            return pl.DataFrame(schema=dtypes)
        return row_versions.resolve_listings(self.versions.listings, self.market)

    @property
    def stays(self) -> pl.DataFrame:
        return self._bookings[0]

    @property
    def non_stays(self) -> pl.DataFrame:
        return self._bookings[1]

    @cached_property
    def events(self) -> pl.DataFrame:
        """The events at `listings`. Any other is stored, since its listing may arrive late."""
        if self.versions.events.is_empty():
            return create_empty_events()
        listing_ids = self.listings[c.LISTING_ID]
        events = self.versions.events.cast({c.LISTING_ID: listing_ids.dtype}, strict=False)
        return sort_events(events.filter(pl.col(c.LISTING_ID).is_in(listing_ids.implode())))

    @cached_property
    def calendar(self) -> Calendar:
        if self.versions.calendar.is_empty():
            return Calendar.create_empty()
        return calendar_versions.resolve_calendar(self.versions.calendar, self.listings)

    @cached_property
    def _bookings(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        if self.versions.reviews.is_empty():
            return create_empty_non_stays().rename(
                {c.OUTCOME: c.COMMENTS}
            ), create_empty_non_stays()
        return row_versions.resolve_bookings(self.versions.reviews)
