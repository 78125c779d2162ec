from functools import partial

import pytest

from tests.data.snapshot_files import write_and_read_snapshot


@pytest.fixture
def snapshot_reader(tmp_path):
    """`write_and_read_snapshot`, with `tmp_path` as its directory."""
    return partial(write_and_read_snapshot, tmp_path)
