"""The recency baseline, which a site can implement without a model."""

import polars as pl

from revue_core.data.columns import GUEST_ID, KIND, LISTING_ID, NEIGHBOURHOOD
from revue_core.data.splits import GUEST_LISTING_KEY, select_active_listings
from revue_core.evaluation.metrics import PRIMARY_K
from revue_core.features.query_activity import STAY_KIND

LATEST_LISTING_COUNT = 5
# In the baseline's popularity, an event counts as 1.
STAY_WEIGHT = 5


def build_recency_lists(
    catalogue: pl.DataFrame,
    training_rows: pl.DataFrame,
    histories: pl.DataFrame,
    excluded: pl.DataFrame,
) -> pl.DataFrame:
    """Rank the top 10 for each guest of `histories`, in four tiers.

    They are the guest's latest five listings, the most popular ones in the neighbourhoods of those,
    the guest's other listings, and the most popular ones overall.

    Args:
        catalogue: The listings. Only listed ones are ranked.
        training_rows: The stays and events that popularity is counted from, with their `kind`.
        histories: Each guest's stays and events, oldest first.
        excluded: The pairs of `guest_id` and `listing_id` to leave out.

    Returns:
        The columns `guest_id`, `rank` and `listing_id`.
    """
    listed = select_active_listings(catalogue).select(LISTING_ID, NEIGHBOURHOOD)
    weight = pl.when(pl.col(KIND) == STAY_KIND).then(STAY_WEIGHT).otherwise(1)
    popular = (
        training_rows.group_by(LISTING_ID)
        .agg(weight=weight.sum())
        .join(listed, on=LISTING_ID)
        .sort("weight", LISTING_ID, descending=[True, False])
        .with_row_index("popularity_rank")
    )
    recent = (
        histories.select(GUEST_LISTING_KEY)
        .reverse()
        .unique(keep="first", maintain_order=True)
        .with_columns(recency_rank=pl.int_range(pl.len()).over(GUEST_ID))
    )
    latest = recent.filter(pl.col("recency_rank") < LATEST_LISTING_COUNT)
    nearby = latest.join(catalogue.select(LISTING_ID, NEIGHBOURHOOD), on=LISTING_ID).drop(
        LISTING_ID
    )
    nearby = nearby.join(popular.group_by(NEIGHBOURHOOD).head(PRIMARY_K), on=NEIGHBOURHOOD)
    # Three times the list's length leaves room for excluded listings.
    fallback = histories.select(GUEST_ID).unique().join(popular.head(3 * PRIMARY_K), how="cross")
    tiers = [
        tier.with_columns(tier=number)
        for number, tier in enumerate([latest, nearby, recent, fallback])
    ]
    return (
        pl.concat(tiers, how="diagonal")
        .join(listed, on=LISTING_ID, how="semi")
        .join(excluded, on=GUEST_LISTING_KEY, how="anti")
        .sort(GUEST_ID, "tier", "recency_rank", "popularity_rank")
        .unique(GUEST_LISTING_KEY, keep="first", maintain_order=True)
        .select(GUEST_ID, pl.int_range(1, pl.len() + 1).over(GUEST_ID).alias("rank"), LISTING_ID)
        .filter(pl.col("rank") <= PRIMARY_K)
    )
