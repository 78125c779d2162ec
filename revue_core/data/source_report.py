"""The result of `inspect_source`, and its text form."""

from datetime import date
from textwrap import indent, wrap

import yaml
from pydantic import BaseModel, JsonValue

from revue_core.common.text_table import format_table

MAX_PRINTED_FILES = 6
TEXT_WIDTH = 96


class ValueCount(BaseModel):
    """A status, an event kind or a rejection reason."""

    value: str
    row_count: int
    note: str = ""
    """What a status means, or where a reason first applies."""


class TableReport(BaseModel):
    """How one table was read. After an `error`, it has what was known until then."""

    location: str | None = None
    """The file, directory or glob. None if the source has no such table."""
    files: list[str] = []
    """The parts, in the order in which they are read."""
    columns: dict[str, list[str]] = {}
    """For each of ReVue's columns, the source columns that were taken for it."""
    unread_columns: list[str] = []
    row_count: int | None = None
    """The number of accepted rows."""
    statuses: list[ValueCount] = []
    kinds: list[ValueCount] = []
    date_ranges: dict[str, tuple[date, date]] = {}
    rejections: list[ValueCount] = []
    notes: list[str] = []
    """The reader's warnings, and its decisions about units."""
    error: str | None = None
    """Why a run would stop at this table."""

    def text(self) -> str:
        """Return the sections that have content."""
        files = self.files if self.files != [self.location] else []
        if len(files) > MAX_PRINTED_FILES:
            half = MAX_PRINTED_FILES // 2
            files = [*files[:half], f"... {len(files) - 2 * half:,} more", *files[-half:]]
        sections = {
            "Parts, in order": "\n".join(files),
            "Columns": _format_rows(
                [[name, "<-", ", ".join(sources)] for name, sources in self.columns.items()]
            ),
            "Columns not read": "\n".join(wrap(", ".join(self.unread_columns), TEXT_WIDTH)),
            "Statuses": _format_counts(self.statuses),
            "Kinds": _format_counts(self.kinds),
            "Dates": _format_rows(
                [[name, f"{first} to {last}"] for name, (first, last) in self.date_ranges.items()]
            ),
            "Rejected rows": _format_counts(self.rejections),
            "Notes": "\n".join(self.notes),
            "Error": self.error,
        }
        return "\n".join(
            f"{title}:\n{indent(body, '  ')}" for title, body in sections.items() if body
        )


class SourceReport(BaseModel):
    """How a source was read. `print` shows it as `revue inspect` does."""

    source: str
    """The directory that was read: of several dated snapshots, the newest."""
    older_snapshots: list[str] = []
    tables: dict[str, TableReport] = {}
    """By name: `listings`, `reviews`, `events` and `calendar`."""
    markets: list[str] = []
    unread_files: list[str] = []
    """The data files and directories that belong to no table."""
    suggested_settings: dict[str, JsonValue] = {}
    """The settings that resolve the errors. A value in capitals is a placeholder."""

    @property
    def errors(self) -> list[str]:
        """The reasons for which a run would stop. Empty if the source is readable."""
        return [table.error for table in self.tables.values() if table.error]

    def __str__(self) -> str:
        lists = {
            "Older snapshots, not inspected": self.older_snapshots,
            "Markets": self.markets,
            "Files not read": self.unread_files,
        }
        lines = [f"Source: {self.source}"]
        lines += [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]
        for name, table in self.tables.items():
            row_count = "" if table.row_count is None else f", {table.row_count:,} rows"
            lines += ["", f"{name}: {table.location or 'none'}{row_count}"]
            lines += indent(table.text(), "  ").splitlines()
        if self.suggested_settings:
            settings = yaml.safe_dump(self.suggested_settings, allow_unicode=True, sort_keys=False)
            lines += ["", "Settings to write, with your values for those in capitals:"]
            lines += settings.splitlines()
        # File names, headers and statuses are user data, which a terminal must not interpret.
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _format_rows(rows: list[list[str]]) -> str:
    return format_table(rows) if rows else ""


def _format_counts(counts: list[ValueCount]) -> str:
    return _format_rows([[c.value or "(blank)", f"{c.row_count:,}", c.note] for c in counts])
