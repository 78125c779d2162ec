import numpy as np
import polars as pl
import pytest

from revue_core import Recommender
from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.lake.erasure.from_models import erase_from_model
from revue_core.model.model import Model
from revue_core.settings import override_settings
from tests.model_helpers import fit_test_model, make_small_reference_settings


@pytest.mark.parametrize("preset", ["default", "reference"])
def test_erasure_removes_all_ids_and_keeps_other_guests_vectors(
    preset, full_dataset, demo_settings, tmp_path
):
    one_epoch = {"epochs": 1, "min_steps": 0}
    settings = demo_settings if preset == "default" else make_small_reference_settings()
    settings = override_settings(
        settings, towers=one_epoch, ranker=one_epoch, triplets={"max_trips": 300}
    )
    stays = full_dataset.stays[:2000]
    guests = stays["guest_id"].unique().sort()
    erased_ids = [*guests[:5], "s1-0", "s2-0"]
    # An event kind that only an erased guest has.
    kind = pl.when(guest_id=erased_ids[0]).then(pl.lit("enquiry")).otherwise("kind")
    events = full_dataset.events.with_columns(kind=kind)
    model = fit_test_model(
        full_dataset.features,
        stays,
        settings,
        events=events,
        cross_market_stays=full_dataset.cross_market_stays,
    )
    assert (model.city.guest_ids.get_indices(erased_ids) >= 0).all()

    save_artefact(erase_from_model(model, lambda ids: ids.is_in(erased_ids)), tmp_path)
    for file in tmp_path.rglob("*.parquet"):
        string_columns = pl.read_parquet(file).select(pl.col(pl.String))
        assert not any(column.is_in(erased_ids).any() for column in string_columns), file
    original_recommender = Recommender(model)
    erased_recommender = Recommender(load_artefact(Model, tmp_path))
    assert set(erased_recommender.recommend(erased_ids)["source"]) == {"popular"}
    vectors = (
        recommender.guest_vectors(guests[5:50])["vector"].to_numpy()
        for recommender in (original_recommender, erased_recommender)
    )
    np.testing.assert_allclose(*vectors, atol=0.05)
