"""Erase guests from a trained model, which keeps its other weights."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from revue_core.common.errors import LakeError
from revue_core.data.columns import GUEST_ID
from revue_core.model.model import Model
from revue_core.model.refresh import replace_interactions


def erase_from_model(model: Model, is_erased: Callable[[pl.Series], pl.Series]) -> Model:
    """Return `model` without the stays, events, ids and vectors of guests matching `is_erased`."""
    stays, events, cross_market_stays, non_stays = (
        rows.filter(~is_erased(rows[GUEST_ID])) if len(rows) else rows
        for rows in (model.stays, model.events, model.cross_market_stays, model.non_stays)
    )
    if stays.is_empty():
        raise LakeError("Erasing these guests would leave the model with no stay.")
    return replace(
        replace_interactions(model, stays, events),
        cross_market_stays=cross_market_stays,
        non_stays=non_stays,
        variant_models={
            name: erase_from_model(variant, is_erased)
            for name, variant in model.variant_models.items()
        },
    )
