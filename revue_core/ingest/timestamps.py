"""Parse the time of day that `parse_dates` ignores."""

import polars as pl

TIMESTAMP_DTYPE = pl.Datetime("us")
_CLOCK_PATTERN = (
    r"(?i)(?:^|[\sT])(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?:(?<half>[ap])\.?m\b\.?)?\s*(?:UTC|GMT)?"
    r"(?:(?<sign>[-+])(?<offset_hours>\d\d?):?(?<offset_minutes>\d\d)?\b)?"
)
_UNIX_TIME_PATTERN = (
    r"^(?<seconds>[12]\d{9}|[6-9]\d{8})(?<digits>(?:\d{3}){0,3})(?:[.,](?<decimals>\d+))?"
)
_SERIAL_DATE_FRACTION_PATTERN = r"^[3-5]\d{4}[.,](\d+)(?:e0)?$"
_ISO_FORMAT = "%Y-%m-%d %H:%M:%S%.f"
_SECONDS_PER_DAY = 86_400


def parse_timestamps(column: pl.Series, dates: pl.Series) -> pl.Series:
    """Return each value's instant, or null if it has no time of day.

    A value with an offset is converted to UTC, and any other is kept as written. If every time is
    midnight, the column holds only dates, and the result is all null.

    Args:
        column: The raw values.
        dates: Their dates, from `parse_dates`.
    """
    # Regular expressions with groups take ten times as long as a fixed format.
    iso_values = column.str.replace("T", " ", literal=True).str.strip_suffix("Z")
    iso_timestamps = iso_values.str.to_datetime(_ISO_FORMAT, strict=False, cache=False)
    seconds = iso_timestamps.dt.time().to_physical() / 1e9
    offset_seconds = pl.zeros(len(column), eager=True)
    positions = (seconds.is_null() & column.str.contains(r":|^\s*\d{5}")).arg_true()
    if len(positions):
        other_seconds, other_offsets = _parse_clock_times(column.gather(positions))
        seconds.scatter(positions, other_seconds)
        offset_seconds.scatter(positions, other_offsets)
    if not (seconds > 0).any():
        return pl.repeat(None, len(column), dtype=TIMESTAMP_DTYPE, eager=True)
    microseconds = ((seconds - offset_seconds) * 1e6).round().cast(pl.Int64)
    return dates.cast(TIMESTAMP_DTYPE) + microseconds.cast(pl.Duration("us"))


def _parse_clock_times(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the seconds since midnight as written, and the offset from UTC in seconds."""

    def parse_number(text: pl.Expr) -> pl.Expr:
        return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)

    text = column.str.normalize("NFKC").str.strip_chars()
    fields = pl.DataFrame(
        {
            **text.str.extract_groups(_CLOCK_PATTERN).struct.unnest().to_dict(),
            **text.str.extract_groups(_UNIX_TIME_PATTERN).struct.unnest().to_dict(),
            "day_fraction": "0." + text.str.extract(_SERIAL_DATE_FRACTION_PATTERN),
        }
    )
    hour, minute = parse_number(pl.col("hour")), parse_number(pl.col("minute"))
    is_afternoon = pl.col("half").str.to_lowercase() == "p"
    hour = pl.coalesce(hour % 12 + 12 * is_afternoon, hour)
    clock_seconds = 3600 * hour + 60 * minute + parse_number(pl.col("second")).fill_null(0)
    unix_fraction = pl.concat_str(
        pl.lit("0."), "digits", "decimals", pl.lit("0"), ignore_nulls=True
    )
    seconds = pl.coalesce(
        pl.when(minute < 60, clock_seconds < _SECONDS_PER_DAY).then(clock_seconds),
        parse_number(pl.col("seconds")) % _SECONDS_PER_DAY + parse_number(unix_fraction),
        (parse_number(pl.col("day_fraction")) * _SECONDS_PER_DAY).round(3),
    )
    offset_minutes = parse_number(pl.col("offset_minutes")).fill_null(0)
    offset = 3600 * parse_number(pl.col("offset_hours")) + 60 * offset_minutes
    offset = pl.when(pl.col("sign") == "-").then(-offset).otherwise(offset).fill_null(0)
    result = fields.select(seconds=seconds, offset=offset)
    return result["seconds"], result["offset"]
