"""The guest and reason columns of result frames."""

from itertools import accumulate, pairwise

import numpy as np
import polars as pl
from pydantic_core import to_json

from revue_core.features.reason_types import Explanation

# Indexed by whether the guest is a cold-start guest.
SOURCE_LABELS = pl.Series("source", ["personal", "popular"])
REASONS_DTYPE = pl.List(pl.String)


def build_guest_columns(
    guest_ids: pl.Series, is_warm: np.ndarray, segment_ids: np.ndarray
) -> tuple[pl.Series, pl.Series]:
    """Return `guest_id` and `source`. `segment_ids` is each result's position in `guest_ids`."""
    if len(is_warm) == 1:  # Repeating one value is much faster than a gather.
        row_count = len(segment_ids)
        source_column = SOURCE_LABELS.new_from_index(0 if is_warm[0] else 1, row_count)
        return guest_ids.new_from_index(0, row_count), source_column
    source_column = SOURCE_LABELS.gather((~is_warm[segment_ids]).astype(np.uint32))
    return guest_ids.gather(segment_ids), source_column


def build_reason_columns(explanations: list[list[Explanation]]) -> list[pl.Series]:
    """Return `reasons`, a list of texts per result, and `reason_codes`, a JSON array per result."""
    # Results share `Explanation` objects, so each object is serialised only once.
    reasons_by_id = {id(reason): reason for reasons in explanations for reason in reasons}
    json_by_id = {
        reason_id: to_json({"code": code, "values": values}).decode()
        for reason_id, (code, values, _) in reasons_by_id.items()
    }
    json_arrays = [
        f"[{','.join([json_by_id[id(reason)] for reason in reasons])}]" for reasons in explanations
    ]
    # Slicing one Series is several times faster than letting Polars convert a list per result.
    texts = [reason.text for reasons in explanations for reason in reasons]
    text_series = pl.Series(texts, dtype=pl.String)
    bounds = pairwise(accumulate(map(len, explanations), initial=0))
    text_slices = [text_series.slice(start, stop - start) for start, stop in bounds]
    return [
        pl.Series("reasons", text_slices, None if explanations else REASONS_DTYPE),
        pl.Series("reason_codes", json_arrays, pl.String),
    ]
