from tests.data.conftest import snapshot_reader
from tests.features.conftest import full_dataset
from tests.releases.conftest import lake, publish

__all__ = ["full_dataset", "lake", "publish", "snapshot_reader"]
