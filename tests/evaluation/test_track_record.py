import polars as pl
import pytest

from revue_core import Settings
from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.evaluation.result import TOO_FEW_TEST_CASES
from revue_core.evaluation.track_record import TrackRecord, compute_track_record
from revue_core.releases.publishing import publish_release


@pytest.fixture(scope="module")
def manifest(refitted_recommender, tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    return publish_release(lake, refitted_recommender.model, Settings(), metrics={"ndcg@10": 0.5})


def test_track_record_matches_a_backtest_with_the_same_cutoff(
    refitted_recommender, manifest, demo_model, evaluation, tmp_path
):
    string_id_stays = demo_model.stays.cast({"guest_id": pl.String, "listing_id": pl.String})
    record = compute_track_record(refitted_recommender, manifest, string_id_stays)
    expected = evaluation.figures | {"backtest_ndcg@10": 0.5}
    assert record.metrics.items() <= expected.items()
    assert (record.start_date, record.out_of_catalogue_count) == (evaluation.cutoff, 0)
    assert "Its backtest gave 0.500" in record.summarise()
    for original in (record, TrackRecord()):
        save_artefact(original, tmp_path)
        assert load_artefact(TrackRecord, tmp_path) == original


def test_stays_at_new_listings_are_counted_but_not_scored(
    refitted_recommender, manifest, demo_model, evaluation
):
    new_listing_stays = demo_model.stays.with_columns(listing_id=pl.format("NEW-{}", "listing_id"))
    record = compute_track_record(refitted_recommender, manifest, new_listing_stays)
    assert (record.test_case_count, record.metrics["ndcg@10"]) == (0, None)
    assert record.out_of_catalogue_count == evaluation.trips + evaluation.repeat_guest_count
    assert TOO_FEW_TEST_CASES in record.summarise()


def test_no_later_stays_yield_no_metrics(refitted_recommender, manifest):
    record = compute_track_record(refitted_recommender, manifest, refitted_recommender.model.stays)
    assert "no stay yet" in record.summarise()
