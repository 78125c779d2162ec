from dataclasses import replace

from revue_core import Recommender


def build_recommender_with_columns(model, *columns, **named_columns):
    """Return a recommender of `model` with catalogue columns added or replaced."""
    catalogue = model.features.catalogue.with_columns(*columns, **named_columns)
    return Recommender(replace(model, features=replace(model.features, catalogue=catalogue)))
