"""Settings for reading a source."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.ingest.contract import LINE, REASON, get_name_key
from revue_core.ingest.settings import FileSettings

# Personal names, and the two columns that the reader adds to each batch.
FORBIDDEN_EXTRA_COLUMNS = ("host_name", "reviewer_name", LINE, REASON)
INCREMENT_ADVICE = "If the source holds only new or changed rows, set reading.mode to incremental."


class ReadingSettings(FileSettings):
    """Column mappings, row filters and rejection limits for reading a source."""

    mode: Literal["snapshot", "incremental"] = "snapshot"
    """`snapshot`: each source holds whole tables. `incremental`: it holds only new or changed
    rows, and the lake keeps the rest."""
    keep_events_days: int = Field(default=365, ge=1, le=36_500)
    """In incremental mode, the number of days of events to keep, up to the newest booking or
    event."""
    columns: dict[str, dict[str, str | None]] = Field(default_factory=dict)
    """For each table, a mapping from ReVue's column name to the file's, or to null to ignore the
    column. The file's own name for a column may be mapped to null too."""
    statuses: dict[str, bool] = Field(default_factory=dict)
    """Additional booking statuses, each mapped to whether it counts as a stay."""
    market: str | None = None
    """If the source has a `market` column, read only this market's rows."""
    extra_listing_columns: tuple[str, ...] = ()
    """Additional columns of the listings file to keep, for use as features."""
    max_left_out_share: float = Field(default=0.1, ge=0, le=1)
    """The maximum fraction of a table's rows that may be rejected as invalid. Above it, the run
    fails. Unless it is 0, one invalid row is always allowed."""

    @property
    def is_incremental(self) -> bool:
        return self.mode == "incremental"

    @field_validator("files", "columns", mode="before")
    @classmethod
    def _rename_bookings_to_reviews(cls, tables: object) -> object:
        if not isinstance(tables, dict):
            return tables
        return {"reviews" if table == "bookings" else table: tables[table] for table in tables}

    @field_validator("extra_listing_columns")
    @classmethod
    def _reject_forbidden_columns(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        for column in columns:
            if get_name_key(column) in map(get_name_key, FORBIDDEN_EXTRA_COLUMNS):
                raise ValueError(f"the column {column} is never kept")
        return columns

    @model_validator(mode="after")
    def _validate_table_and_column_names(self) -> Self:
        for table in (*self.files, *self.columns):
            if table not in TABLE_SCHEMAS:
                raise ValueError(f"there is no table {table}, only {', '.join(TABLE_SCHEMAS)}")
            schema_names = [column.name for column in TABLE_SCHEMAS[table].columns]
            for name, source_name in self.columns.get(table, {}).items():
                if source_name and name not in schema_names:
                    raise ValueError(
                        f"columns.{table} maps from ReVue's name to the file's, and {name} is "
                        f"not one of {', '.join(schema_names)}"
                    )
        return self


DEFAULT_SETTINGS = ReadingSettings()
