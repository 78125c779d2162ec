import shutil
from functools import lru_cache

import pytest
import yaml
from dagster._core.storage.event_log.sqlite import sqlite_event_log

from revue_core.data.demo import write_demo_city
from tests.assets.lake_helpers import run_cli


@pytest.fixture(autouse=True)
def unset_lake_environment(monkeypatch):
    for name in ("REVUE_LAKE", "REVUE_DATA", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session", autouse=True)
def reuse_database_engines():
    """Dagster creates an engine and compiles its SQL for each event: a fifth of a small run."""
    create_engine = sqlite_event_log.create_engine

    @lru_cache(8)
    def get_engine(url, poolclass, timeout):
        return create_engine(url, poolclass=poolclass, connect_args={"timeout": timeout})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            sqlite_event_log,
            "create_engine",
            lambda url, poolclass, connect_args: get_engine(url, poolclass, **connect_args),
        )
        yield


@pytest.fixture(scope="session")
def small_source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small-city")
    write_demo_city(directory, listings=80, guests=500)
    return directory


@pytest.fixture(scope="session")
def quick_settings(tmp_path_factory, tiny_models):
    """A settings file with tiny text models and few training steps."""
    embedding, sentiment = tiny_models
    settings = {
        "embedding": {"model": str(embedding)},
        "sentiment": {"model": str(sentiment), "sample_size": 40},
        "scoring": {"workers": 1},
        "towers": {"min_steps": 10},
        "triplets": {"hard_negatives": 20},
        "ranker": {"min_steps": 5},
    }
    file = tmp_path_factory.mktemp("settings") / "quick.yaml"
    file.write_text(yaml.safe_dump(settings))
    return file


@pytest.fixture(scope="session")
def trained_lake(tmp_path_factory, small_source, quick_settings):
    """A lake after one `revue run`. Tests that modify it use `lake`."""
    directory = tmp_path_factory.mktemp("trained") / "lake"
    assert run_cli(directory, "run", "--data", small_source, "--config", quick_settings) == 0
    return directory


@pytest.fixture
def lake(trained_lake, tmp_path):
    return shutil.copytree(trained_lake, tmp_path / "lake")
