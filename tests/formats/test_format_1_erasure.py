import tarfile
from pathlib import Path

from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import load_history
from tests.assets.lake_helpers import find_files_containing, run_cli


def test_erasure_keeps_other_guests_in_a_format_1_history(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    lake = Lake(tmp_path / "lake")
    guest_ids = load_history(lake, synthetic=True).reviews["guest_id"]
    assert run_cli(lake.root, "forget", guest_ids[0]) == 0
    assert not find_files_containing(lake.root, str(guest_ids[0]))
    assert len(load_history(lake, synthetic=True).reviews) == (guest_ids != guest_ids[0]).sum()
