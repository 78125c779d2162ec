"""The columns that ReVue reads from each table of a source, and their aliases."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from revue_core.data import columns as c


@dataclass(frozen=True)
class ColumnSpec:
    """A column's canonical name and its aliases in source files."""

    name: str
    aliases: tuple[str, ...] = ()
    required: bool = False


@dataclass(frozen=True)
class TableSchema:
    """The columns of one table of a source."""

    name: str
    columns: tuple[ColumnSpec, ...]

    @property
    def required_columns(self) -> list[str]:
        return [column.name for column in self.columns if column.required]


def _define_required(name: str, aliases: str = "") -> ColumnSpec:
    return ColumnSpec(name, tuple(aliases.split()), required=True)


def _define_optional(name: str, aliases: str = "") -> ColumnSpec:
    return ColumnSpec(name, tuple(aliases.split()))


_LISTING_ID_ALIASES = "property_id home_id unit_id rental_id accommodation_id item_id"
_LISTING_ID = _define_required(c.LISTING_ID, _LISTING_ID_ALIASES)
_GUEST_ID = _define_required(
    c.GUEST_ID, "reviewer_id user_id customer_id client_id traveler_id traveller_id"
)
_MINIMUM_NIGHTS = _define_optional(c.MINIMUM_NIGHTS, "min_nights min_stay minimum_stay")
_MAXIMUM_NIGHTS = _define_optional(c.MAXIMUM_NIGHTS, "max_nights max_stay maximum_stay")
_UPDATED_AT = _define_optional(
    c.UPDATED_AT, "modified_at updated modified last_updated last_modified changed_at"
)

# The columns of the parsed listings. `LISTINGS_SCHEMA` adds columns used only during parsing,
# and the optional `market` and `number_of_reviews`.
_LISTING_OUTPUT_COLUMNS = (
    _define_required(c.LISTING_ID, f"id {_LISTING_ID_ALIASES}"),
    _define_required(c.LATITUDE, "lat"),
    _define_required(c.LONGITUDE, "lng lon long"),
    _define_optional(c.NAME, "title listing_name property_name"),
    _define_optional(c.DESCRIPTION),
    _define_optional(c.NEIGHBORHOOD_OVERVIEW),
    _define_optional(c.LISTING_URL, "url"),
    _define_optional(c.HOST_ID, "owner_id"),
    _define_optional(c.NEIGHBOURHOOD, "neighborhood district"),
    _define_optional(c.ROOM_TYPE),
    _define_optional(c.PROPERTY_TYPE),
    _define_optional(c.ACCOMMODATES, "sleeps max_guests capacity"),
    _define_optional(c.BEDROOMS),
    _define_optional(c.BEDS),
    _define_optional(c.BATHROOMS),
    _define_optional(c.PRICE, "nightly_rate nightly_price price_per_night"),
    _MINIMUM_NIGHTS,
    _MAXIMUM_NIGHTS,
    _define_optional(c.AMENITIES),
    _define_optional(c.RATING, "review_scores_rating"),
    _define_optional(c.BOOKABLE, "has_availability active is_active"),
    _define_optional(c.LAST_SCRAPED),
)
LISTING_COLUMNS = tuple(column.name for column in _LISTING_OUTPUT_COLUMNS)
# `last_scraped` spans only a day or two, so its order of day and month is inferred from these.
DATE_FORMAT_HINT_COLUMNS = ("host_since", "first_review", "last_review")
LISTINGS_SCHEMA = TableSchema(
    "listings",
    (
        *_LISTING_OUTPUT_COLUMNS,
        _define_optional(
            "inactive", "is_inactive deleted is_deleted deleted_at archived is_archived archived_at"
        ),
        _define_optional(c.MARKET),
        _define_optional(c.REVIEW_COUNT),
        _UPDATED_AT,
        _define_optional("neighbourhood_cleansed"),
        _define_optional("bathrooms_text"),
        _define_optional("availability_365"),
        *map(_define_optional, DATE_FORMAT_HINT_COLUMNS),
    ),
)
REVIEWS_SCHEMA = TableSchema(
    "reviews",
    (
        _LISTING_ID,
        _GUEST_ID,
        _define_optional(
            c.BOOKING_ID,
            "reservation_id confirmation_code confirmation_number booking_reference "
            "booking_number reservation_code reservation_number",
        ),
        _UPDATED_AT,
        _define_optional(c.DATE, "review_date stay_date"),
        _define_optional(
            c.BOOKED_ON,
            "booking_date booked_at booked date_booked reservation_date reserved_at created_at",
        ),
        _define_optional(
            c.CHECK_IN,
            "check_in_date arrival arrival_date start_date check_in_date_localized check_in_local",
        ),
        _define_optional(
            c.CHECK_OUT,
            "check_out_date departure departure_date end_date "
            "check_out_date_localized check_out_local",
        ),
        _define_optional("nights", "number_of_nights of_nights"),
        _define_optional("status", "booking_status reservation_status"),
        _define_optional(
            "cancelled",
            "canceled is_cancelled is_canceled cancelled_at canceled_at no_show is_no_show",
        ),
        _define_optional(c.PARTY_SIZE, "guests number_of_guests num_guests guest_count pax"),
        _define_optional("adults", "of_adults"),
        _define_optional("children", "of_children"),
        _define_optional(
            c.PRICE_PAID, "nightly_rate price_per_night price amount amount_paid paid"
        ),
        _define_optional("total_paid", "total total_price total_amount grand_total earnings"),
        _define_optional(c.STARS, "rating"),
        _define_optional(c.COMMENTS, "comment review review_text"),
        _define_optional(c.MARKET),
    ),
)
EVENTS_SCHEMA = TableSchema(
    "events",
    (
        _LISTING_ID,
        _GUEST_ID,
        _define_required(c.KIND, "event event_type event_name action type se_action"),
        _define_required(c.DATE, "timestamp event_date event_time occurred_at created_at time"),
    ),
)
CALENDAR_SCHEMA = TableSchema(
    "calendar",
    (
        _LISTING_ID,
        _define_required(c.DATE, "night day"),
        _define_optional("end_date", "end to to_date date_to until end_night check_out departure"),
        _define_required(c.AVAILABLE, "is_available free"),
        _MINIMUM_NIGHTS,
        _MAXIMUM_NIGHTS,
    ),
)
TABLE_SCHEMAS = {
    schema.name: schema
    for schema in (LISTINGS_SCHEMA, REVIEWS_SCHEMA, EVENTS_SCHEMA, CALENDAR_SCHEMA)
}

# Glob patterns for the listing columns that aggregate stays up to the scrape date.
_LEAKY_COLUMN_PATTERNS = (
    "rating",
    "bookable",
    "*last_scraped",
    "scrape_id",
    "source",
    "first_review",
    "last_review",
    "number_of_reviews*",
    "reviews_per_month",
    "review_scores_*",
    "*availability*",
    "calendar_updated",
    "estimated_*",
    "host_is_superhost",
    "host_response_*",
    "host_acceptance_rate",
    "hosts_time_as_*",
    "*listings_count*",
)


def normalise_column_name(name: str) -> str:
    """Convert a column name to snake case: `Listing ID` becomes `listing_id`."""
    return "_".join(name.replace("\ufeff", "").replace("-", " ").casefold().split())


def is_leaky_column(column: str) -> bool:
    """Return whether `column` aggregates stays up to the scrape date, and so leaks future data."""
    name = normalise_column_name(column)
    return any(fnmatchcase(name, pattern) for pattern in _LEAKY_COLUMN_PATTERNS)
