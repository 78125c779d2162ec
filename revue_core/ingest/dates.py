"""Parse dates in common formats, and raise an error where the field order is ambiguous."""

from datetime import date

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.ingest.values import map_distinct_values

_ZONE_PATTERN = r"(?:Z|UTC|GMT|[A-Z]{1,3}[SD]?T)?\s*(?:[-+]\d\d:\d\d|[+]\d\d(?:\d\d)?)?"
_TIME_PATTERN = r"(?:T|,?\s+(?:at\s+)?)\d{1,2}:\d\d.*?(\s[12]\d{3})?(?:\s*\(.*\))?$"
_WEEKDAY_PATTERN = (
    r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+|\s*\(\p{L}+\.?\)$"
    r"|^\p{L}+\.?,?\s+(\d+[-/.]\d+[-/.]\d+)$|^(\d+[-/.]\d+[-/.]\d+),?\s+\p{L}+\.?$"
)
# Three numbers whose order has to be inferred, such as 01/02/2023 or 27-12-23.
_NUMERIC_DATE_PATTERN = r"^(?<first>\d{1,2})[-/.] ?(?<second>\d{1,2})[-/.] ?(?<third>\d{4}|\d\d)$"
# Each format is guarded by a pattern, because %Y alone would parse the 27 of 27-12-23 as a year.
_FORMATS_BY_PATTERN = {
    r"^[12]\d{3} \d{1,2} \d{1,2}$": "%Y %m %d",
    r"^[12]\d{7}$": "%Y%m%d",
    r"^\d{1,2} \p{L}+ [12]\d{3}$": "%d %B %Y",
    r"^\d{1,2} \p{L}+ \d\d$": "%d %B %y",
    r"^\p{L}+ \d{1,2} [12]\d{3}$": "%B %d %Y",
}
# Unix seconds have ten digits, or nine from 1989 to 2001.
# Milli-, micro- and nanoseconds add three digits each.
_UNIX_TIME_PATTERN = r"^([12]\d{9}|[6-9]\d{8})(?:\d{3}){0,3}(?:[.,]\d+(?:e0)?)?$"
# A spreadsheet's serial date counts days from the end of 1899.
_SERIAL_DATE_PATTERN = r"^([3-5]\d{4})(?:[.,]\d+(?:e0)?)?$"
_UNIX_EPOCH_SERIAL_DATE = 25569
_SECONDS_PER_DAY = 86_400
# A field with this many distinct values is the day of the month, and not the year.
MIN_DISTINCT_DAYS = 15
FIRST, SECOND, THIRD = pl.col("first"), pl.col("second"), pl.col("third")


class AmbiguousDatesError(SourceError):
    """No value in the file determines which field is the day, the month or the year."""


def parse_dates(
    column: pl.Series, source_label: str, *hint_columns: pl.Series, years_ahead: int = 0
) -> pl.Series:
    """Return the dates in `column`, null where invalid. The time of day and its zone are ignored.

    Args:
        column: The raw values.
        source_label: The source's name in error messages.
        hint_columns: Other date columns of the same file, which may determine the field order.
        years_ahead: The maximum number of years after today, which also constrains the order.

    Raises:
        AmbiguousDatesError: If the field order cannot be inferred.
    """
    if not column.count():
        return column.cast(pl.Date)
    distinct_values = column.drop_nulls().unique()
    date_texts = strip_time_and_weekday(distinct_values)
    fields = _extract_numeric_fields(date_texts)
    without_ordinals = date_texts.str.replace(r"(\d)(?:st|nd|rd|th)\b", "$1")
    date_strings = without_ordinals.str.replace_all(r"[-/.,\s]+", " ")
    if fields["first"].count():
        all_values = pl.concat([distinct_values, *(hint.unique() for hint in hint_columns)])
        evidence = _extract_numeric_fields(strip_time_and_weekday(all_values).unique()).drop_nulls()
        order = _infer_field_order(fields, evidence, source_label, column.name, years_ahead)
        date_strings = fields.select(_format_year_first(*order)).to_series().fill_null(date_strings)

    unix_seconds = date_texts.str.extract(_UNIX_TIME_PATTERN).cast(pl.Int64, strict=False)
    serial_dates = date_texts.str.extract(_SERIAL_DATE_PATTERN).cast(pl.Int64, strict=False)
    epoch_days = pl.coalesce(
        unix_seconds // _SECONDS_PER_DAY, serial_dates - _UNIX_EPOCH_SERIAL_DATE
    )
    dates_by_format = (
        pl.when(date_strings.str.contains(pattern)).then(
            date_strings.str.to_date(date_format, strict=False)
        )
        for pattern, date_format in _FORMATS_BY_PATTERN.items()
    )
    parsed_dates = pl.select(pl.coalesce(*dates_by_format, epoch_days.cast(pl.Date))).to_series()
    return map_distinct_values(column, distinct_values, parsed_dates)


def strip_time_and_weekday(column: pl.Series) -> pl.Series:
    """Remove the weekday, time and time zone from each value of `column`."""
    text = column.str.normalize("NFKC").str.strip_chars().str.replace(_TIME_PATTERN, "$1")
    return text.str.replace(rf"(\d)\s*{_ZONE_PATTERN}$", "$1").str.replace(_WEEKDAY_PATTERN, "$1$2")


def _extract_numeric_fields(date_texts: pl.Series) -> pl.DataFrame:
    fields = date_texts.str.extract_groups(_NUMERIC_DATE_PATTERN).struct.unnest()
    return fields.cast(pl.Int32, strict=False)


def _format_year_first(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    century = pl.when(year >= 100).then(0).when(year >= 70).then(1900).otherwise(2000)
    return pl.format("{} {} {}", year + century, month, day)


def _infer_field_order(
    fields: pl.DataFrame,
    evidence: pl.DataFrame,
    source_label: str,
    column_name: str,
    years_ahead: int,
) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Return expressions for the year, month and day in `fields`, inferred from `evidence`."""

    def create_error(ambiguity: str, is_ambiguous: pl.Expr, cause: str) -> AmbiguousDatesError:
        example = "/".join(f"{field:02}" for field in fields.filter(is_ambiguous).sort("*").row(0))
        return AmbiguousDatesError(
            f"{source_label}: cannot distinguish {ambiguity} in a {column_name} such as {example}, "
            f"because {cause}. Write the dates as YYYY-MM-DD."
        )

    is_year_first = _is_year_first(evidence, years_ahead)
    if is_year_first:
        return FIRST, SECOND, THIRD
    if is_year_first is None and len(fields.filter(FIRST != THIRD)):
        raise create_error(
            "year from day, or day from month,", FIRST != THIRD, "no row determines it"
        )
    has_day_first = len(evidence.filter(FIRST.is_between(13, 31), SECOND.is_between(1, 12))) > 0
    has_month_first = len(evidence.filter(SECOND.is_between(13, 31), FIRST.is_between(1, 12))) > 0
    if has_day_first == has_month_first and len(fields.filter(FIRST != SECOND)):
        conflict = "some rows put the day first and some the month"
        cause = conflict if has_day_first else "no row determines it"
        raise create_error("day from month", FIRST != SECOND, cause)
    return (THIRD, SECOND, FIRST) if has_day_first else (THIRD, FIRST, SECOND)


def _is_year_first(evidence: pl.DataFrame, years_ahead: int) -> bool | None:
    """Return whether the year is the first field, or None if both orders are equally valid."""
    if len(evidence.filter(THIRD >= 100)):
        return False
    max_date = pl.lit(date.today()).dt.offset_by(f"{years_ahead}y1d")

    def count_valid_dates(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> int:
        dates = _format_year_first(year, month, day).str.to_date("%Y %m %d", strict=False)
        return evidence.select((dates <= max_date).sum()).item()

    year_first_count = count_valid_dates(FIRST, SECOND, THIRD)
    year_last_count = max(
        count_valid_dates(THIRD, SECOND, FIRST), count_valid_dates(THIRD, FIRST, SECOND)
    )
    first_cardinality = evidence["first"].n_unique()
    third_cardinality = evidence["third"].n_unique()
    if (
        max(first_cardinality, third_cardinality) >= MIN_DISTINCT_DAYS
        and first_cardinality != third_cardinality
        and 2 * year_first_count > len(evidence)
    ):
        return third_cardinality > first_cardinality
    return None if year_first_count == year_last_count else year_first_count > year_last_count
