import os

import pytest

from revue_core import Recommender, Settings
from revue_core.data.demo import write_demo_city
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.model.fit import fit_model
from revue_core.pipeline import prepare_training_data
from tests.tiny_models import write_tiny_models

pytest_plugins = ["tests.serving.fixtures"]
# Importing `revue_core` has disabled the telemetry of ReVue's own dependencies.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", MLFLOW_DISABLE_TELEMETRY="true")


@pytest.fixture(scope="session")
def demo_snapshot(tmp_path_factory):
    """The directory of the synthetic demo market's source files."""
    directory = tmp_path_factory.mktemp("demo")
    write_demo_city(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """The directories of a tiny embedding model and a tiny sentiment model."""
    return write_tiny_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def demo_settings(tiny_models):
    """The default settings, with the tiny text models and short training."""
    embedding_directory, sentiment_directory = tiny_models
    return Settings(
        embedding={"model": str(embedding_directory)},
        sentiment={"model": str(sentiment_directory)},
        towers={"min_steps": 40},
        ranker={"min_steps": 40},
        triplets={"max_trips": 3000},
    )


@pytest.fixture(scope="session")
def text_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def demo_dataset(demo_snapshot, demo_settings, text_cache):
    return InteractionDataset(*prepare_training_data(demo_snapshot, demo_settings, text_cache))


@pytest.fixture(scope="session")
def demo_model(demo_dataset, demo_settings):
    return fit_model(
        demo_dataset.features, demo_dataset.stays, demo_settings, demo_settings.compute
    )


@pytest.fixture(scope="session")
def recommender(demo_model):
    return Recommender(demo_model)
