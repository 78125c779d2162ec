from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from revue_core.evaluation.column_leakage import check_column_leakage
from revue_core.evaluation.settings import EvaluationSettings


@pytest.fixture
def check_column(demo_model, split):
    """Check a column that is generated from each listing's training and test stay counts."""
    features = demo_model.features
    is_test = pl.col("date") >= split.cutoff
    counts = demo_model.stays.group_by("listing_id").agg(train=(~is_test).sum(), test=is_test.sum())
    counts = features.catalogue.join(counts, on="listing_id", how="left", maintain_order="left")
    train_counts, test_counts = counts.select("train", "test").fill_null(0).to_numpy().T

    def run_check(feature_type, generate_values):
        values = generate_values(np.random.default_rng(0), train_counts, test_counts)
        custom_features = replace(
            features,
            catalogue=features.catalogue.with_columns(pl.Series("my_column", values)),
            settings=features.settings.model_copy(update={feature_type: ("my_column",)}),
        )
        return check_column_leakage(custom_features, demo_model.stays, EvaluationSettings())

    return run_check


@pytest.mark.parametrize(
    ("feature_type", "generate_values"),
    [
        ("dense", lambda rng, train, test: rng.poisson(3 * test + 2)),
        ("dense", lambda rng, train, test: np.where(test > 1, np.nan, 1)),
        ("sparse", lambda rng, train, test: np.where(test > 2, "busy", "quiet")),
        (
            "sparse",
            lambda rng, train, test: [["wifi", "hot"] if count > 2 else ["wifi"] for count in test],
        ),
    ],
)
def test_column_derived_from_the_test_period_fails(check_column, feature_type, generate_values):
    result = check_column(feature_type, generate_values)
    assert not result.passed
    assert "my_column" in result.message


@pytest.mark.parametrize(
    ("feature_type", "generate_values"),
    [
        ("dense", lambda rng, train, test: rng.poisson(3 * train + 2)),
        ("dense", lambda rng, train, test: np.ones(len(train))),
        ("dense", lambda rng, train, test: [None] * len(train)),
        ("sparse", lambda rng, train, test: np.arange(len(train)).astype(str)),
    ],
)
def test_column_without_test_period_data_passes(check_column, feature_type, generate_values):
    assert check_column(feature_type, generate_values).passed


def test_check_passes_without_stays_before_the_cutoff(demo_model):
    features = demo_model.features
    custom_features = replace(
        features,
        catalogue=features.catalogue.with_columns(size=1.0, tag=pl.lit("a")),
        settings=features.settings.model_copy(update={"dense": ("size",), "sparse": ("tag",)}),
    )
    settings = EvaluationSettings(horizon_days=36_500)
    assert check_column_leakage(custom_features, demo_model.stays, settings).passed
