import errno
import fcntl
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from revue_core.common import files


@pytest.fixture
def simulated_windows(monkeypatch):
    """Simulate Windows. Each rename fails once, as it does while a reader has the file open."""
    real_open, real_fsync, real_replace = os.open, os.fsync, Path.replace
    failed_sources = set()

    def open_files_only(path, *arguments):
        if Path(path).is_dir():
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *arguments)

    def fsync_writable_only(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        real_fsync(descriptor)

    def replace_on_retry(source, target):
        if source not in failed_sources:
            failed_sources.add(source)
            raise PermissionError(errno.EACCES, "Access is denied")
        return real_replace(source, target)

    os_attributes = vars(os) | {"open": open_files_only, "fsync": fsync_writable_only}
    monkeypatch.setattr(files, "os", SimpleNamespace(**os_attributes))
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"), raising=False)
    monkeypatch.setattr(Path, "replace", replace_on_retry)


def test_atomic_writes_work_under_windows_restrictions(tmp_path, simulated_windows):
    for text in ("old", "new"):
        files.write_text_atomically(tmp_path / "LIVE", text)
    with files.create_staging_directory(tmp_path) as staging:
        (staging / "inner").mkdir()
        (staging / "inner/file").write_text("content")
        files.move_atomically(staging, tmp_path / "directory")
    assert (tmp_path / "LIVE").read_text() == "new"
    assert list(files.compute_checksums(tmp_path / "directory")) == ["inner/file"]
    files.remove_directory(tmp_path / "directory")
    assert [path.name for path in tmp_path.iterdir()] == ["LIVE"]
