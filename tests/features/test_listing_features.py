import numpy as np
import polars as pl
import pytest

from revue_core import RevueError
from revue_core.features.listing_features import build_listing_features
from revue_core.features.settings import FeatureSettings
from revue_core.pipeline import prepare_training_data
from revue_core.settings import override_settings
from revue_core.text.text_encoder import ListingEmbeddings
from tests.model_helpers import fit_test_model


def encode_listings(dataset, settings=None, **columns):
    """Encode the first four listings of `dataset`, without texts and with `columns` replaced."""
    listings = dataset.features.catalogue.head(4).with_columns(**columns)
    embeddings = ListingEmbeddings(listings.select("listing_id"), {}, dataset.features.encoder)
    feature_settings = FeatureSettings(text=(), **(settings or {}))
    return build_listing_features(listings, embeddings, feature_settings)


@pytest.mark.parametrize("prices", [[None] * 4, [0, 80, 527_000, None], [50] * 4])
def test_dense_features_are_finite_for_null_outlier_and_constant_prices(demo_dataset, prices):
    features = encode_listings(demo_dataset, price=pl.Series(prices, dtype=pl.Float64))
    assert np.isfinite(features.dense).all()


def test_list_column_keeps_its_most_frequent_values(demo_dataset):
    amenities = pl.Series([["Wifi", "TV"], ["Wifi", "Harp", "TV"], [], ["Wifi"]])
    settings = {"sparse": ("amenities",), "max_list_values": 2}
    features = encode_listings(demo_dataset, settings, amenities=amenities)
    assert features.vocabularies["value"].to_list() == ["TV", "Wifi"]
    assert features.sparse["amenities"].tolist() == [[0, 1], [0, 1], [-1, -1], [1, -1]]


@pytest.mark.parametrize(
    ("value", "dtype"), [(None, pl.String), (None, pl.Int64), ([], pl.List(pl.String))]
)
def test_column_without_values_is_all_padding(demo_dataset, value, dtype):
    brands = pl.Series([value] * 4, dtype=dtype)
    features = encode_listings(demo_dataset, {"sparse": ("brand",)}, brand=brands)
    assert features.vocabularies.is_empty()
    assert features.sparse["brand"].tolist() == [[-1]] * 4


@pytest.mark.parametrize("values", [[True, None, False, True], [2.5, None, -1.0, 2.5]])
def test_boolean_and_float_columns_can_be_sparse(demo_dataset, values):
    features = encode_listings(demo_dataset, {"sparse": ("brand",)}, brand=pl.Series(values))
    assert features.sparse["brand"].tolist() == [[1], [-1], [0], [1]]


def test_string_column_is_rejected_as_a_dense_feature(demo_dataset):
    with pytest.raises(RevueError, match="room_type is not numeric"):
        encode_listings(demo_dataset, {"dense": ("room_type",)})


def test_repr_is_a_short_summary(demo_dataset):
    summary = repr(demo_dataset.features)
    assert summary.startswith(f"ListingFeatures(listings={demo_dataset.listing_count}, ")
    assert len(summary) < 300


def test_custom_columns_become_features_through_settings_alone(
    demo_snapshot, demo_settings, text_cache, tmp_path
):
    listings = pl.read_csv(demo_snapshot / "listings.csv.gz", infer_schema=False)
    floor = pl.int_range(pl.len()) % 5
    listings.with_columns(
        floor=floor, view=pl.format("side {}", floor), rules=pl.lit("Please keep the garden tidy")
    ).write_csv(tmp_path / "listings.csv")
    (demo_snapshot / "reviews.csv.gz").copy_into(tmp_path)
    custom_columns = {"sparse": ("view",), "dense": ("floor",), "text": ("rules",)}
    settings = override_settings(demo_settings, features=custom_columns)

    model = fit_test_model(*prepare_training_data(tmp_path, settings, text_cache), settings)

    assert {"same_view", "floor_gap"} <= set(model.ranker.feature_names)
    assert model.features.text.shape[1] == settings.features.text_dim
