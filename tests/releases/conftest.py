import pytest

from revue_core import Settings
from revue_core.releases.publishing import publish_release


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def publish(lake, demo_model):
    """A function that publishes the demo model with `report`, and returns the release's name."""

    def publish_demo_model(report, directory=lake, **options):
        return publish_release(
            directory, demo_model, Settings(), report=str(report), **options
        ).name

    return publish_demo_model
