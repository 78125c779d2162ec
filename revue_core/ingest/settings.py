"""Settings for locating and decoding source files, and their size limits."""

import re
from typing import Self

from pydantic import Field, JsonValue, field_validator

from revue_core.common.errors import SourceError
from revue_core.common.settings_group import SettingsGroup

MIB = 2**20


class SettingRequiredError(SourceError):
    """A source is ambiguous until a `reading` setting is given."""

    def __init__(self, message: str, reading: dict[str, JsonValue] | None = None) -> None:
        super().__init__(message)
        self.reading = reading or {}
        """The settings to write. A value in capitals is a placeholder."""


class FileSettings(SettingsGroup):
    """Which files are read, and the limits above which a file is rejected."""

    files: dict[str, str | None] = Field(default_factory=dict)
    """By table, a file, directory or glob within the source, where it differs from the table's
    name: `{reviews: "crm/**/*.parquet"}`. Null ignores the table."""
    encoding: str | None = None
    """The CSV files' encoding, if it is not UTF-8, UTF-16, Windows-1252 or Windows-1250."""
    max_file_mib: int = Field(default=4096, gt=0)
    """Limit on a file's decompressed size, in MiB."""
    max_rows: int = Field(default=20_000_000, gt=0)
    """Limit on a table's row count. In a CSV file, every line counts."""
    max_field_characters: int = Field(default=1_000_000, gt=0, le=10**9)
    """Limit on the length of one value."""

    @field_validator("files")
    @classmethod
    def _validate_file_names(cls, files: dict[str, str | None]) -> dict[str, str | None]:
        for name in files.values():
            if name is not None and re.search(r"^$|^/|//|\\|^\w:|(^|/)\.", name):
                raise ValueError("expected a path within the source directory, such as a/*.csv")
        return files

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "text".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("not the name of an encoding") from None
        return encoding

    def remove_row_limit(self) -> Self:
        """Return a copy without `max_rows`, for a file that is streamed instead of loaded."""
        return self.model_copy(update={"max_rows": 2**63})

    def check_size(self, source_label: object, byte_count: int, row_count: int) -> None:
        """Raise if the bytes or rows read so far exceed `max_file_mib` or `max_rows`."""
        if byte_count > self.max_file_mib * MIB:
            excess = f"more than {self.max_file_mib:,} MiB decompressed"
            raise _create_limit_error(source_label, excess, "max_file_mib")
        if row_count > self.max_rows:
            raise _create_limit_error(source_label, f"more than {self.max_rows:,} rows", "max_rows")

    def check_field_length(self, source_label: object, character_count: int) -> None:
        """Raise if `character_count` exceeds `max_field_characters`."""
        if character_count > self.max_field_characters:
            excess = f"a field of more than {self.max_field_characters:,} characters"
            raise _create_limit_error(source_label, excess, "max_field_characters")


def _create_limit_error(source_label: object, excess: str, setting: str) -> SourceError:
    message = f"{source_label} holds {excess}, the limit set by reading.{setting}."
    return SettingRequiredError(message, {setting: "A_HIGHER_LIMIT"})
