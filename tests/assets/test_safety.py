"""Tests that a run preserves user files, leaks no password and publishes no unintended model."""

import base64
import shutil
import stat
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import polars as pl
import pytest

import revue_assets
from revue_core import RevueError
from revue_core.evaluation import backtest as backtest_module
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import read_options
from revue_core.releases.loading import list_releases, read_live_name
from revue_core.releases.publishing import roll_back_release
from tests.assets.lake_helpers import (
    find_files_containing,
    materialize,
    read_last_events,
    read_last_failure,
    read_last_metadata,
    run_cli,
    write_changed_source,
)

RANKER_OVERRIDE_ARGUMENTS = ("--set", "ranker.linear_penalty=500")


def test_lake_in_a_project_directory_leaves_user_files_unchanged(
    tmp_path, small_source, quick_settings, trained_lake, monkeypatch
):
    user_files = [
        "report.html",
        "assets/logo/a.png",
        "cache/pages/today/index",
        "dagster/notes.txt",
    ]
    user_files += [f"downloads/my-{number}/notes.txt" for number in range(1, 9)]
    for name in user_files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    shutil.copytree(small_source, tmp_path / "downloads" / "my-1", dirs_exist_ok=True)
    shutil.copytree(trained_lake / "cache", tmp_path / "cache", dirs_exist_ok=True)
    (tmp_path / "latest").symlink_to("downloads/my-1")
    monkeypatch.chdir(tmp_path)
    assert run_cli(".", "run", "--data", "latest", "--config", quick_settings) == 0
    assert [(tmp_path / name).read_text() for name in user_files] == ["mine"] * len(user_files)
    for private_name in ("releases", "recommendations.parquet"):
        assert not (tmp_path / private_name).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def test_conflicting_user_file_is_named_in_the_error(tmp_path, small_source, capsys):
    (tmp_path / "recommendations.parquet").write_text("mine")
    assert run_cli(tmp_path, "run", "--data", small_source) == 1
    assert "recommendations.parquet" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["recommendations.parquet"]


def test_new_lake_has_owner_only_permissions(trained_lake):
    assert stat.S_IMODE(trained_lake.stat().st_mode) == 0o700


class BasicAuthHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3cret").decode():
            return super().send_head()
        return self.send_error(401)

    def log_message(self, *arguments):
        pass


def test_a_password_is_used_and_never_stored(lake, small_source, capsys):
    handler = partial(BasicAuthHandler, directory=small_source)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/"
        exit_status = run_cli(lake, "run", "--data", f"http://me:s3cret@{address}")
        server.shutdown()
    assert exit_status == 0 and read_options(Lake(lake).options).data == f"http://{address}"
    assert not find_files_containing(lake, "s3cret") and "s3cret" not in capsys.readouterr().err


@pytest.mark.parametrize("exists", [False, True])
def test_unread_source_is_neither_published_nor_persisted(lake, small_source, tmp_path, exists):
    other_source, live_name = tmp_path / "other", read_live_name(lake)
    if exists:
        write_changed_source(
            small_source, other_source, lambda rows: rows.with_columns(name=pl.lit("Other"))
        )
    config = {"resources": {"lake": {"config": {"data": str(other_source)}}}}
    assert materialize(lake, "release", config) == 1
    assert str(other_source) in read_last_failure(lake)
    assert list_releases(lake) == [live_name]
    assert read_options(Lake(lake).options).data == str(small_source)


def test_invalid_launchpad_value_fails_before_any_step(lake):
    assert materialize(lake, "*", {"ops": {"ranker": {"config": {"ranker": {"epochs": 0}}}}}) == 1
    events = read_last_events(lake)
    assert not any(event.is_step_failure or event.is_step_start for event in events)
    assert "ranker.epochs" in str([event.event_specific_data for event in events])


def test_rollback_during_a_run_prevents_publishing(lake, monkeypatch, capsys):
    first_release, backtest = read_live_name(lake), backtest_module.backtest
    assert run_cli(lake, "run", *RANKER_OVERRIDE_ARGUMENTS) == 0
    assert read_last_metadata(lake)["release"]["replaces"] == first_release

    def roll_back_then_backtest(*arguments, **options):
        roll_back_release(lake)
        return backtest(*arguments, **options)

    monkeypatch.setattr(backtest_module, "backtest", roll_back_then_backtest)
    assert run_cli(lake, "run", "--set", "ranker.seed=3") == 1
    assert "nothing was published" in capsys.readouterr().err
    assert read_live_name(lake) == first_release and len(list_releases(lake)) == 2
    assert read_options(Lake(lake).options).changes == {"ranker.linear_penalty": 500}


def test_build_definitions_rejects_a_url_with_a_password():
    with pytest.raises(RevueError, match="password"):
        revue_assets.build_definitions(data="http://me:s3cret@127.0.0.1/")
