"""Cleanup of the temporary files of killed processes, which may contain guest data."""

import signal
import subprocess
import sys
import tempfile

import pytest

from revue_assets.cli import main
from revue_core.lake.erasure.from_lake import finish_erasure
from revue_core.lake.job_directories import record_job_parent
from revue_core.lake.layout import Lake
from revue_core.lake.run_config import RunConfig
from revue_core.text.cache import open_cache_directory

WRITE_TEXT_CACHE_SCRIPT = """
import os, polars as pl
from revue_core.text.cache import open_cache_directory
with open_cache_directory(None, "stage", None) as cache:
    cache.add_shard(pl.DataFrame({"key": [1], "text": ["a review"]}))
    os.kill(os.getpid(), 9)
"""
WRITE_JOB_SCRIPT = """
import os, sys
from revue_core.common.temporary import create_temporary_directory
with create_temporary_directory(sys.argv[1]) as directory:
    (directory / "stays").write_text("a guest")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    """TMPDIR, for this process and its children."""
    root = tmp_path / "tmp[1]"
    root.mkdir()
    monkeypatch.setenv("TMPDIR", str(root))
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    return root


def run_until_killed(code, *arguments):
    process = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=False)
    assert process.returncode == -signal.SIGKILL


def list_data_files(directory):
    return [path for path in directory.rglob("*") if path.is_file() and path.stat().st_size]


def test_next_command_deletes_directory_of_killed_process(temporary_root, tmp_path):
    run_until_killed(WRITE_TEXT_CACHE_SCRIPT)
    assert list_data_files(temporary_root)
    main(["releases", "--lake", str(tmp_path / "lake")])
    assert not list(temporary_root.iterdir())


def test_cleanup_keeps_locked_and_user_directories(temporary_root, tmp_path):
    user_files = [temporary_root / name / "notes" for name in ("revue-tmp-notes", "revue-job-1")]
    user_files.append(tmp_path / "linked" / "notes")
    for path in user_files:
        path.parent.mkdir()
        path.write_text("notes")
    (temporary_root / f"revue-tmp-{'0' * 32}").symlink_to(tmp_path / "linked")
    with open_cache_directory(None, "stage", None) as cache:
        with cache.write_atomically("result") as path:
            path.write_text("in use")
        assert cache.path.parent.stat().st_mode & 0o077 == 0
        run_until_killed(WRITE_TEXT_CACHE_SCRIPT)
        with open_cache_directory(None, "stage", None):
            assert not list(temporary_root.rglob("*.parquet"))
        assert (cache.path / "result").exists()
    assert all(path.exists() for path in user_files)
    assert len(list(temporary_root.iterdir())) == 3


@pytest.mark.parametrize("uses_shared_directory", [False, True])
def test_erasure_deletes_job_directory_of_killed_training_run(
    temporary_root, tmp_path, monkeypatch, uses_shared_directory
):
    lake = Lake(tmp_path / "lake")
    lake.create()
    job_parent = tmp_path / "jobs" if uses_shared_directory else temporary_root
    job_parent.mkdir(exist_ok=True)
    overrides = {"compute.processes": 2}
    if uses_shared_directory:
        overrides["compute.shared_folder"] = str(job_parent)
    compute = RunConfig(lake, overrides=overrides).settings.compute
    record_job_parent(lake, compute)
    run_until_killed(WRITE_JOB_SCRIPT, compute.shared_folder or "")
    assert list_data_files(job_parent)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # Another shell's TMPDIR.
    lake.pending_erasure.touch()
    finish_erasure(lake)
    assert not list(job_parent.iterdir())
