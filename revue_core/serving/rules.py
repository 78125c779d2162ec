"""Evaluate the `rules` settings on a catalogue, and apply them to a trained model."""

import json
from dataclasses import replace

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError, SettingsError
from revue_core.common.logs import log
from revue_core.data.calendar import Calendar
from revue_core.data.columns import LISTING_ID
from revue_core.features.listing_features import ListingFeatures
from revue_core.model.model import Model
from revue_core.model.ranking_rules import VALUE_RULE, RankingRules
from revue_core.retrieval.index_building import rebuild_index_with_offsets
from revue_core.serving.filter_matching import FilterMatcher
from revue_core.serving.notices import format_names
from revue_core.serving.settings import Boost, RuleSettings

# The factor of a value of zero or less. Its logarithm is finite, so the listing can still fill a
# list, and it exceeds the range of the ranker's scores, so the listing follows all others.
MIN_VALUE_FACTOR = 1e-12
MAX_DESCRIPTION_LENGTH = 200


def apply_rules(model: Model, settings: RuleSettings) -> Model:
    """Return `model` with `settings` in place of its rules. Nothing is trained.

    Args:
        model: A fitted model, such as `recommender.model`.
        settings: The rules. A rule that matches no listing is logged as a warning.

    Raises:
        SettingsError: A rule names a column that the listings lack, or one of the wrong type.
    """
    rules = resolve_rules(model.features, settings)
    for warning in rules.warnings:
        log.warning("%s", warning)
    return replace_rules(model, rules)


def resolve_rules(features: ListingFeatures, settings: RuleSettings) -> RankingRules:
    """Compute each rule's factor for every listing of `features`."""
    # Without a calendar, the backtest and the release evaluate a boost identically.
    matcher = FilterMatcher(features, Calendar.create_empty())
    log_factors, descriptions, warnings = {}, {}, []
    try:
        for index, boost in enumerate(settings.boosts):
            name = f"boosts[{index}]"
            descriptions[name] = _describe_boost(boost)
            log_factors[name], messages = _resolve_boost(matcher, boost, features.is_listed)
            warnings += [f"rules.{name}: {message}" for message in messages]
        if column := settings.value_column:
            name = VALUE_RULE
            descriptions[name] = f"probability times {column}"
            matcher.get_column(column)  # Raises if it is missing, and suggests the nearest name.
            log_factors[name], messages = _resolve_values(features, column)
            warnings += [f"rules.{name}: {message}" for message in messages]
    except QueryError as error:
        raise SettingsError(f"rules.{name}: {error}") from None
    frame = pl.DataFrame(log_factors).cast(pl.Float32)
    return RankingRules(
        frame.with_columns(features.catalogue[LISTING_ID]) if descriptions else frame,
        descriptions,
        settings.value_column,
        settings.exclude_cancelled,
        tuple(warnings),
    )


def replace_rules(model: Model, rules: RankingRules) -> Model:
    """Return `model` with `rules`, whose factors are also added to the retrieval scores.

    Retrieval then finds a boosted listing as it finds a popular one, at no cost per query.
    """
    index = model.index
    if rules.descriptions or model.rules.descriptions:
        offsets = rules.compute_score_offsets(model.features.listing_ids)
        index = rebuild_index_with_offsets(model.city, model.towers, index, offsets)
    result = replace(model, index=index, rules=rules)
    if "city" in vars(model):  # Rules do not affect the cached dataset.
        vars(result)["city"] = model.city
    return result


def get_listing_values(features: ListingFeatures, column: str) -> np.ndarray:
    """Return `column` by listing index, with the listed listings' median for an unknown value."""
    values = _get_finite_values(features, column)
    return values.fill_null(values.filter(features.is_listed).median() or 0).to_numpy()


def _resolve_boost(
    matcher: FilterMatcher, boost: Boost, is_listed: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return the log factor by listing index, and warnings."""
    mask, notices = matcher.match_filter(
        boost.where.model_copy(update={"include_unbookable": True})
    )
    warnings = [notice.message for notice in notices]
    if unknown_ids := matcher.find_unknown_ids([*(boost.where.only or ()), *boost.where.exclude]):
        warnings.append(f"There is no listing {format_names(unknown_ids)}.")
    if not mask.any():
        warnings.append("It matches no listing, so it has no effect.")
    elif mask[is_listed].all():
        warnings.append("It matches every listing, so it has no effect.")
    return mask * np.log(boost.factor), warnings


def _resolve_values(features: ListingFeatures, column: str) -> tuple[np.ndarray, list[str]]:
    """Return, by listing index, the log of the value relative to the median, and warnings."""
    if not features.catalogue[column].dtype.is_numeric():
        raise QueryError(f"The column {column} has values that are not numbers.")
    listed_values = _get_finite_values(features, column).filter(features.is_listed)
    positive_values = listed_values.filter(listed_values > 0).to_numpy()
    if not len(positive_values):
        raise QueryError(f"No listing has a positive value in the column {column}.")
    warnings = []
    if null_count := listed_values.null_count():
        warnings.append(
            f"{column} is unknown for {null_count:,} of {len(listed_values):,} listings, which "
            "get the median."
        )
    factors = get_listing_values(features, column) / np.median(positive_values)
    return np.log(factors.clip(min=MIN_VALUE_FACTOR)), warnings


def _get_finite_values(features: ListingFeatures, column: str) -> pl.Series:
    values = features.catalogue[column].cast(pl.Float64)
    return values.set(~values.is_finite().fill_null(True), None)


def _describe_boost(boost: Boost) -> str:
    conditions = boost.where.model_dump(mode="json", exclude_defaults=True)
    text = f"{boost.factor:g} times where {json.dumps(conditions, ensure_ascii=False)}"
    return text if len(text) <= MAX_DESCRIPTION_LENGTH else f"{text[:MAX_DESCRIPTION_LENGTH]}…"
