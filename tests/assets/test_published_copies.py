"""Tests of mirrors at `releases.publish_to`: ownership, repair and guest erasure."""

import errno
import json
import shutil

import polars as pl
import pytest

import revue_assets
from revue_assets.automation.instance import open_instance
from revue_core import Recommender, RevueError, Settings
from revue_core.common import files
from revue_core.lake.erasure import from_releases
from revue_core.lake.erasure.erased_guests import read_erased_guests
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.published_copies import erase_from_targets
from revue_core.lake.run_config import RunConfig
from revue_core.releases.loading import (
    list_releases,
    read_live_name,
    read_live_version,
    read_release,
)
from revue_core.releases.mirroring import mirror_releases
from revue_core.releases.publishing import publish_release, roll_back_release
from tests.assets.lake_helpers import evaluate_tick, find_files_containing, run_cli


@pytest.fixture(scope="module")
def published_template(trained_lake, tmp_path_factory):
    """A directory with a lake of two releases and its target, and a snapshot of that directory."""
    directory = tmp_path_factory.mktemp("published") / "site"
    lake = shutil.copytree(trained_lake, directory / "lake")
    publish_to = f"releases.publish_to={directory / 'target'}"
    assert run_cli(lake, "run", "--set", publish_to, "--set", "ranker.linear_penalty=500") == 0
    return directory, shutil.copytree(directory, directory.with_name("snapshot"))


@pytest.fixture
def lake(published_template):
    """The snapshot, restored into the same root directory, whose inode identifies the lake."""
    directory, snapshot = published_template
    for path in [*(directory / "lake").iterdir(), *directory.iterdir()]:
        if path != directory / "lake":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(snapshot, directory, dirs_exist_ok=True)
    return directory / "lake"


@pytest.fixture
def target(lake):
    return lake.with_name("target")


@pytest.fixture
def guest(lake):
    return str(Recommender.open(lake).guests(min_stays=3)[0])


def get_exported_releases(lake):
    return set(pl.read_parquet(lake / "recommendations.parquet", glob=False)["release"])


def convert_to_format_3(lake, target):
    """Remove the state that lakes of format 3 and earlier lack."""
    (lake / "published.json").unlink(missing_ok=True)
    uploads_file = target / "releases" / "uploads.json"
    uploads = json.loads(uploads_file.read_text())
    uploads_file.write_text(json.dumps({"lake": uploads["lake"], "files": uploads["files"]}))


@pytest.mark.parametrize("is_format_3", [False, True])
def test_a_copied_lake_never_writes_to_the_target(
    lake, target, guest, tmp_path, capsys, is_format_3
):
    if is_format_3:
        convert_to_format_3(lake, target)
    lake_copy, expected = shutil.copytree(lake, tmp_path / "copy"), files.compute_checksums(target)
    for command in (["rollback"], ["run"], ["forget", guest]):
        exit_status = run_cli(lake_copy, *command)
        assert files.compute_checksums(target) == expected
        assert exit_status == 1 and "--take-over" in capsys.readouterr().err
    assert get_exported_releases(lake_copy) == {read_live_name(lake_copy)}
    assert not find_files_containing(lake_copy, guest)
    assert run_cli(lake, "forget", guest) == 0 and not find_files_containing(target, guest)
    assert run_cli(lake_copy, "forget", guest, "--drop-target", target) == 0


def test_restored_lake_needs_take_over_but_renamed_lake_does_not(lake, target, tmp_path):
    renamed_lake = lake.rename(lake.with_name("renamed"))
    exit_status = run_cli(renamed_lake, "run")
    renamed_lake.rename(lake)
    assert exit_status == 0

    restored = shutil.copytree(lake, tmp_path / "restored")
    roll_back_release(restored)
    assert run_cli(restored, "run", "--take-over") == 0
    assert run_cli(lake, "run") == 1
    assert read_live_name(target) == read_live_name(restored) != read_live_name(lake)


def test_an_up_to_date_run_repairs_the_target_and_the_export(lake, target):
    _, newest_release = list_releases(lake)
    assert run_cli(lake, "rollback") == 0
    roll_back_release(lake, newest_release)  # Simulate a kill just after the live switch.
    (target / "releases" / newest_release / "report.html").unlink()
    assert run_cli(lake, "run") == 0
    assert read_release(target)[1].name == newest_release
    assert get_exported_releases(lake) == {newest_release}


def test_the_schedule_repairs_the_target(lake, target):
    definitions = revue_assets.build_definitions(lake=lake)
    with open_instance(Lake(lake)) as instance:
        assert not evaluate_tick(definitions, instance).run_requests
        (target / "releases" / "LIVE").write_text(list_releases(lake)[0])
        (request,) = evaluate_tick(definitions, instance).run_requests
        definitions.resolve_job_def("retrain").execute_in_process(
            request.run_config, instance, asset_selection=request.asset_selection, tags=request.tags
        )
    assert read_live_version(target) == read_live_version(lake)


def test_forget_erases_from_an_earlier_target_or_reports_it(lake, target, guest, capsys):
    convert_to_format_3(lake, target)
    expected_releases, current_target = list_releases(target), target.with_name("current")
    assert run_cli(lake, "run", "--set", f"releases.publish_to={current_target}") == 0
    unmounted_target = target.rename(target.with_name("unmounted"))
    assert run_cli(lake, "forget", guest) == 1
    assert str(target) in capsys.readouterr().err.splitlines()[-1]
    assert not find_files_containing(current_target, guest) and not target.exists()
    with MarketRun(RunConfig(Lake(lake))).lock():
        pass  # The unreachable target blocks no run.

    unmounted_target.rename(target)
    assert run_cli(lake, "forget", guest) == 0
    assert not find_files_containing(target, guest)
    assert list_releases(target) == expected_releases
    assert len(Recommender.open(target).guests()) == len(Recommender.open(lake).guests())


def test_forget_erases_from_a_target_that_only_the_run_history_records(lake, target, guest):
    assert run_cli(lake, "run", "--set", "releases.publish_to=null") == 0
    convert_to_format_3(lake, target)
    assert run_cli(lake, "forget", guest) == 0
    assert not find_files_containing(target, guest)


def test_forget_erases_from_the_mirror_of_a_removed_market(lake, target, guest):
    (lake / "MARKET").write_text("home")
    publish_release(lake / "markets" / "away", read_release(lake)[0], Settings())
    mirror_releases(lake, str(target))
    shutil.rmtree(lake / "markets" / "away")
    assert run_cli(lake, "forget", guest) == 0
    assert not find_files_containing(target, guest)
    assert Recommender.open(target, "away").recommend([guest])["source"][0] == "popular"


def test_a_rollback_after_a_full_disk_exports_no_erased_guest(lake, target, guest, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(from_releases, "_write_revision", raise_disk_full)
        assert run_cli(lake, "forget", guest) == 1
    assert run_cli(lake, "rollback") == 0
    assert not find_files_containing(lake, guest) and not find_files_containing(target, guest)


def test_forget_fails_for_an_unknown_id_and_is_idempotent_for_an_erased_one(lake, guest, capsys):
    assert run_cli(lake, "forget", guest, "no-such-guest") == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert "no-such-guest" in error and guest not in error
    assert not find_files_containing(lake, guest)
    with pytest.raises(RevueError, match="no-such-guest"):
        revue_assets.forget(lake, ["no-such-guest"])
    assert run_cli(lake, "forget", guest) == 0


def test_target_erasure_stays_pending_while_a_market_is_not_erased(lake):
    market = Lake(lake)
    market.pending_target_erasure.touch()
    market.pending_erasure.touch()
    assert not erase_from_targets(market.root, read_erased_guests(market.root))
    assert market.pending_target_erasure.exists()
