"""Match a source's column names to a table schema, and report mismatches."""

import re
from collections.abc import Collection, Sequence

from revue_core.common.errors import SourceError
from revue_core.common.logs import log
from revue_core.data import columns as c
from revue_core.data.readers.cancellation_columns import select_unmapped_columns
from revue_core.data.schema import (
    CALENDAR_SCHEMA,
    LISTING_COLUMNS,
    LISTINGS_SCHEMA,
    REVIEWS_SCHEMA,
    TABLE_SCHEMAS,
    ColumnSpec,
    TableSchema,
)
from revue_core.data.settings import ReadingSettings
from revue_core.ingest.contract import ColumnSelector, get_name_key
from revue_core.ingest.settings import SettingRequiredError

# The reviews table needs at least one of these.
REVIEW_DATE_COLUMNS = (c.DATE, "booked_on", c.CHECK_IN)
# Inside Airbnb's standard names, whose use is not logged.
INSIDE_AIRBNB_ALIASES = ("id", "reviewer_id", "review_scores_rating", "has_availability")
# Distinguishes an extra column from a schema column that is read from the same source column.
EXTRA_PREFIX = "extra:"
# `check_in#1` is a second candidate for `check_in`. `column_selection.py` selects one by value.
ALTERNATIVE_SEPARATOR = "#"
ID_COLUMNS = (c.LISTING_ID, c.GUEST_ID)
# Recommenders' name for a listing id, but also an invoice line's, so any other name precedes it.
FALLBACK_ID_KEY = "itemid"
RANGE_START_NAME = re.compile("start|from|begin|first|desde|inicio|^von|d[ée]but|inizio")


class HeaderMatcher:
    """Locates one table's columns in one header.

    Args:
        schema: The table's columns.
        source_label: The name of the file or frame in error messages.
        settings: The `reading` section of the settings.
        partition_names: The columns that the file's directories define. They follow its own.
        is_part: Whether the table has other parts, which may have a mapped column instead.
    """

    def __init__(
        self,
        schema: TableSchema,
        source_label: str,
        settings: ReadingSettings,
        partition_names: Sequence[str] = (),
        is_part: bool = False,
    ) -> None:
        self.schema = schema
        self.source_label = source_label
        self.column_mapping = settings.columns.get(schema.name, {})
        extra_names = settings.extra_listing_columns if schema is LISTINGS_SCHEMA else ()
        self.extra_names = [
            name for name in dict.fromkeys(extra_names) if name not in LISTING_COLUMNS
        ]
        schema_names = {column.name for column in schema.columns}
        self.ignored_names = [name for name in self.column_mapping if name not in schema_names]
        """The source column names that `reading.columns` maps to null."""
        self.partition_names = list(partition_names)
        self._is_part = is_part
        self._is_listing_increment = schema is LISTINGS_SCHEMA and settings.is_incremental
        self.header: list[str] = []
        """The file's column names, then `partition_names`. `locate_columns` sets what follows."""
        self.is_sparse = False
        """Whether a column that `header` lacks is null, as opposed to absent."""
        self.column_indices: dict[str, int] = {}
        self.source_names: dict[str, str] = {}
        """The source name of each matched column."""
        self.unmapped_names: dict[str, str] = {}
        """The source name of each column that is read only to detect cancellations."""

    @property
    def column_selector(self) -> ColumnSelector:
        """The `ColumnSelector` for header detection and column selection in `ingest`."""
        known_names = [name for name in self.column_mapping.values() if name]
        for schema in TABLE_SCHEMAS.values():
            for column in schema.columns:
                known_names += [column.name, *column.aliases]
        return ColumnSelector(set(map(get_name_key, known_names)), self.locate_columns)

    def locate_columns(self, file_header: list[str], is_sparse: bool) -> dict[str, int]:
        """Return the index in `header` of each column to read, and record their source names."""
        file_keys = set(map(get_name_key, file_header))
        self.partition_names = [n for n in self.partition_names if get_name_key(n) not in file_keys]
        self.header = header = [*file_header, *self.partition_names]
        self.is_sparse = is_sparse
        header_keys = [get_name_key(name) for name in header]
        matched_keys = self._match_schema_columns(header)
        # Inside Airbnb's files before 2020 have a `market` column that is not a partition key.
        if "smartlocation" in header_keys and c.MARKET not in self.column_mapping:
            matched_keys.pop(c.MARKET, None)
        for name in self.extra_names:
            if get_name_key(name) in header_keys:
                matched_keys[EXTRA_PREFIX + name] = get_name_key(name)
        indices = {name: header_keys.index(key) for name, key in matched_keys.items() if key}
        self.source_names = {name: header[index].strip() for name, index in indices.items()}

        if not self._is_part:
            self.check_configured_columns(header)
        if not (self._is_part and is_sparse):
            self.check_required_columns(self.source_names, header)
        for name, source_name in self.source_names.items():
            if header_keys.count(matched_keys[name]) > 1:
                raise SourceError(
                    f"{self.source_label} has more than one column named {source_name}."
                )
        if self.schema is CALENDAR_SCHEMA:
            self._check_range_has_end()
        if self.schema is REVIEWS_SCHEMA:
            unmapped = select_unmapped_columns(header, self.source_names, self.column_mapping)
            self.unmapped_names = {name: header[index].strip() for name, index in unmapped.items()}
            indices |= unmapped
        self.column_indices = indices
        return indices

    def check_configured_columns(self, header: list[str]) -> None:
        """Raise if `header` lacks a column that the settings name."""
        if self._has_partial_listings(header):
            return
        header_keys = set(map(get_name_key, header))
        for name in filter(None, [*self.ignored_names, *self.column_mapping.values()]):
            if get_name_key(name) not in header_keys:
                raise SourceError(
                    f"{self.source_label} has no column {name}, named in "
                    f"reading.columns.{self.schema.name}. {_describe_header(header)}"
                )
        for name in self.extra_names:
            if get_name_key(name) not in header_keys:
                self._check_is_expected_table(header)
                raise SourceError(
                    f"{self.source_label} has no column {name}, named as a feature or in "
                    "reading.extra_listing_columns."
                )

    def check_required_columns(self, matched_names: Collection[str], header: list[str]) -> None:
        """Raise if the schema requires a column that is not in `matched_names`."""
        missing_names = [name for name in self.schema.required_columns if name not in matched_names]
        if self._has_partial_listings(header):
            missing_names = [name for name in missing_names if name == c.LISTING_ID]
        if self.schema is REVIEWS_SCHEMA and not {*REVIEW_DATE_COLUMNS} & {*matched_names}:
            missing_names.append(c.DATE)
        if missing_names:
            self._check_is_expected_table(header)
            raise self._create_mapping_error(
                f"{self.source_label} lacks the required column {' and '.join(missing_names)}. "
                f"{_describe_header(header)}",
                missing_names,
            )

    def _has_partial_listings(self, header: list[str]) -> bool:
        """Return whether an increment lacks coordinates, and so changes only some columns."""
        coordinates = (
            spec for spec in self.schema.columns if spec.name in (c.LATITUDE, c.LONGITUDE)
        )
        return self._is_listing_increment and not any(
            self._find_candidate_keys(spec, header) for spec in coordinates
        )

    def _match_schema_columns(self, header: list[str]) -> dict[str, str]:
        """Return the header key of each schema column that has one, and of its alternatives."""
        header_keys = [get_name_key(name) for name in header]
        matched_keys = {}
        for column in self.schema.columns:
            candidate_keys = self._find_candidate_keys(column, header)
            if not candidate_keys:
                continue
            matched_keys[column.name] = candidate_keys[0]
            if self.schema is not CALENDAR_SCHEMA and column.name not in ID_COLUMNS:
                for number, key in enumerate(candidate_keys[1:], start=1):
                    if header_keys.count(key) == 1:
                        matched_keys[f"{column.name}{ALTERNATIVE_SEPARATOR}{number}"] = key
        return matched_keys

    def _find_candidate_keys(self, column: ColumnSpec, header: list[str]) -> list[str]:
        """Return the name keys in `header` that may be `column`, in order of preference."""
        names_by_key = {get_name_key(name): name.strip() for name in header}
        if column.name in self.column_mapping:
            mapped_name = self.column_mapping[column.name]
            if mapped_name is None:
                return []
            # In a part without the mapped column, a required one may have ReVue's own name.
            names = [mapped_name, column.name] if column.required else [mapped_name]
            return [key for key in map(get_name_key, names) if key in names_by_key][:1]
        # A mapped source column matches nothing else, except that `date` may be any date column.
        reserved_keys = {
            get_name_key(mapped_name)
            for name, mapped_name in self.column_mapping.items()
            if mapped_name and name != c.DATE
        }
        reserved_keys.update(map(get_name_key, self.ignored_names))
        keys = [
            key
            for key in map(get_name_key, (column.name, *column.aliases))
            if key in names_by_key and key not in reserved_keys
        ]
        keys = [key for key in keys if key != FALLBACK_ID_KEY] or keys
        if column.name != "cancelled":
            keys = self._drop_partition_keys(column, keys, header)
        if column.name in ID_COLUMNS and len(keys) > 1 and keys[0] != get_name_key(column.name):
            raise self._create_mapping_error(
                f"{self.source_label}: both {names_by_key[keys[0]]} and {names_by_key[keys[1]]} "
                f"could be the {column.name}.",
                [column.name],
            )
        return keys

    def _drop_partition_keys(
        self, column: ColumnSpec, keys: list[str], header: list[str]
    ) -> list[str]:
        """Prefer the file's own columns, since a directory's `date` may be the day of export."""
        partition_keys = set(map(get_name_key, self.partition_names))
        file_keys = [key for key in keys if key not in partition_keys]
        if self.schema is REVIEWS_SCHEMA and column.name == c.DATE and keys != file_keys:
            other_dates = (s for s in self.schema.columns if s.name in REVIEW_DATE_COLUMNS[1:])
            if any(self._find_candidate_keys(other, header) for other in other_dates):
                return file_keys
        return file_keys or keys

    def _check_range_has_end(self) -> None:
        start_name = self.source_names.get(c.DATE, "")
        has_end = "end_date" in self.source_names or "end_date" in self.column_mapping
        if RANGE_START_NAME.search(get_name_key(start_name)) and not has_end:
            raise self._create_mapping_error(
                f"{self.source_label}: {start_name} may start a range of nights, and no column "
                "ends it. If each row is one night, map end_date to null.",
                ["end_date"],
            )

    def _check_is_expected_table(self, header: list[str]) -> None:
        keys = {get_name_key(name) for name in header} - {""}
        problem = None
        if self.schema is REVIEWS_SCHEMA and {c.LATITUDE, c.LONGITUDE} <= keys:
            problem = "holds listings, not reviews. Are the two files swapped?"
        if self.schema is LISTINGS_SCHEMA and keys & {"reviewerid", "guestid"}:
            problem = "holds reviews, not listings. Are the two files swapped?"
        if self.schema is REVIEWS_SCHEMA and keys == {"listingid", c.DATE}:
            problem = (
                "is the summary file, which has no reviewer_id column. "
                "Download the detailed reviews.csv.gz instead."
            )
        if problem:
            raise SourceError(f"{self.source_label} {problem}")

    def _create_mapping_error(self, problem: str, names: list[str]) -> SourceError:
        return create_mapping_error(problem, self.schema.name, names)


def create_mapping_error(problem: str, table: str, names: list[str]) -> SourceError:
    """Return an error that states `problem`, and shows how to map the columns `names`."""
    entries = ", ".join(f"{name}: ITS_COLUMN" for name in names)
    return SettingRequiredError(
        f"{problem} Add a mapping to the settings: "
        f"reading: {{columns: {{{table}: {{{entries}}}}}}}",
        {"columns": {table: dict.fromkeys(names, "ITS_COLUMN")}},
    )


def log_column_choices(source_names: dict[str, str], source_label: str) -> None:
    """Log each column whose source name differs from its schema name."""
    choices = [
        f"{source_name} for {name}"
        for name, source_name in source_names.items()
        if get_name_key(source_name) != get_name_key(name.removeprefix(EXTRA_PREFIX))
        and source_name not in INSIDE_AIRBNB_ALIASES
    ]
    if choices:
        log.info("%s: using %s.", source_label, ", ".join(choices))


def is_data_row(header: list[str]) -> bool:
    """Return whether the file has no header, so that `header` may be personal data."""
    return any(re.match(r"\W*\d", name) for name in header)


def _describe_header(header: list[str]) -> str:
    names = [name.strip() for name in header if name.strip()]
    if is_data_row(names):
        return "Its first row is not a header."
    return f"Its columns are {', '.join(name[:40] for name in names[:100])}."
