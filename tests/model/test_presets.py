"""End-to-end properties of models that are trained with the default and reference presets."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest

from revue_core import Filter, Recommender, RevueError
from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.data.demo import invent_city
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.model.model import Model
from revue_core.pipeline import prepare_training_data
from revue_core.ranking.negative_mining import mine_triplets
from revue_core.retrieval.index_building import build_index
from revue_core.retrieval.tower_training import train_towers
from revue_core.settings import override_settings
from tests.model_helpers import (
    duplicate_listing,
    fit_test_model,
    has_same_weights,
    make_small_reference_settings,
)

NO_FILTER = Filter(include_unbookable=True)


@pytest.fixture(scope="module", params=["default", "reference"])
def settings(request, demo_settings):
    return demo_settings if request.param == "default" else make_small_reference_settings()


@pytest.fixture(scope="module")
def model(settings, demo_snapshot, demo_settings, demo_model, text_cache):
    if settings is demo_settings:
        return demo_model
    # Use the preset's features with the tiny text models.
    data_settings = demo_settings.model_copy(update={"features": settings.features})
    features, stays = prepare_training_data(demo_snapshot, data_settings, text_cache)
    return fit_test_model(features, stays, settings)


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("attribute", ["area", "theme"])
@pytest.mark.slow
def test_retrieval_and_ranking_recover_the_ground_truth_preferences(model, attribute, rerank):
    ground_truth = invent_city()
    recommender = Recommender(model)
    results = (
        recommender.recommend(recommender.guests(min_stays=3), rerank=rerank)
        .join(ground_truth.guest_preferences, on="guest_id")
        .join(ground_truth.listing_attributes, on="listing_id")
    )
    preferred_values = results[attribute]
    recommended_values = results[f"{attribute}_right"]
    shuffled_match_rate = (preferred_values == recommended_values.shuffle(0)).mean()
    assert (preferred_values == recommended_values).mean() > 1.8 * shuffled_match_rate


def test_cold_start_listing_ranks_highest_for_guests_who_match_its_features(model, settings):
    features = model.features
    ground_truth = invent_city()
    preferences = ground_truth.guest_preferences
    cold_index = int(np.flatnonzero(~np.isin(features.ids, model.stays["listing_id"]))[0])
    most_popular_by_area = (
        model.stays.join(ground_truth.listing_attributes, on="listing_id")
        .group_by("area")
        .agg(pl.col("listing_id").mode().min())
    )
    for area, listing_id in most_popular_by_area.sort("area").head(2).iter_rows():
        source_index = int(np.searchsorted(features.ids, listing_id))
        new_features = duplicate_listing(features, cold_index, source_index)
        dataset = InteractionDataset(new_features, model.stays)
        # Keep the weights, so that only the cold-start listing's features differ.
        towers = replace(model.towers, dataset_digest=dataset.digest)
        ranker = replace(model.ranker, towers_digest=towers.digest)
        index = build_index(dataset, towers, settings.index)
        recommender = Recommender(Model(new_features, model.stays, towers, index, ranker))

        results = recommender.recommend(
            recommender.guests(min_stays=3), dataset.listing_count, NO_FILTER
        )
        cold_results = results.filter(listing_id=features.ids[cold_index])
        top_guests = cold_results.sort("rank", "guest_id").head(40).join(preferences, on="guest_id")
        base_rate = (preferences["area"] == area).mean()
        assert (top_guests["area"] == area).mean() > 2 * base_rate


def test_recommendations_are_unchanged_after_saving_and_loading(model, tmp_path):
    save_artefact(model, tmp_path)
    original = Recommender(model)
    loaded = Recommender(load_artefact(Model, tmp_path))
    assert loaded.recommend(loaded.guests(min_stays=4)).equals(
        original.recommend(original.guests(min_stays=4))
    )
    suffixes = {path.suffix for path in tmp_path.rglob("*.*")}
    assert suffixes <= {".parquet", ".safetensors", ".json", ".faiss", ".onnx"}


def test_training_is_deterministic(model, settings):
    assert has_same_weights(fit_test_model(model.features, model.stays, settings), model)


def test_cold_start_guest_gets_listings_in_the_area_of_their_stays(model, settings):
    recommender = Recommender(model)
    attributes = invent_city().listing_attributes
    same_area_fractions = []
    for (area,), listings in attributes.group_by("area"):
        stay_ids = listings["listing_id"].head(3)
        results = recommender.recommend_for_stays(stay_ids).join(attributes, on="listing_id")
        assert len(results) == 10
        assert not set(results["listing_id"]) & set(stay_ids)
        same_area_fractions.append((results["area"] == area).mean())
    area_count = len(same_area_fractions)
    assert np.mean(same_area_fractions) > 2 / area_count
    if settings.towers.guest == "history":  # An id tower is never trained on pooled stays.
        assert np.mean(same_area_fractions) >= 0.5


@pytest.mark.parametrize("guest_ids", [[1], [1, 2, 3], [1, 1, 2]])
def test_model_trained_on_up_to_three_stays_returns_full_lists(model, settings, guest_ids):
    stay_count = len(guest_ids)
    stays = model.stays.head(stay_count).with_columns(
        guest_id=pl.Series(guest_ids),
        listing_id=model.features.ids[:stay_count],
        date=pl.Series([date(2024, 1, 1 + day) for day in range(stay_count)]),
    )
    results = Recommender(fit_test_model(model.features, stays, settings)).recommend([1, 99])
    assert results["source"].to_list() == ["personal"] * 10 + ["popular"] * 10
    assert results["score"].is_finite().all()


def test_parts_from_different_training_runs_are_rejected(model, settings):
    dataset = InteractionDataset(model.features, model.stays)
    other_settings = override_settings(settings, towers={"seed": 1, "epochs": 1})
    other_towers = train_towers(dataset, other_settings.towers, settings.compute)
    other_index = build_index(dataset, other_towers, settings.index)
    with pytest.raises(RevueError, match="index was built from other towers"):
        mine_triplets(dataset, other_towers, model.index, settings.triplets, settings.compute)
    with pytest.raises(RevueError, match="ranker was trained on other towers"):
        replace(model, towers=other_towers, index=other_index)
    with pytest.raises(RevueError, match="other stays"):
        Recommender(replace(model, stays=model.stays.head(-1)))
