import shutil

import pytest

from revue_core import Recommender
from revue_core.common import files
from revue_core.common.errors import RevueError
from revue_core.lake.erasure.erased_guests import ErasedGuests
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.releases.loading import (
    get_release_directory,
    locate_release,
    open_release,
    read_live_version,
)
from revue_core.releases.manifest import verify_release
from revue_core.releases.publishing import (
    LiveReleaseChangedError,
    prune_releases,
    roll_back_release,
)
from tests.releases.guest_data import find_tables_with_guest


@pytest.fixture
def guest(recommender):
    return recommender.guests(min_stays=3)[0]


@pytest.fixture
def erase_guest(guest):
    return lambda lake: erase_guests_from_releases(
        lake, ErasedGuests().add_guests([guest]).compute_mask
    )


def test_guest_is_erased_from_every_release(lake, publish, guest, erase_guest, demo_model):
    first_name, second_name = publish(1), publish(2)
    original_version = read_live_version(lake)
    assert erase_guest(lake) == [second_name, first_name]
    assert not find_tables_with_guest(lake, guest)
    assert (revised_version := read_live_version(lake)) != original_version
    assert erase_guest(lake) == [] and read_live_version(lake) == revised_version
    with pytest.raises(LiveReleaseChangedError):
        publish("trained before the guest was erased", expected_live_version=original_version)

    roll_back_release(lake)
    reopened_recommender = Recommender.open(lake)
    assert reopened_recommender.model.stays.equals(demo_model.stays.remove(guest_id=guest))
    assert set(reopened_recommender.recommend(guest)["source"]) == {"popular"}
    publish(3), publish(4)
    assert prune_releases(lake, keep=1) == [first_name, second_name]


def test_erasure_is_crash_safe(lake, publish, guest, erase_guest, tmp_path, demo_model):
    name, stay_counts, crash_states = publish(1), set(), []

    def rename_and_capture(source, target):
        """Copy the lake before and after the rename: the states that a kill could leave."""
        crash_states.append(shutil.copytree(lake, tmp_path / str(len(crash_states))))
        source.replace(target)
        crash_states.append(shutil.copytree(lake, tmp_path / str(len(crash_states))))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_rename_path", rename_and_capture)
        erase_guest(lake)
    for crash_state in crash_states:
        stay_counts.add(len(open_release(crash_state)[0].stays))
        erase_guest(crash_state)
        assert verify_release(get_release_directory(crash_state, name)).revision == 1
        assert not find_tables_with_guest(crash_state, guest)
    assert stay_counts == {len(demo_model.stays), len(demo_model.stays.remove(guest_id=guest))}


def test_erasure_deletes_a_corrupt_model_and_raises_for_a_newer_format(
    lake, publish, guest, erase_guest
):
    publish(1)
    (locate_release(lake) / "model_card.md").write_text("Edited")
    publish(2)
    erase_guest(lake)
    assert not find_tables_with_guest(lake, guest)

    newer_release = publish(3)
    (locate_release(lake) / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(RevueError, match=f"{newer_release} still holds erased guests"):
        erase_guest(lake)
    assert (locate_release(lake) / "model/stays.parquet").exists()
