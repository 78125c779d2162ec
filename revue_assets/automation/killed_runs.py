"""Find the Dagster runs that own a market's lock, and clean up after those that were killed."""

import uuid

import dagster as dg

from revue_assets.asset_names import REFRESH_JOB
from revue_core.lake.layout import Lake

LOCK_OWNER_TAG = "revue/holder"
"""Run tag with the lock owner id of the launching command. Without it, the id is `run_id`."""


def create_refresh_owner() -> str:
    """Create the lock owner id of `revue refresh`, whose run may be in another instance."""
    return f"{REFRESH_JOB}-{uuid.uuid4().hex}"


def is_refresh_owner(instance: dg.DagsterInstance, lock_owner: str) -> bool:
    run = instance.get_run_by_id(lock_owner)
    return run.job_name.endswith(REFRESH_JOB) if run else lock_owner.startswith(REFRESH_JOB)


def mark_killed_runs_failed(instance: dg.DagsterInstance, lake: Lake) -> None:
    """Mark as failed each run whose process died while holding `lake.lock`."""
    for lock_owner in lake.lock.pop_dead_owners():
        tagged_runs = instance.get_runs(dg.RunsFilter(tags={LOCK_OWNER_TAG: lock_owner}))
        for run in filter(None, [*tagged_runs, instance.get_run_by_id(lock_owner)]):
            if not run.is_finished:
                instance.report_run_failed(run, "The run's process was killed.")
            instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
