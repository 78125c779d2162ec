"""Answer a query under an experiment: each guest's results come from their variant."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import polars as pl

from revue_core.data.columns import GUEST_ID
from revue_core.experiments.impression_files import VARIANT
from revue_core.server.release_follower import LoadedRelease
from revue_core.serving.json_output import to_records
from revue_core.serving.notices import Notice, NoticeCallback
from revue_core.serving.recommender import Recommender

type ResultRecord = dict[str, Any]
type QueryFunction = Callable[[Recommender, Sequence[Any], NoticeCallback], pl.DataFrame]

HOLDOUT_NOTICE = Notice(
    "holdout", "A guest is in an experiment's holdout, and gets no recommendation. See `variants`."
)


def run_variant_queries(
    release: LoadedRelease,
    variants_by_guest: Mapping[str, str],
    run_query: QueryFunction,
    run_holdout_query: QueryFunction,
    notify: NoticeCallback,
) -> list[ResultRecord]:
    """Return the results of all guests, in their given order, each with its `variant`.

    Args:
        release: The release that holds the experiment.
        variants_by_guest: The queried guests, with their variants.
        run_query: Computes the results of some guests.
        run_holdout_query: The same for a holdout, given the popular recommender. It must reject
            what `run_query` rejects, or invalid queries would count as exposures in one variant.
        notify: Called with each notice.
    """
    rows_by_guest: dict[str, list[ResultRecord]] = {guest: [] for guest in variants_by_guest}
    for variant in dict.fromkeys(variants_by_guest.values()):
        guests = [guest for guest, name in variants_by_guest.items() if name == variant]
        if recommender := release.variant_recommenders[variant]:
            rows = to_records(run_query(recommender, guests, notify))
        else:
            notify(HOLDOUT_NOTICE)
            rows = to_records(run_holdout_query(release.recommender.popular, guests, notify))
        for row in rows:
            row[VARIANT] = variant
        rows_by_guest |= group_by_guest(rows, guests[0])
    return [row for rows in rows_by_guest.values() for row in rows]


def group_by_guest[Guest: str | None](
    rows: list[ResultRecord], default_guest: Guest
) -> dict[Guest, list[ResultRecord]]:
    """Return the lists in `rows`. Rows without a `guest_id` belong to `default_guest`."""
    groups = groupby(rows, lambda row: row.get(GUEST_ID, default_guest))
    return {guest: list(group) for guest, group in groups}
