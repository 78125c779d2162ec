"""Backward compatibility of lakes with history, two markets, a trial and an erased guest."""

import json
import tarfile
from pathlib import Path

import polars as pl
import pytest

from revue_core import Recommender
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import load_history
from tests.assets.lake_helpers import find_files_containing, read_last_metadata, run_cli
from tests.formats.write_markets_lake import MARKETS

ARCHIVES = sorted(Path(__file__).parent.glob("markets_format_*.tar.xz"))
PAIR_COLUMNS = ["guest_id", "listing_id"]


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def archive_directory(request, tmp_path):
    """The extracted archive, with the lake's absolute paths pointing into it."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    options = json.loads((tmp_path / "lake/markets/city/choices.json").read_text())
    original_directory = str(Path(options["data"]).parent)
    for file in tmp_path.rglob("choices.json"):
        file.write_text(file.read_text().replace(original_directory, str(tmp_path)))
    return tmp_path


def read_expected_results(archive_directory):
    return json.loads((archive_directory / "expected.json").read_text())


@pytest.mark.parametrize("market", MARKETS)
def test_live_release_keeps_its_scores(archive_directory, market):
    rows = read_expected_results(archive_directory)[market]["results"]
    expected = pl.DataFrame(rows, schema=[*PAIR_COLUMNS, "score"], orient="row")
    guests = expected["guest_id"].unique(maintain_order=True)
    actual = Recommender.open(archive_directory / "lake", market).recommend(guests)
    matches = expected.join(actual, on=PAIR_COLUMNS, suffix="_actual")
    assert len(matches) >= 0.98 * len(expected)
    assert matches["score_actual"].to_list() == pytest.approx(matches["score"].to_list(), abs=1e-4)


def test_run_keeps_history_text_cache_and_erasure(archive_directory):
    lake = archive_directory / "lake"
    expected = read_expected_results(archive_directory)
    history = load_history(Lake(lake, "city"))
    assert len(history.reviews) == expected["city"]["stay_count"]
    assert history.unlisted_stay_count > 0

    assert run_cli(lake, "run", "--market", "city") == 0
    assert len(Recommender.open(lake, "city").model.stays) == expected["city"]["stay_count"]
    embedding_metadata = read_last_metadata(lake)["listing_text_embeddings"]
    assert embedding_metadata["new_texts"] == 0 < embedding_metadata["cached_texts"]
    assert not find_files_containing(lake, str(expected["erased_guest"]))


@pytest.mark.slow
def test_trial_can_be_compared_and_promoted(archive_directory, capsys):
    lake = archive_directory / "lake"
    assert run_cli(lake, "compare", "live", "wide", "--market", "city") == 0
    assert "ranker.layers" in capsys.readouterr().out
    assert run_cli(lake, "promote", "wide", "--market", "city") == 0
    assert Recommender.open(lake, "city").model.ranker.settings.layers == (8, 4)
