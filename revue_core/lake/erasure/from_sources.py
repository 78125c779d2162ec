"""Erase guests from a downloaded source."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
from isal import igzip

from revue_core.common.files import create_staging_directory, move_atomically
from revue_core.data.columns import GUEST_ID
from revue_core.data.readers.header_matching import HeaderMatcher
from revue_core.data.readers.source_tables import find_table_file, has_table
from revue_core.data.schema import EVENTS_SCHEMA, REVIEWS_SCHEMA, TableSchema
from revue_core.data.settings import ReadingSettings
from revue_core.ingest import identifiers
from revue_core.ingest.contract import LINE, REASON
from revue_core.ingest.table_reader import read_text_batches
from revue_core.lake.erasure.erased_guests import ErasedGuests


def erase_from_source(
    directory: Path, erased_guests: ErasedGuests, settings: ReadingSettings
) -> None:
    """Rewrite the reviews and events files in `directory` without the rows of `erased_guests`.

    Call it only on a download: user-owned files are never modified. Malformed rows are dropped
    too, since their guest is unknown.
    """
    for schema in (REVIEWS_SCHEMA, EVENTS_SCHEMA):
        if not erased_guests.hashes or not has_table(directory, schema.name, settings):
            continue
        (part,) = find_table_file(directory, schema.name, settings).parts  # HTTP has no parts.
        path, is_changed = directory / part.name, False
        with create_staging_directory(directory) as staging:
            # The reader detects the format from the content, so any name can hold gzipped CSV.
            with igzip.open(staging / path.name, "wb") as file:
                for header, batch in _read_all_columns(path, schema, settings):
                    guests = batch[GUEST_ID]
                    is_erased = batch[REASON].is_not_null() | erased_guests.compute_mask(
                        guests.str.strip_chars()
                    )
                    is_erased |= erased_guests.compute_mask(identifiers.parse_integers(guests))
                    is_changed |= is_erased.any()
                    rows = batch.filter(~is_erased).drop(LINE, REASON, GUEST_ID)
                    if not file.tell():
                        rows = pl.concat([pl.DataFrame([header], rows.schema, orient="row"), rows])
                    file.write(rows.write_csv(include_header=False).encode())
            if is_changed:
                move_atomically(staging / path.name, path)


def _read_all_columns(
    path: Path, schema: TableSchema, settings: ReadingSettings
) -> Iterator[tuple[list[str], pl.DataFrame]]:
    """Yield `(header, batch)`. A batch has all columns, named by index, plus `GUEST_ID`."""
    selector, header = HeaderMatcher(schema, str(path), settings).column_selector, list[str]()

    def locate_all_columns(names: list[str], is_sparse: bool) -> dict[str, int]:
        header[:] = names
        return {str(index): index for index in range(len(names))} | {
            GUEST_ID: selector.locate_columns(names, is_sparse)[GUEST_ID]
        }

    for batch in read_text_batches(
        path, str(path), selector._replace(locate_columns=locate_all_columns), settings
    ):
        yield header, batch
