"""Give a trained model newer data, with no training."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from revue_core.data.calendar import Calendar
from revue_core.data.columns import COMMENTS, DATE, GUEST_ID, KIND, LANGUAGE, LISTING_ID, STARS
from revue_core.data.ids import UNKNOWN_INDEX, unify_id_dtype
from revue_core.data.stays import build_stays
from revue_core.features.feature_refresh import refresh_listing_features
from revue_core.features.guest_id_map import select_event_kinds
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING, ListingFeatures
from revue_core.model.model import Model
from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.retrieval.collaborative import compute_collaborative_vectors
from revue_core.retrieval.fixed_encodings import fit_encoding_basis
from revue_core.retrieval.index_building import build_index, update_graph
from revue_core.retrieval.retrieval_artefacts import COLLABORATIVE_TABLE, Towers
from revue_core.text.settings import CleaningSettings

GUEST_TABLE_SUFFIX = f".of_{GUEST_ID}.weight"


def refresh_model(
    model: Model,
    listings: pl.DataFrame,
    stays: pl.DataFrame,
    events: pl.DataFrame,
    cross_market_stays: pl.DataFrame,
    calendar: Calendar,
    cleaning: CleaningSettings = CleaningSettings(),  # noqa: B008
) -> Model:
    """Return a model with the weights of `model`, and the given tables in place of its own.

    New and changed listings get their vectors from the listing tower. Popularity and the
    collaborative vectors, which are statistics and not weights, are computed from the new stays.

    Args:
        model: A trained or refreshed model.
        listings: All listings with their raw texts, as in `History.listings`.
        stays: All stays, as in `History.reviews` or `Model.stays`. A stay without `stars` keeps
            those that it has in `model`. No review text is scored.
        events: All events. Those of a kind that `model` has no weight for are ignored.
        cross_market_stays: The guests' stays in other markets.
        calendar: The nights on which each listing is available.
        cleaning: The text filters that `model` was trained with.

    Raises:
        SettingsError: If `listings` lacks a column that `model` reads.
        SourceError: If no listing is listed, or there is no stay.
    """
    features = refresh_listing_features(model.features, listings, cleaning)
    id_dtype = features.catalogue[LISTING_ID].dtype
    stays = _carry_over_scores(stays.cast({LISTING_ID: id_dtype}), model.stays)
    features = _mask_untrained_ids(features, stays, model)
    events = _restrict_event_kinds(events, model)
    dataset = InteractionDataset(features, stays, events)
    replace_data = partial(
        replace,
        model,
        features=features,
        stays=stays,
        events=events,
        cross_market_stays=cross_market_stays,
        calendar=calendar,
    )
    if dataset.digest == model.towers.dataset_digest:
        return replace_data()

    towers = _rebind_towers(model.towers, dataset)
    basis = towers.encoding_basis or fit_encoding_basis(model.city, towers.settings)
    towers = replace(towers, encoding_basis=basis.add_hosts(dataset))
    if towers.has_collaborative:
        dim = towers.settings.collaborative_dim
        vectors = compute_collaborative_vectors(dataset, dim, dataset.as_of_day)
        towers = replace(towers, weights=towers.weights | {COLLABORATIVE_TABLE: vectors})
    exact_index = build_index(dataset, towers, model.index.settings, with_graph=False)
    new_indices = dataset.listing_ids.get_indices(model.features.listing_ids.ids)
    return replace_data(
        towers=towers,
        index=update_graph(dataset, towers, exact_index, model.index, new_indices),
        ranker=_rebind_ranker(model.ranker, dataset, towers),
    )


def replace_interactions(model: Model, stays: pl.DataFrame, events: pl.DataFrame) -> Model:
    """Return `model` with new `stays` and `events`. Only guest id embeddings are reindexed."""
    events = _restrict_event_kinds(events, model)
    dataset = InteractionDataset(model.features, stays, events)
    towers = _rebind_towers(model.towers, dataset)
    return replace(
        model,
        stays=stays,
        events=events,
        towers=towers,
        index=replace(model.index, towers_digest=towers.digest),
        ranker=_rebind_ranker(model.ranker, dataset, towers),
    )


def _carry_over_scores(stays: pl.DataFrame, scored_stays: pl.DataFrame) -> pl.DataFrame:
    """Build stays whose missing stars and languages are those in `scored_stays`.

    A column that only `scored_stays` has is added as null, since the ranker reads its features.
    """
    key = [GUEST_ID, DATE, LISTING_ID]
    rows = stays.drop(COMMENTS, strict=False).with_columns(
        pl.lit(None, dtype).alias(name)
        for name, dtype in scored_stays.schema.items()
        if name not in stays
    )
    rows, scores = unify_id_dtype(GUEST_ID, rows, scored_stays.select(*key, STARS, LANGUAGE))
    rows, scores = unify_id_dtype(LISTING_ID, rows, scores)
    rows = rows.join(scores, on=key, how="left", suffix="_scored").with_columns(
        pl.coalesce(name, f"{name}_scored").cast(scores[name].dtype) for name in (STARS, LANGUAGE)
    )
    return build_stays(rows.cast({name: stays[name].dtype for name in (GUEST_ID, LISTING_ID)}))


def _mask_untrained_ids(
    features: ListingFeatures, stays: pl.DataFrame, model: Model
) -> ListingFeatures:
    """Keep a listing's id embedding unused after its first stay, since training never saw one."""
    if LISTING_ID not in features.sparse:
        return features
    old_indices = model.features.listing_ids.get_indices(features.listing_ids.ids)
    old_codes = model.features.sparse[LISTING_ID][old_indices]
    ids = features.listing_ids.ids
    had_stay = ids.is_in(model.stays[LISTING_ID].cast(ids.dtype).implode()).to_numpy()
    has_stay = ids.is_in(stays[LISTING_ID].implode()).to_numpy()
    is_untrained = (old_indices == UNKNOWN_INDEX) | (has_stay & ~had_stay)
    codes = np.where(is_untrained[:, None], PADDING, old_codes)
    return replace(features, sparse=features.sparse | {LISTING_ID: codes})


def _restrict_event_kinds(events: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Give each kind the weight index that it has in `model`, even if it has no event left."""
    constants = model.features.constants
    kinds = select_event_kinds(model.events, constants)
    if select_event_kinds(events, constants) == kinds:
        return events
    return events.with_columns(pl.col(KIND).cast(pl.String).cast(pl.Enum(kinds), strict=False))


def _rebind_towers(towers: Towers, dataset: InteractionDataset) -> Towers:
    return replace(_reindex_guest_table(towers, dataset), dataset_digest=dataset.digest)


def _rebind_ranker(ranker: Ranker, dataset: InteractionDataset, towers: Towers) -> Ranker:
    return replace(_reindex_guest_table(ranker, dataset), towers_digest=towers.digest)


def _reindex_guest_table[Stage: (Towers, Ranker)](
    stage: Stage, dataset: InteractionDataset
) -> Stage:
    """Reindex the guest embedding table to the guests of `dataset`, with zeros for new ones."""
    table_names = [name for name in stage.weights if name.endswith(GUEST_TABLE_SUFFIX)]
    if not table_names:
        return stage
    is_guest = pl.col("table") == GUEST_ID
    guests = dataset.guest_ids.ids.cast(pl.String).to_frame("value")
    old_vocabulary = stage.vocabularies.filter(is_guest).with_row_index("row")
    old_indices = guests.join(old_vocabulary, on="value", how="left", maintain_order="left")["row"]
    is_in_vocabulary = old_indices.is_not_null().to_numpy()[:, None]
    weights = {
        name: stage.weights[name][old_indices.fill_null(0).to_numpy()] * is_in_vocabulary
        for name in table_names
    }
    vocabulary = guests.select(pl.lit(GUEST_ID).alias("table"), "value")
    vocabularies = pl.concat([stage.vocabularies.filter(~is_guest), vocabulary])
    return replace(stage, weights=stage.weights | weights, vocabularies=vocabularies)
