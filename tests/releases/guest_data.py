"""Search stored files for a guest's data."""

import polars as pl


def find_tables_with_guest(directory, guest):
    """Return the Parquet files under `directory`, even hidden, with `guest` in any column."""

    def has_guest(file):
        table = pl.read_parquet(file.read_bytes()).select(
            pl.selectors.integer() | pl.selectors.string()
        )
        return any(str(guest) in column.cast(pl.String) for column in table)

    return [file for file in directory.rglob("*.parquet") if has_guest(file)]
