"""Read files of guest ids for one market: a query's guests, or those who opted out."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import polars as pl

from revue_core.common.errors import RevueError, SettingsError
from revue_core.common.logs import log
from revue_core.data.ids import UNKNOWN_INDEX, Id
from revue_core.data.readers.guest_id_file import read_guest_ids
from revue_core.features.guest_id_map import GuestIdMap


def read_guests_file(path: Path, guest_ids: GuestIdMap, allow_empty: bool = False) -> list[Id]:
    """Read ids as integers (`123.0` as 123) if market and file are numeric, else as strings."""
    read_ids = partial(read_guest_ids, path, allow_empty=allow_empty)
    if guest_ids.is_text:
        return read_ids(as_text=True)
    try:
        integer_ids = read_ids()
    except RevueError:
        return read_ids(as_text=True)
    # The numeric reader skips ids such as `anna` on line 1, or `#1042`, as a header or a comment.
    if len(guest_ids.cross_market_text_ids):
        with suppress(RevueError):
            string_ids = read_ids(as_text=True)
            if (guest_ids.cross_market_text_ids.get_indices(string_ids) != UNKNOWN_INDEX).any():
                return string_ids
    return integer_ids


def remove_opted_out(guest_ids: pl.Series, path: Path, id_map: GuestIdMap) -> pl.Series:
    """Return `guest_ids` without those in the file `path`, which is `export.exclude_guests`.

    Raises:
        SettingsError: The file cannot be read, or has no content at all, like a failed download.
    """
    try:
        opted_out_ids = read_guests_file(path, id_map, allow_empty=True)
    except (RevueError, OSError) as error:
        raise SettingsError(f"export.exclude_guests: {error}") from None
    opted_out_indices = id_map.get_indices(opted_out_ids)
    known_ids = id_map.get_ids(opted_out_indices[opted_out_indices != UNKNOWN_INDEX])
    if opted_out_ids and known_ids.is_empty():
        log.warning(
            "export.exclude_guests: none of the %d ids in %s is a guest of this market.",
            len(opted_out_ids),
            path,
        )
    return guest_ids.filter(~guest_ids.cast(pl.String).is_in(known_ids.cast(pl.String).implode()))
