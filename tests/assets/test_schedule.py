"""Killed runs, concurrent runs and the nightly schedule."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event

import httpx
import psutil
import pytest

from revue_assets.automation.instance import open_instance
from revue_assets.definitions import defs
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import RunOptions, merge_stored_options, persist_options
from revue_core.releases.loading import list_releases
from tests.assets import lake_helpers
from tests.assets.lake_helpers import (
    list_last_computed,
    list_runs,
    query_release,
    run_cli,
    write_changed_settings,
)
from tests.assets.processes import (
    TIMEOUT_SECONDS,
    find_free_port,
    read_until,
    start_process,
    wait_until,
)


def evaluate_nightly(lake, monkeypatch):
    monkeypatch.setenv("REVUE_LAKE", str(lake))
    with open_instance(Lake(lake)) as instance:
        return lake_helpers.evaluate_tick(defs, instance)


def test_killed_runs_leave_readers_consistent_and_the_next_run_completes(
    lake, quick_settings, tmp_path
):
    config_path = write_changed_settings(quick_settings, tmp_path, ranker={"linear_penalty": 500})
    old_results, stop_event, rng = query_release(lake), Event(), random.Random(0)

    def query_until_finished():
        results = set()
        while not stop_event.wait(0.2):
            results.add(tuple(query_release(lake)))
        return results

    with ThreadPoolExecutor() as executor:
        reader = executor.submit(query_until_finished)
        try:
            # The first kill occurs while a step holds the pool's only slot.
            for step in ("ranker ...", "release ...", "recommendations ..."):
                with start_process(lake, "revue", "run", "--config", config_path) as run:
                    read_until(run, step)
                    time.sleep(rng.uniform(0, 0.1))
            assert run_cli(lake, "run", "--config", config_path) == 0
        finally:
            stop_event.set()
    assert tuple(old_results) in reader.result() <= {tuple(old_results), tuple(query_release(lake))}
    assert len(list_releases(lake)) == 2
    assert all(run.is_finished for run in list_runs(lake))
    assert not list(lake.rglob(".draft-*"))


@pytest.mark.parametrize(
    "command", ["revue run", "dagster asset materialize -m revue_assets --select recommendations"]
)
def test_a_second_run_waits_for_the_lake_lock(lake, command):
    export = lake / "recommendations.parquet"
    export.unlink()
    with ExitStack() as first_run:
        first_run.enter_context(Lake(lake).acquire_lock())
        with start_process(lake, *command.split()) as second_run:
            read_until(second_run, "Waiting for another run")
            assert not export.exists()
            first_run.close()
            second_run.communicate()
    assert second_run.returncode == 0 and export.exists()


def test_skipped_tick_has_a_reason(lake, tmp_path, monkeypatch):
    assert "unchanged" in evaluate_nightly(lake, monkeypatch).skip_message
    assert "no source" in evaluate_nightly(tmp_path / "empty", monkeypatch).skip_message
    with Lake(lake).acquire_lock(), ThreadPoolExecutor() as executor:
        tick = executor.submit(evaluate_nightly, lake, monkeypatch).result()
        assert "Another run" in tick.skip_message


def test_missing_source_launches_a_run_to_report_the_failure(lake, monkeypatch):
    monkeypatch.setenv("REVUE_DATA", str(lake / "lost"))
    assert len(evaluate_nightly(lake, monkeypatch).run_requests) == 1


@pytest.mark.slow
def test_ui_daemon_runs_the_schedule_and_exits_on_sigterm(
    lake, quick_settings, tmp_path, monkeypatch
):
    config_path = write_changed_settings(quick_settings, tmp_path, export={"k": 3})
    persist_options(
        Lake(lake), merge_stored_options(Lake(lake), RunOptions(config=str(config_path)))
    )
    monkeypatch.setenv("REVUE_NIGHTLY_CRON", "* * * * *")
    port = find_free_port()

    def fetch_run_statuses():
        query = {"query": "{runsOrError {... on Runs {results {status}}}}"}
        with suppress(httpx.TransportError):
            response = httpx.post(f"http://127.0.0.1:{port}/graphql", json=query, trust_env=False)
            return [run["status"] for run in response.json()["data"]["runsOrError"]["results"]]

    with start_process(lake, "revue", "ui", "--port", port) as ui:
        wait_until(lambda: fetch_run_statuses() == ["SUCCESS", "SUCCESS"])
        children = ui.children(recursive=True)
        ui.send_signal(signal.SIGTERM)
        stderr = ui.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert "Traceback" not in stderr and stderr.count("recommendations: done") <= 1
    assert ui.returncode == 0
    wait_until(lambda: not any(map(is_alive, children)))
    assert list_runs(lake)[0].tags["dagster/schedule_name"] == "nightly"
    assert "settings changed" in list_runs(lake)[0].tags["revue/reason"]
    assert list_last_computed(lake) == ["recommendations", "experiment_report"]
    assert "unchanged" in evaluate_nightly(lake, monkeypatch).skip_message


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
