"""A refresh of each release of an older format keeps its weights' meaning."""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from revue_core import Recommender
from revue_core.releases.loading import list_releases, locate_release
from revue_core.releases.manifest import read_manifest
from tests.assets.lake_helpers import run_cli, write_changed_source

NEW_LISTING = 987_654_321


def add_copy_of_first_listing(rows):
    return pl.concat([rows, rows[:1].with_columns(id=pl.lit(str(NEW_LISTING)))])


@pytest.mark.slow
@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("format_*.tar.xz")), ids=lambda path: path.name
)
def test_new_listing_is_encoded_like_its_trained_copy(archive, tmp_path):
    with tarfile.open(archive) as file:
        file.extractall(tmp_path, filter="data")
    lake = tmp_path / "lake"
    source = write_changed_source(tmp_path / "dump", tmp_path / "next", add_copy_of_first_listing)
    original_id = pl.read_csv(source / "listings.csv")["id"][0]
    for name in list_releases(lake):
        assert run_cli(lake, "rollback", name) == 0
        trained = Recommender.open(lake).model.features
        assert (
            run_cli(lake, "refresh", "--data", source, "--config", tmp_path / "default.yaml") == 0
        )
        assert read_manifest(locate_release(lake)).refresh_of == name
        refreshed = Recommender.open(lake)
        features = refreshed.model.features
        (old_index,) = trained.listing_ids.get_indices(original_id)
        (new_index,) = features.listing_ids.get_indices(NEW_LISTING)
        np.testing.assert_allclose(features.dense[new_index], trained.dense[old_index], atol=1e-5)
        np.testing.assert_allclose(features.text[new_index], trained.text[old_index], atol=0.02)
        assert len(refreshed.similar(NEW_LISTING)) == 10
