"""Build the history from a source, its older snapshots, and a stored history."""

from collections.abc import Sequence
from pathlib import Path

from revue_core.common.logs import log
from revue_core.data.dump import read_dump
from revue_core.data.history import History, has_common_listings, with_history
from revue_core.data.merging.rekeying import RekeyedIdsError
from revue_core.data.readers.rejection import ParsedTable
from revue_core.data.settings import INCREMENT_ADVICE, ReadingSettings
from revue_core.evaluation.gate.stay_checks import list_rejection_reasons
from revue_core.evaluation.settings import GateSettings
from revue_core.lake.erasure.erased_guests import ErasedGuests

MAX_INCREMENT_FRACTION = 0.05


def merge_snapshots(
    snapshots: Sequence[Path],
    reading: ReadingSettings,
    gate: GateSettings,
    erased_guests: ErasedGuests,
) -> History | None:
    """Merge `snapshots`, oldest first, skipping those that fail the gate's stay checks."""
    history = None
    for snapshot in snapshots:
        listings, reviews = read_dump(snapshot, reading)
        remaining = reviews.drop_guests(erased_guests.compute_mask)
        stays = remaining.rows
        try:
            merged = with_history(
                history, listings.rows, stays, reviews.left_out, remaining.non_stays
            )
        except RekeyedIdsError as error:
            log.warning("%s is excluded from the history. %s", snapshot, error.evidence)
            continue
        reasons: list[str] = (
            list_rejection_reasons(history, merged.listings, merged.reviews, gate, stays)
            if history
            else []
        )
        if reasons:
            log.warning("%s is excluded from the history. %s", snapshot, " ".join(reasons))
        else:
            history = merged
    return history


def build_incremental_history(
    stored: History | None, listings: ParsedTable, reviews: ParsedTable
) -> History:
    """Return the history of merged increments. `stored` adds only delisted listings' details."""
    earlier = stored and History(stored.listings, reviews.rows.clear())
    return with_history(earlier, listings.rows, reviews.rows, non_stays=reviews.non_stays)


def warn_of_small_source(stored: History, reviews: ParsedTable) -> None:
    """Warn if a snapshot is so much smaller than the history that it may be an increment."""
    if len(reviews.rows) < MAX_INCREMENT_FRACTION * len(stored.reviews):
        log.warning(
            "The source has %s stays, and the history %s. %s",
            f"{len(reviews.rows):,}",
            f"{len(stored.reviews):,}",
            INCREMENT_ADVICE,
        )


def extend_history(history: History | None, listings: ParsedTable, reviews: ParsedTable) -> History:
    """Merge `listings` and `reviews` into `history`, which is ignored if no listing id matches."""
    if history and not has_common_listings(history, listings.rows):
        history = None
    return with_history(history, listings.rows, reviews.rows, reviews.left_out, reviews.non_stays)
