"""Tests of runs with the multiprocess executor."""

import dagster as dg
import pytest

from revue_assets.automation.instance import open_instance
from revue_assets.definitions import definitions_on
from revue_core.lake.layout import Lake


def build_multiprocess_job():
    return definitions_on(dg.multiprocess_executor).resolve_job_def("retrain")


@pytest.mark.slow
def test_listings_and_reviews_are_cleaned_concurrently(lake):
    for stage in (lake / "cache").glob("*-cleaning"):
        stage.rename(stage.with_suffix(".gone"))  # Cache misses slow down each step.
    config = {
        "resources": {"lake": {"config": {"folder": str(lake)}}},
        "execution": {"config": {"max_concurrent": 2}},
    }
    selection = [dg.AssetKey("clean_listings"), dg.AssetKey("clean_reviews")]
    with open_instance(Lake(lake)) as instance:
        job = dg.reconstructable(build_multiprocess_job)
        result = dg.execute_job(job, instance, config, asset_selection=selection)
        logs = instance.all_logs(result.run_id)
    assert result.success
    # Each step logs these lines while it holds the lock.
    start_times = [entry.timestamp for entry in logs if entry.user_message.endswith(" ...")]
    end_times = [entry.timestamp for entry in logs if ": done in" in entry.user_message]
    assert len(start_times) == 2 and max(start_times) < min(end_times)
