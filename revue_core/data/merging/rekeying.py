"""Detect ids that changed between two sources, from stays that differ in only one id.

All frames of stays are from `select_stay_keys`, with one dtype for each id.
"""

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.data.columns import DATE, GUEST_ID, LISTING_ID
from revue_core.data.merging.export_coverage import START_DATE

NEW_ID = "new_id"
# Corrections and merged accounts stay below these thresholds; re-keying reaches both.
MIN_REKEYED_COUNT = 10
MIN_REKEYED_FRACTION = 0.02
# With fewer stays, a listing's bookings may have been relocated.
MIN_STAYS_FOR_REUSED_ID = 5


class RekeyedIdsError(SourceError):
    """A source's ids cannot be mapped to the history's."""

    def __init__(self, evidence: str, history_directory: object = "the lake's history") -> None:
        self.evidence = evidence
        super().__init__(
            f"{evidence} The source's ids were changed or shuffled, so it cannot be merged with "
            "the history, even with --force. Export it with the earlier ids. If the new ids are "
            f"right, delete {history_directory}: the stays that the source lacks are then lost, "
            "unless --data names a directory of all snapshots with the new ids."
        )


def match_except_id(column: str, missing: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    """Return the `missing` stays that differ from an `added` one only in `column`.

    `new_id` is the added stay's value, or null if several match.
    """
    key = [GUEST_ID if column == LISTING_ID else LISTING_ID, DATE, START_DATE]
    new_id = pl.when(pl.col(column).n_unique() == 1).then(pl.first(column)).alias(NEW_ID)
    # An undated booking is upcoming: its listing may change, but another guest means a resale.
    return missing.join(added.group_by(key).agg(new_id), on=key, nulls_equal=column == LISTING_ID)


def map_listing_ids(
    matches: pl.DataFrame, earlier: pl.DataFrame, is_covered: pl.Expr, source_ids: pl.Series
) -> pl.DataFrame:
    """Return each `listing_id` whose covered stays have mostly moved to one `new_id`.

    Raise if ids that occur in both sources identify different listings in each.
    """
    covered_counts = earlier.group_by(LISTING_ID).agg(total=is_covered.sum())
    move_counts = matches.drop_nulls(NEW_ID).group_by(LISTING_ID, NEW_ID).len()
    mapping = move_counts.join(covered_counts, on=LISTING_ID).filter(
        pl.col("len") > pl.max_horizontal("total", pl.sum("len").over(LISTING_ID)) / 2
    )
    is_in_source = pl.col(LISTING_ID).is_in(source_ids.implode())
    is_new_id = ~pl.col(NEW_ID).is_in(covered_counts[LISTING_ID].implode())
    has_enough_stays = pl.col("len") >= MIN_STAYS_FOR_REUSED_ID
    reused_ids = mapping.filter(is_in_source, ~is_new_id, has_enough_stays)
    moves = matches.filter(is_in_source, ~is_new_id, pl.col(DATE).is_not_null())
    # Guests are relocated more often than their ids are corrected.
    if len(reused_ids) or len(moves) > max(MIN_REKEYED_COUNT, covered_counts["total"].sum() / 5):
        raise RekeyedIdsError(
            f"{len(moves):,} stays in the history have another existing listing's "
            f"{LISTING_ID} in the source."
        )
    return mapping.filter((is_new_id & ~is_in_source) | has_enough_stays).select(LISTING_ID, NEW_ID)


def map_guest_ids(
    matches: pl.DataFrame, is_covered: pl.Expr, source_ids: pl.Series
) -> pl.DataFrame:
    """Return each `guest_id` that the source lacks, and whose stays all have one `new_id` there."""
    # On a window's partial day, one equal date may be another guest's stay.
    is_same_stay = is_covered | (pl.col(DATE) != pl.col(START_DATE))
    is_same_stay |= _normalise_id(GUEST_ID) == _normalise_id(NEW_ID)
    matches = matches.filter(is_same_stay, ~pl.col(GUEST_ID).is_in(source_ids.implode()))
    pairs = matches.select(GUEST_ID, NEW_ID).drop_nulls().unique()
    return pairs.unique(GUEST_ID, keep="none")


def require_stable_guest_ids(
    earlier: pl.DataFrame, source: pl.DataFrame, changed_count: int, unchanged_count: int
) -> None:
    """Raise if many guest ids changed: guests without a stay in both could not be mapped."""
    compared_count = changed_count + unchanged_count
    is_majority = changed_count > max(len(source) / 2, 1)
    if is_majority or _exceeds_rekeying_threshold(changed_count, compared_count):
        raise RekeyedIdsError(
            f"{changed_count:,} of the {compared_count:,} stays that the source shares with the "
            f"history, by listing and date, have another {GUEST_ID}."
        )
    # Windows that do not overlap share no stay, so compare the id formats of returning guests.
    old_ids, new_ids = (stays.select(GUEST_ID).unique() for stays in (earlier, source))
    removed_ids = old_ids.join(new_ids, on=GUEST_ID, how="anti").select(_normalise_id(GUEST_ID))
    added = new_ids.join(old_ids, on=GUEST_ID, how="anti").select(_normalise_id(GUEST_ID))
    reformatted_count = len(added.join(removed_ids, on=GUEST_ID, how="semi"))
    if _exceeds_rekeying_threshold(
        reformatted_count, reformatted_count + len(new_ids) - len(added)
    ):
        raise RekeyedIdsError(
            f"{reformatted_count:,} values of {GUEST_ID} differ from the history's only in case "
            "or leading zeros."
        )


def replace_ids(stays: pl.DataFrame, column: str, mapping: pl.DataFrame) -> pl.DataFrame:
    """Replace the ids in `column` by their `new_id` in `mapping`."""
    return stays.with_columns(pl.col(column).replace(mapping[column], mapping[NEW_ID]))


def _exceeds_rekeying_threshold(count: int, total: int) -> bool:
    return count >= max(MIN_REKEYED_COUNT, MIN_REKEYED_FRACTION * total)


def _normalise_id(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.to_lowercase().str.strip_chars_start("0")
