"""Read activity rows under the column names and in the time formats of an events file."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data import columns as c
from revue_core.data.events import CLOCK_TIME_PATTERN, MESSAGE_TYPE_PATTERN, TIME_OF_DAY_PATTERN
from revue_core.data.schema import EVENTS_SCHEMA
from revue_core.ingest.contract import get_name_key
from revue_core.ingest.dates import AmbiguousDatesError, parse_dates
from revue_core.ingest.timestamps import parse_timestamps

type ColumnMapping = Mapping[str, str | None]
"""The entry of the events table in `reading.columns`."""
type ActivityRow = dict[str, object]

STAY_COLUMNS = (c.STARS, c.PARTY_SIZE, c.PRICE_PAID)
ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
# Seconds, and the further digits of milli-, micro- or nanoseconds.
UNIX_TIME_PATTERN = re.compile(r"^([12]\d{9})((?:\d{3}){0,3})$")
HEADER_CACHE_SIZE = 64


def rename_columns(row: Mapping[str, object], column_mapping: ColumnMapping) -> ActivityRow:
    """Return the values of `row` under ReVue's column names, with None for a blank one."""
    renamed: ActivityRow = {}
    for name, keys in _match_columns(tuple(row), tuple(column_mapping.items())).items():
        values = [row[key] for key in keys if row[key] is not None and row[key] != ""]
        if len(values) > 1 and name == c.DATE:
            values = [_select_time(values)]
        elif len(values) > 1 and name == c.KIND:
            values.sort(key=lambda kind: bool(re.match(MESSAGE_TYPE_PATTERN, str(kind))))
        renamed[name] = values[0] if values else None
    return renamed


def parse_times(rows: Sequence[ActivityRow]) -> None:
    """Replace each row's raw `date` by a date, and add its `timestamp`, as for an events file.

    Raises:
        QueryError: If a value is no date, or only some rows have one.
    """
    raw_values = [row.get(c.DATE) for row in rows]
    if all(value is None for value in raw_values):
        return
    texts = [None if value is None else str(value).strip() for value in raw_values]
    dates, timestamps = _parse_iso_times(texts) or _parse_any_times(texts)
    for index, row in enumerate(rows):
        if dates[index] is None:
            text = texts[index]
            cause = (
                f"{text[:40]!r} is not a date." if text else "give one in every row, or in none."
            )
            raise QueryError(f"Row {index + 1} of the activity, date: {cause}")
        row[c.DATE] = dates[index]
        row[c.TIMESTAMP] = timestamps[index]


@lru_cache(HEADER_CACHE_SIZE)
def _match_columns(
    header: tuple[str, ...], mapped_names: tuple[tuple[str, str | None], ...]
) -> dict[str, list[str]]:
    """Return each column's candidates in `header`, in order of preference."""
    column_mapping = dict(mapped_names)
    names_by_key = {get_name_key(str(name)): name for name in header}
    aliases = {column.name: column.aliases for column in EVENTS_SCHEMA.columns}
    aliases |= dict.fromkeys(STAY_COLUMNS, ())
    # As in the events file, a source column that the mapping names matches nothing else.
    reserved_keys = {get_name_key(source or name) for name, source in mapped_names}
    candidates = {}
    for name, alias_names in aliases.items():
        keys = [key for key in map(get_name_key, alias_names) if key not in reserved_keys]
        keys = [get_name_key(name), *keys]
        mapped_key = get_name_key(column_mapping.get(name) or "")
        if mapped_key and mapped_key in names_by_key:
            keys = [mapped_key]
        if matches := [names_by_key[key] for key in keys if key in names_by_key]:
            candidates[name] = matches
    return candidates


def _select_time(values: list[object]) -> object:
    """Select among one row's candidates for `date`, as `select_event_time` does among columns."""
    texts = list(map(str, values))
    clock_times = [text for text in texts if re.match(CLOCK_TIME_PATTERN, text)]
    dates = [text for text in texts if text not in clock_times] or texts
    timed_dates = [text for text in dates if re.search(TIME_OF_DAY_PATTERN, text)]
    return timed_dates[0] if timed_dates else " ".join([dates[0], *clock_times[:1]])


def _parse_iso_times(
    texts: list[str | None],
) -> tuple[Sequence[date], Sequence[datetime | None]] | None:
    """Parse ISO 8601 or Unix time, or return None. Polars' fixed costs would dominate a query."""
    texts = [UNIX_TIME_PATTERN.sub(_format_unix_time, text) if text else None for text in texts]
    iso_texts = [text for text in texts if text and ISO_DATE_PATTERN.match(text)]
    if len(iso_texts) < len(texts):
        return None
    with suppress(ValueError, OverflowError):
        values = [datetime.fromisoformat(text) for text in iso_texts]
        has_times = any(value.time() != time.min for value in values)
        timestamps = [
            _convert_to_utc(value) if has_times and len(text) > len("YYYY-MM-DD") else None
            for text, value in zip(iso_texts, values, strict=True)
        ]
        return [value.date() for value in values], timestamps
    return None


def _format_unix_time(match: re.Match[str]) -> str:
    return f"{datetime.fromtimestamp(int(match[1]), UTC):%Y-%m-%dT%H:%M:%S}.{match[2]}0"


def _parse_any_times(
    texts: list[str | None],
) -> tuple[Sequence[date | None], Sequence[datetime | None]]:
    column = pl.Series(c.DATE, texts, pl.String)
    try:
        dates = parse_dates(column, "The activity")
    except AmbiguousDatesError as error:
        raise QueryError(str(error)) from None
    return dates.to_list(), parse_timestamps(column, dates).to_list()


def _convert_to_utc(value: datetime) -> datetime:
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
