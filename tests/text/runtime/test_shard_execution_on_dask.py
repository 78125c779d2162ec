import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

from revue_core.common.errors import SettingsError
from revue_core.text.clean import clean_reviews
from revue_core.text.embed import embed_listings
from revue_core.text.sentiment import score_reviews
from revue_core.text.settings import CleaningSettings, ScoringSettings, SentimentSettings
from tests.text.sample_frames import build_cleaned_listings, build_reviews, generate_texts


@pytest.fixture(scope="module")
def dask_client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def dask_scoring(dask_client):
    return ScoringSettings(dask_address=dask_client.scheduler.address)


@pytest.mark.slow
def test_dask_results_match_local_results(dask_scoring, embedding_settings):
    raw_reviews = build_reviews(generate_texts(50), "comments")
    assert_frame_equal(
        clean_reviews(raw_reviews, CleaningSettings(), scoring=dask_scoring).rows,
        clean_reviews(raw_reviews, CleaningSettings()).rows,
    )
    listings = build_cleaned_listings(name=generate_texts(1200))
    assert np.array_equal(
        embed_listings(listings, embedding_settings, scoring=dask_scoring).vectors["name"],
        embed_listings(listings, embedding_settings).vectors["name"],
    )


def test_model_load_error_propagates_from_workers(dask_scoring, tmp_path):
    settings = SentimentSettings(model=str(tmp_path))
    with pytest.raises(SettingsError, match="Cannot load the text model"):
        score_reviews(build_reviews(["ok"]), settings, scoring=dask_scoring)


@pytest.mark.slow
def test_killed_worker_does_not_change_results(
    dask_client, dask_scoring, sentiment_settings, tmp_path
):
    reviews = build_reviews(generate_texts(8000))
    settings = sentiment_settings.model_copy(update={"mode": "exact"})
    worker_pid, _ = dask_client.run(lambda: psutil.Process().pid).values()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            score_reviews, reviews, settings, cache=tmp_path, scoring=dask_scoring
        )
        while not (future.done() or list(tmp_path.glob("*/*/shard-*"))):
            time.sleep(0.005)
        psutil.Process(worker_pid).kill()
        assert not future.done()
    expected = score_reviews(reviews, settings).rows
    assert_frame_equal(future.result().rows, expected, check_exact=True)


def test_malformed_scheduler_address_is_rejected():
    scoring = ScoringSettings(dask_address="unknown-scheme://scheduler")
    with pytest.raises(SettingsError, match="unknown-scheme://scheduler"):
        clean_reviews(build_reviews(["ok"], "comments"), CleaningSettings(), scoring=scoring)
