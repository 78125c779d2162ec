"""Parse text columns into numbers, booleans and lists. An invalid value becomes null."""

import json
import re

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.common.logs import log
from revue_core.ingest.contract import get_name_key
from revue_core.ingest.nested import parse_nested

# Null markers that programs write. `Nan` is a name, unlike `nan` and `NaN`.
_NULL = (
    r"[(<\[]?(?:null|undefined|not set)[)>\]]?|[(<\[](?:none|nil|na|blank|empty|unset)[)>\]]"
    r"|(?-i:None|nil|nan|NaN|NAN|NaT)|\\\\?N|#null!|0000-00-00(?:[ T][0:.]+Z?)?"
)
_SPREADSHEET_ERROR = r"#?n/a|#ref!|#value!|#name\?|#div/0!|#num!"
# Sentinel dates that databases put in a non-nullable date column.
_NULL_YEAR = "(?:0000|0001|1753|1899|1900|1969|1970|2999|9999)"
_NULL_DATE = (
    rf"(?:{_NULL_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_NULL_YEAR})(?:[ T].*)?"
    r"|00[-/.]00[-/.]00|0{8}|-?infinity"
)
NULL_TEXT_PATTERN = rf"(?i)^\s*(?:{_NULL})?\s*$"
NULL_LABEL_PATTERN = rf"(?i)^\s*(?:{_NULL}|{_SPREADSHEET_ERROR})?\s*$"
NULL_ID_PATTERN = rf"(?i)^\s*(?:{_NULL}|{_SPREADSHEET_ERROR}|none|-|(?-i:NA))?\s*$"
NULL_VALUE_PATTERN = rf"{NULL_ID_PATTERN}|^\s*(?:{_NULL_DATE})\s*$"
TRUE_WORDS = "t true y yes 1 on wahr vrai verdadero verdadeiro vero waar ja oui si sí sì sim"
FALSE_WORDS = "f false n no 0 off falsch faux falso onwaar nein non nee não"
BOOLEANS = dict.fromkeys(TRUE_WORDS.split(), True) | dict.fromkeys(FALSE_WORDS.split(), False)
AVAILABLE_WORDS = "active available open free vacant"
UNAVAILABLE_WORDS = "inactive unavailable closed booked blocked reserved occupied"
AVAILABILITY = dict.fromkeys(AVAILABLE_WORDS.split(), True) | dict.fromkeys(
    UNAVAILABLE_WORDS.split(), False
)
# The `get_name_key` of a column in which true means unavailable.
INVERTED_AVAILABILITY_NAME = re.compile(
    r"(is|has)?(not(?!e)\w+|un(available|listed|published|bookable)|inactive|closed|booked|blocked"
    r"|reserved|occupied|taken|busy|soldout|stopsell|deleted|archived|disabled|hidden|delisted"
    r"|paused|suspended|belegt|gebucht|gesperrt|ocupad[oa]|reservad[oa]|bloquead[oa]|occup[ée]"
    r"|occupato|r[ée]serv[ée]|bezet)(flag|at|on)?"
)
# The keys of a list item that is an object: for its name, and for whether it is present.
_ITEM_NAME_KEYS = ("name", "title", "label", "key", "amenity", "amenityname", "code", "id")
_ITEM_FLAG_KEYS = ("available", "isavailable", "ispresent", "enabled", "included", "value")
# A larger scale is inferred if this fraction of ratings exceeds the smaller one. Fewer are typos.
MIN_RATING_SCALE_FRACTION = 0.1

_DIGIT_GROUPING_PATTERN = r"[\s'’]"
_UNIT = r"(?:[A-Z]{0,3}\p{Sc}|[A-Z]{3}|kr\.?|R[ps]\.?|zł|Kč|Ft|[.,]-+|%)?"
_NUMBER_PATTERN = rf"^{_UNIT}([-+]?[0-9.,]+?(?:[eE][-+]?[0-9]+)?){_UNIT}{_UNIT}$"
_DECIMAL_POINT_PATTERN = (
    r"^[-+]?([0-9]*|[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3})(\.[0-9]*)?([eE].*)?$"
)
_DECIMAL_COMMA_PATTERN = (
    r"^[-+]?([0-9]*(,[0-9]*)?([eE].*)?|[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?)$"
)
_THREE_DECIMAL_CURRENCY_PATTERN = "BHD|JOD|KWD|LYD|OMR|TND"
_LIST_ITEM_PATTERN = r""""(?:[^"\\]|\\.)*"|'[^']*'|[^\s,;|{}\[\]"][^\n,;|{}\[\]"]*"""


def match_missing(column: pl.Series, pattern: str) -> pl.Series:
    """Return whether each value is null or matches `pattern`, which is compiled only if needed."""
    return column.str.contains(pattern).fill_null(True) if column.count() else column.is_null()


def parse_texts(column: pl.Series) -> pl.Series:
    """Replace each blank or null marker such as `NULL` with null."""
    return column.set(match_missing(column, NULL_TEXT_PATTERN), None)


def parse_labels(column: pl.Series) -> pl.Series:
    """Strip whitespace, and replace each blank, `NULL` or `N/A` with null."""
    return column.set(match_missing(column, NULL_LABEL_PATTERN), None).str.strip_chars()


def map_distinct_values(column: pl.Series, distinct: pl.Series, parsed: pl.Series) -> pl.Series:
    """Replace `distinct[i]` in `column` by `parsed[i]`, so that each value is parsed only once."""
    mapped_values = column.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype)
    return mapped_values.cast(parsed.dtype)


def is_blank(column: pl.Series) -> pl.Series:
    """Return whether each value is empty, or a null marker such as `NULL`."""
    return match_missing(column, NULL_VALUE_PATTERN)


def get_unparsed_values(raw: pl.Series, parsed: pl.Series) -> pl.Series:
    """Return the values of `raw` that are not blank, but are null in `parsed`."""
    unparsed = raw.filter(parsed.is_null())
    return unparsed.filter(~is_blank(unparsed))


def warn_of_unparsed_values(raw: pl.Series, parsed: pl.Series, source_label: str) -> pl.Series:
    """Log how many values failed to parse, and return `parsed`. Zero is a null marker."""
    if raw.count() == parsed.count():
        return parsed
    is_zero = get_unparsed_values(raw, parsed).str.contains(r"^\W*0[\W0]*$")
    if count := (~is_zero).sum():
        log.warning(
            "%s: %d unreadable values of %s are set to null.", source_label, count, raw.name
        )
    return parsed


def parse_booleans(column: pl.Series) -> pl.Series:
    """Parse the words in `BOOLEANS`. Any other value becomes null."""
    distinct = column.drop_nulls().unique()
    return map_distinct_values(column, distinct, _look_up_words(distinct, BOOLEANS))


def _look_up_words(column: pl.Series, flags_by_word: dict[str, bool]) -> pl.Series:
    words = column.str.strip_chars().str.to_lowercase().str.replace(r"\.0+$", "")
    flags = words.replace_strict(flags_by_word, default=None, return_dtype=pl.Boolean)
    return flags.cast(pl.Boolean)


def parse_availability(
    column: pl.Series, source_label: str, *, has_counts: bool = False
) -> pl.Series:
    """Return whether each row is available: null for a blank, and false for an unknown word.

    A column with a name such as `is_booked` is inverted. With `has_counts`, a number is the count
    of available units.
    """
    distinct = column.drop_nulls().unique()
    flags = _look_up_words(distinct, BOOLEANS)
    if has_counts:
        flags = flags.fill_null(distinct.str.strip_chars().cast(pl.Float64, strict=False) > 0)
    flags = flags.set(is_blank(distinct), None)
    is_inverted = bool(INVERTED_AVAILABILITY_NAME.fullmatch(get_name_key(column.name)))
    if is_inverted:
        flags = ~flags.set(is_date_like(distinct), True)
    flags = flags.fill_null(_look_up_words(distinct, AVAILABILITY))
    parsed = map_distinct_values(column, distinct, flags)
    if is_inverted:
        parsed = parsed.set(is_blank(column), True)

    unparsed = get_unparsed_values(column, parsed)
    if unparsed.is_empty():
        return parsed
    message = f"{source_label}: {column.name} should be yes or no, and has {unparsed[0][:20]!r}"
    if len(unparsed) > parsed.count():
        raise SourceError(f"{message}. Write t or f.")
    log.warning("%s. %d such values are treated as unavailable.", message, len(unparsed))
    return parsed.set(column.is_in(unparsed.implode()).fill_null(False), False)


def is_date_like(column: pl.Series) -> pl.Series:
    """Return whether each value matches a date pattern and is not a null date."""
    has_date = column.str.contains(r"\d{4}|\d[-/.]\w+[-/.]\d|\d \p{L}+\.? \d").fill_null(False)
    return has_date & ~is_blank(column)


def parse_coordinates(column: pl.Series) -> pl.Series:
    """Parse degrees. They are below 1000, so a comma is always a decimal comma."""
    return parse_numbers(column.str.replace(",", ".", literal=True), decimal_comma=False)


def parse_numbers(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Parse finite numbers, with an optional currency, digit grouping or decimal comma.

    An ambiguous `1,234` is resolved from the column's other values, or else by `decimal_comma`.
    """
    with_point, with_comma = _parse_both_notations(column)
    if with_point.count() != with_comma.count():
        decimal_comma = with_comma.count() > with_point.count()
    return with_comma.fill_null(with_point) if decimal_comma else with_point.fill_null(with_comma)


def parse_counts(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Parse non-negative numbers."""
    parsed = parse_numbers(column, decimal_comma)
    return parsed.set((parsed < 0).fill_null(False), None)


def parse_prices(column: pl.Series, decimal_comma: bool, source_label: str) -> pl.Series:
    """Parse positive amounts. Most currencies have no third decimal, so `1.200 €` is 1200."""
    with_point, with_comma = _parse_both_notations(column)
    parsed = parse_numbers(column, decimal_comma)
    is_ambiguous = (with_point != with_comma).fill_null(False)
    if with_point.count() == with_comma.count() and is_ambiguous.any():
        candidates = pl.DataFrame([with_point.alias("point"), with_comma.alias("comma")])
        as_thousands = candidates.max_horizontal()
        ambiguous_values = column.filter(is_ambiguous)
        has_currency = ambiguous_values.str.contains(r"[\p{L}\p{Sc}]").any()
        is_all_ambiguous = is_ambiguous.sum() == parsed.count()
        if not has_currency and is_all_ambiguous and not as_thousands.equals(parsed):
            raise SourceError(
                f"{source_label}: cannot infer whether a {column.name} such as "
                f"{ambiguous_values[0]} has a decimal or a thousands separator. "
                "Write it with its currency, or with two decimals."
            )
        has_three_decimals = column.str.contains(_THREE_DECIMAL_CURRENCY_PATTERN).any()
        parsed = candidates.min_horizontal() if has_three_decimals else as_thousands
    return parsed.set((parsed <= 0).fill_null(False), None)


def parse_ratings(column: pl.Series) -> pl.Series:
    """Parse ratings on a scale of 5, 10 or 100, and rescale to [1, 5]. Zero becomes null."""
    numbers = parse_numbers(column.str.replace(r"(?i)\s*(/\s*(5|100?)|stars?|★)\s*$", ""))
    rating = pl.when(pl.first().is_between(0, 100, closed="right")).then(pl.first())
    fraction_above_10 = (rating > 10).mean()
    is_scale_10 = (rating.filter(rating <= 10) > 5).mean() >= MIN_RATING_SCALE_FRACTION
    # Snapshots that were concatenated across a change of scale hold both 90 and 4.5.
    has_mixed_scales = fraction_above_10 >= MIN_RATING_SCALE_FRACTION
    is_scale_100 = (fraction_above_10 > 0.5) | (has_mixed_scales & (rating > 10))
    small_scale_divisor = pl.when(is_scale_10).then(2).otherwise(1)
    stars = rating / pl.when(is_scale_100).then(20).otherwise(small_scale_divisor)
    return numbers.to_frame().select(pl.when(stars <= 5).then(stars.clip(1))).to_series()


def parse_lists(column: pl.Series) -> pl.Series:
    """Parse the distinct items of `["a", "b"]`, `{a,"b"}`, `a, b` or `a|b`. A blank is `[]`."""
    column = parse_labels(column).fill_null("")
    objects = column.filter(column.str.contains(r"""^(\[\s*)?\{\s*["'][^"']*["']\s*:""")).unique()
    if len(objects):
        arrays = [json.dumps(_extract_item_names(parse_nested(text))) for text in objects]
        column = column.replace(objects, arrays)
    raw_lists = column.str.extract_all(_LIST_ITEM_PATTERN)
    # Where `|` separates the items, a comma belongs to an item.
    if column.str.contains(r'^[^\[{"]*\|').any():
        raw_lists = column.str.split("|")
    raw_items = raw_lists.explode(empty_as_null=False).unique()
    items = pl.Series([_unquote_item(raw_item) for raw_item in raw_items], dtype=pl.String)
    item = pl.element().replace_strict(raw_items, items, return_dtype=pl.String)
    return raw_lists.list.eval(item.drop_nulls()).list.unique(maintain_order=True)


def _extract_item_names(value: object) -> list[str]:
    """Extract names from `{"wifi": true, "pool": false}` or `[{"name": "Wifi"}]`, recursively."""
    if isinstance(value, list):
        return [name for item in value for name in _extract_item_names(item)]
    if not isinstance(value, dict):
        return [] if value is None else [str(value)]
    fields = {get_name_key(str(key)): item for key, item in value.items()}
    if names := [fields[key] for key in _ITEM_NAME_KEYS if isinstance(fields.get(key), str)]:
        is_present = all(_is_truthy(fields[key]) for key in _ITEM_FLAG_KEYS if key in fields)
        return names[:1] if is_present else []
    items = []
    for key, item in value.items():
        if isinstance(item, dict | list):
            items += _extract_item_names(item)
        elif _is_truthy(item):
            items.append(str(key))
    return items


def _is_truthy(value: object) -> bool:
    word = str(value).strip().lower().removesuffix(".0")
    return BOOLEANS.get(word, word not in ("", "none", "null", "n/a"))


def _parse_both_notations(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return `column` parsed with a decimal point, and parsed with a decimal comma."""
    integers = column.cast(pl.Int64, strict=False)
    if integers.count() == column.count():
        return integers.cast(pl.Float64), integers.cast(pl.Float64)
    distinct = column.drop_nulls().unique()
    ungrouped_texts = distinct.str.normalize("NFKC").str.replace_all(_DIGIT_GROUPING_PATTERN, "")
    numerals = ungrouped_texts.str.replace("−", "-").str.extract(_NUMBER_PATTERN)
    point_texts = numerals.str.replace_all(",", "", literal=True)
    comma_texts = numerals.str.replace_all(".", "", literal=True).str.replace(",", ".")
    with_point = _parse_floats(point_texts, numerals.str.contains(_DECIMAL_POINT_PATTERN))
    with_comma = _parse_floats(comma_texts, numerals.str.contains(_DECIMAL_COMMA_PATTERN))
    return (
        map_distinct_values(column, distinct, with_point),
        map_distinct_values(column, distinct, with_comma),
    )


def _parse_floats(texts: pl.Series, is_valid: pl.Series) -> pl.Series:
    floats = texts.cast(pl.Float64, strict=False)
    return floats.set(~(is_valid & floats.is_finite()).fill_null(False), None)


def _unquote_item(raw_item: str) -> str | None:
    if raw_item in ("null", "NULL"):
        return None
    try:
        item = json.loads(raw_item) if raw_item.startswith('"') else raw_item.strip("'")
    except ValueError:
        item = raw_item.strip('"')
    # A JSON escape can encode a lone surrogate, which is not valid in UTF-8.
    return item.encode(errors="ignore").decode().strip() or None
