from dataclasses import replace

import polars as pl

from revue_core import Settings
from revue_core.releases.loading import list_releases
from revue_core.releases.publishing import prune_releases, publish_release, roll_back_release


def test_refreshes_are_pruned_apart_from_trained_releases(demo_model, tmp_path):
    def publish(number, base=None):
        catalogue = demo_model.features.catalogue.with_columns(rating=pl.lit(float(number)))
        model = replace(demo_model, features=replace(demo_model.features, catalogue=catalogue))
        return publish_release(tmp_path, model, Settings(), refreshed_release=base)

    manifests = [publish(0), publish(1), publish(2)]
    roll_back_release(tmp_path, manifests[0].name)
    for number in range(3, 7):
        manifests.append(publish(number, manifests[-1] if number > 3 else manifests[0]))
    names = [manifest.name for manifest in manifests]
    assert manifests[-1].refresh_of == names[0]

    assert prune_releases(tmp_path, keep=2, keep_refreshes=3) == [names[3]]
    prune_releases(tmp_path, keep=1, keep_refreshes=1)
    assert list_releases(tmp_path) == [names[0], names[2], names[5], names[6]]
    files = (path for path in (tmp_path / "releases" / names[6]).rglob("*") if path.is_file())
    unshared_names = {path.name for path in files if path.stat().st_nlink == 1}
    assert unshared_names == {"catalogue.parquet", "manifest.json"}
