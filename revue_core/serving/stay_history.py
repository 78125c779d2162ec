"""A guest's stays as a frame, with the flags that decide whether a reason may cite them."""

import numpy as np
import polars as pl

from revue_core.data import columns as c
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import InteractionRecords, RecordSegments
from revue_core.features.signals.protocol import is_disliked_stay, is_upcoming_stay
from revue_core.features.timeline import MAX_DAY

CROSS_MARKET_COLUMNS = (c.MARKET, c.DATE, c.CHECK_OUT, c.STARS, c.ROOM_TYPE, c.ACCOMMODATES)
FLAG_COLUMNS = ("upcoming", "disliked")


def get_local_stays(dataset: InteractionDataset, guest_index: int) -> pl.DataFrame:
    """Return a guest's stays in this market, latest first."""
    stays = _select_stays(dataset, dataset.stay_records, guest_index)
    return stays.drop(c.PLACEHOLDER, strict=False)


def get_cross_market_stays(dataset: InteractionDataset, guest_index: int) -> pl.DataFrame:
    """Return a guest's stays in other markets, latest first. A release omits their listing ids."""
    stays = _select_stays(dataset, dataset.cross_market_records, guest_index)
    return stays.select(
        pl.selectors.by_name(*CROSS_MARKET_COLUMNS, *FLAG_COLUMNS, require_all=False)
    )


def _select_stays(
    dataset: InteractionDataset, records: InteractionRecords, guest_index: int
) -> pl.DataFrame:
    lengths, indices = records.select_latest(np.array([guest_index]), np.array([MAX_DAY]), MAX_DAY)
    stays = RecordSegments(records, np.array([dataset.as_of_day]), lengths, indices)
    flags = is_upcoming_stay(stays), is_disliked_stay(dataset, stays)
    return records.frame[indices].with_columns(map(pl.Series, FLAG_COLUMNS, flags, strict=True))
