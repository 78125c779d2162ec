"""Validate an external method's lists, so that a format error is not scored as poor quality."""

import polars as pl

from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.data.columns import GUEST_ID, LISTING_ID
from revue_core.data.splits import GUEST_LISTING_KEY, Split

REQUIRED_COLUMNS = [GUEST_ID, "rank", LISTING_ID]


def validate_peer_lists(
    name: str, frame: pl.DataFrame, catalogue: pl.DataFrame, split: Split
) -> pl.DataFrame:
    """Return the lists of the guests of `split.trips`, with ids cast to the model's dtypes.

    `frame` may also be anything that `pl.DataFrame` accepts, such as a pandas frame.
    """
    lists = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame)
    if missing_columns := [column for column in REQUIRED_COLUMNS if column not in lists.columns]:
        raise _build_error(name, f"it has no column {' or '.join(missing_columns)}")
    lists = lists.select(REQUIRED_COLUMNS)
    for column in lists:
        if column.has_nulls():
            raise _build_error(name, f"{column.name} has null values")

    lists = lists.with_columns(
        _cast_ids(name, lists[GUEST_ID], split.training[GUEST_ID]),
        _cast_ids(name, lists[LISTING_ID], catalogue[LISTING_ID]),
    )
    if not lists["rank"].dtype.is_numeric():
        raise _build_error(name, f"rank must contain numbers, but has type {lists['rank'].dtype}")
    lists = lists.sort(GUEST_ID, "rank")
    misnumbered_rows = lists.filter(pl.col("rank") != pl.int_range(1, pl.len() + 1).over(GUEST_ID))
    if len(misnumbered_rows):
        guest_id, rank, _ = misnumbered_rows.row(0)
        raise _build_error(
            name, f"each guest's ranks must be 1, 2, 3, ..., but guest {guest_id} has rank {rank}"
        )
    duplicate_rows = lists.filter(pl.struct(GUEST_LISTING_KEY).is_duplicated())
    if len(duplicate_rows):
        guest_id, _, listing_id = duplicate_rows.row(0)
        raise _build_error(name, f"guest {guest_id} has listing {listing_id} twice")

    lists = lists.cast({"rank": pl.Int64}).join(split.trips, on=GUEST_ID, how="semi")
    if lists.is_empty():
        raise _build_error(name, "it has no row for any guest of split.trips")
    if missing_count := len(split.trips) - lists[GUEST_ID].n_unique():
        log.warning(
            "peers[%r] has no list for %d guests, whose test cases count as misses.",
            name,
            missing_count,
        )
    return lists


def _cast_ids(name: str, ids: pl.Series, valid_ids: pl.Series) -> pl.Series:
    """Cast `ids` to the dtype of `valid_ids`, and reject any id that is not among them."""
    if ids.dtype.is_float():
        raise _build_error(name, f"{ids.name} contains floats, which lose the digits of long ids")
    string_ids = ids.cast(pl.String)
    unknown_ids = string_ids.filter(~string_ids.is_in(valid_ids.unique().cast(pl.String).implode()))
    if len(unknown_ids):
        raise _build_error(
            name,
            f"{unknown_ids.n_unique():,} values of {ids.name} are unknown, such as "
            f"{unknown_ids[0][:40]!r}",
        )
    return string_ids.cast(valid_ids.dtype)


def _build_error(name: str, reason: str) -> RevueError:
    return RevueError(f"peers[{name!r}] cannot be scored: {reason}.")
