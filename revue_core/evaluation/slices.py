"""Segment the test cases, so that metrics can be broken down by guest and listing attributes."""

import polars as pl

from revue_core.data.columns import GUEST_ID, LANGUAGE, LISTING_ID, NEIGHBOURHOOD
from revue_core.data.splits import Split, select_guest_stays

MAX_VALUES_PER_DIMENSION = 8
HISTORY_LENGTH_BREAKS = [2, 3, 5]
HISTORY_LENGTH_LABELS = ["1 stay", "2 stays", "3 or 4 stays", "5 or more stays"]
IS_REVIEWED_LABELS = {True: "Reviewed before", False: "Never reviewed"}


def slice_test_cases(catalogue: pl.DataFrame, split: Split) -> dict[tuple[str, str], pl.Series]:
    """Return the row indices in `split.trips` of each (dimension, value), in display order."""
    history_lengths = (
        select_guest_stays(split.trips, split.training).group_by(GUEST_ID).len("history_length")
    )
    neighbourhoods = catalogue.select(LISTING_ID, NEIGHBOURHOOD)
    test_cases = split.trips.join(history_lengths, on=GUEST_ID, how="left", maintain_order="left")
    test_cases = test_cases.join(neighbourhoods, on=LISTING_ID, how="left", maintain_order="left")
    history_bins = test_cases["history_length"].bin_intervals(
        HISTORY_LENGTH_BREAKS, labels=HISTORY_LENGTH_LABELS
    )
    is_reviewed = test_cases[LISTING_ID].is_in(split.training[LISTING_ID].unique().implode())
    # By dimension: the label of each test case, and the distinct labels in display order.
    dimensions = {
        "History length": (history_bins, HISTORY_LENGTH_LABELS),
        "Listing": (is_reviewed.replace_strict(IS_REVIEWED_LABELS), [*IS_REVIEWED_LABELS.values()]),
        "Review language": _pool_rare_labels(test_cases[LANGUAGE].fill_null("No text")),
        "Neighbourhood": _pool_rare_labels(test_cases[NEIGHBOURHOOD].fill_null("Unknown")),
    }
    return {
        (dimension, value): (labels.cast(pl.String) == value).arg_true()
        for dimension, (labels, values) in dimensions.items()
        for value in values
    }


def _pool_rare_labels(labels: pl.Series) -> tuple[pl.Series, list[str]]:
    """Return `labels` with the rare ones merged, and the distinct labels, most frequent first."""
    counts = labels.alias("value").value_counts().sort("count", "value", descending=[True, False])
    values = counts["value"].to_list()
    rare_values = values[MAX_VALUES_PER_DIMENSION:]
    if len(rare_values) < 2:
        return labels, values
    pooled_label = f"{len(rare_values)} others"
    frequent_values = values[:MAX_VALUES_PER_DIMENSION]
    return labels.replace(rare_values, pooled_label), [*frequent_values, pooled_label]
