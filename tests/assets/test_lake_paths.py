"""Tests of special characters in lake paths, and of restoring the documented backup."""

import re
import shutil
from pathlib import Path

from revue_core import Recommender
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import read_options
from revue_core.lake.stored_history import load_history
from revue_core.releases.loading import list_releases, read_live_version
from revue_core.releases.market_directories import list_markets
from tests.assets.lake_helpers import query_release, run_cli
from tests.releases.guest_data import find_tables_with_guest

DOCS_PATH = Path(__file__).parents[2] / "docs" / "pipeline.md"


def test_glob_characters_in_paths_are_literal(trained_lake, small_source, tmp_path):
    directory = tmp_path / "a [1] * {b,c} #"
    lake = shutil.copytree(trained_lake, directory / "lake")
    source, target = shutil.copytree(small_source, directory / "s?"), directory / "t?"
    guest = Recommender.open(lake).guests(min_stays=3)[0]
    assert run_cli(lake, "run", "--data", source, "--set", f"releases.publish_to='{target}'") == 0
    assert run_cli(lake, "forget", guest) == 0
    assert not find_tables_with_guest(directory, guest)
    assert read_live_version(target) == read_live_version(lake)
    assert run_cli(lake, "rollback", list_releases(lake)[0]) == run_cli(lake, "releases") == 0
    assert list(tmp_path.iterdir()) == [directory]


def test_a_lake_path_that_dagster_cannot_use_is_rejected(lake, tmp_path, capsys):
    renamed_lake = lake.rename(tmp_path / "lake?")
    assert run_cli(renamed_lake, "run", "--set", "export.k=3") == 1
    assert "contains `?`" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [renamed_lake]


def test_a_lake_restored_from_the_documented_backup_is_complete(lake, tmp_path):
    assert run_cli(lake, "forget", Recommender.open(lake).guests(min_stays=3)[0]) == 0
    for name in ("releases", "history"):
        shutil.copytree(lake / name, lake / "markets" / "away" / name)
    (lake / "MARKET").write_text("home")

    advice = re.search(r"^Back up (.*?)\.\s", DOCS_PATH.read_text(), re.MULTILINE | re.DOTALL)[1]
    restored = tmp_path / "restored"
    restored.mkdir()
    for name in re.findall("`(.*?)`", advice):
        if (lake / name).exists():
            (shutil.copytree if name.endswith("/") else shutil.copy)(lake / name, restored / name)

    assert list_markets(restored) == ["away", "home"]
    assert read_options(Lake(restored).options) == read_options(Lake(lake).options)
    assert (restored / "forgotten.json").read_text() == (lake / "forgotten.json").read_text()
    for market in ("away", "home"):
        actual, expected = Lake(restored, market), Lake(lake, market)
        assert list_releases(actual.directory) == list_releases(expected.directory)
        assert load_history(actual, True).reviews.equals(load_history(expected, True).reviews)
    assert query_release(restored / "markets" / "away") == query_release(lake / "markets" / "away")

    for name in ("releases", "history"):  # Simulate a lake created with named markets.
        shutil.rmtree(restored / name)
    Lake(restored).create()
