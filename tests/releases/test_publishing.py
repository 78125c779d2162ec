import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from revue_core import Recommender, Settings, __version__
from revue_core.common.errors import ReleaseError, RevueError
from revue_core.common.files import compute_checksum
from revue_core.releases.loading import (
    list_releases,
    locate_release,
    open_release,
    read_live_name,
    read_live_version,
)
from revue_core.releases.publishing import (
    LiveReleaseChangedError,
    prune_releases,
    publish_release,
    roll_back_release,
)


def test_copied_release_returns_same_results_without_lake(lake, publish, recommender, tmp_path):
    name = publish(1)
    copy = shutil.copytree(locate_release(lake), tmp_path / "anywhere [1]")
    shutil.rmtree(lake)
    (copy / ".DS_Store").touch()
    recommender_copy = Recommender.open(copy)
    guests = recommender.guests(min_stays=2)[:20]
    assert recommender_copy.release == name
    assert recommender_copy.recommend(guests).equals(recommender.recommend(guests))
    assert recommender_copy.search("quiet garden").equals(recommender.search("quiet garden"))


def test_release_has_no_executable_file_formats(lake, publish, demo_model):
    publish(1)
    manifest = open_release(lake)[1]
    suffixes = {name.rpartition(".")[2] for name in manifest.checksums}
    assert suffixes <= {"faiss", "html", "json", "md", "onnx", "parquet", "safetensors"}
    assert manifest.backend == demo_model.towers.backend


def test_publish_is_idempotent(lake, publish):
    assert publish(1) == publish(1) != publish(2)
    assert len(list_releases(lake)) == 2


def edit_manifest(directory, **values):
    file = directory / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (
            lambda path: (path / "model/stays.parquet").write_bytes(b"PAR1"),
            "stays.parquet has changed",
        ),
        (lambda path: (path / "model/index/hnsw.faiss").unlink(), "hnsw.faiss is missing"),
        (lambda path: (path / "manifest.json").write_text("{"), "manifest.json cannot be read"),
        (lambda path: (path / "manifest.json").unlink(), "manifest.json cannot be read"),
        (lambda path: edit_manifest(path, format_version=99, checksums=[]), "format 99"),
    ],
)
def test_corrupt_release_is_rejected_by_name_and_can_be_rolled_back(lake, publish, corrupt, cause):
    intact_name, corrupt_name = publish(1), publish(2)
    corrupt(locate_release(lake))
    for path in (lake, locate_release(lake)):
        with pytest.raises(ReleaseError, match=f"{corrupt_name}.*{cause}"):
            open_release(path)
    assert roll_back_release(lake).name == intact_name
    with pytest.raises(RevueError, match=cause):
        roll_back_release(lake, corrupt_name)
    assert read_live_name(lake) == intact_name


def test_rollback_skips_rolled_back_release(lake, publish):
    first = publish(1)
    publish(2)
    roll_back_release(lake)
    third = publish(3)
    assert roll_back_release(lake).name == first
    with pytest.raises(RevueError, match="no earlier release"):
        roll_back_release(lake)
    with pytest.raises(RevueError, match=rf"no release \.\./other.*{third}"):
        roll_back_release(lake, "../other")
    assert roll_back_release(lake, third).name == read_live_name(lake) == third


def test_pruning_keeps_live_release_and_predecessor(lake, publish):
    names = [publish(number) for number in range(5)]
    roll_back_release(lake, names[2])
    assert prune_releases(lake, keep=1) == [names[0], names[3]]
    assert list_releases(lake) == [names[1], names[2], names[4]]


def test_reads_succeed_during_concurrent_publish_rollback_and_prune(lake, publish):
    def publish_and_prune():
        for number in range(1, 13):
            publish(number)
            if number % 4 == 0:
                roll_back_release(lake)
            prune_releases(lake, keep=1)

    publish(0)
    loaded_names = set()
    with ThreadPoolExecutor() as executor:
        writer = executor.submit(publish_and_prune)
        while not writer.done():
            loaded_names.add(open_release(lake)[1].name)
        writer.result()
    assert len(loaded_names) > 1


def test_failed_publish_leaves_no_files(lake, publish):
    live_name = publish(1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            publish("x" * 50_000_001)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name for path in (lake / "releases").iterdir()} <= {".lock", "LIVE", live_name}
    assert open_release(lake)[1].name == live_name


def test_missing_release_error_suggests_a_command(tmp_path):
    with pytest.raises(RevueError, match="revue demo"):
        open_release(tmp_path)


def test_publish_with_rendered_report_is_idempotent(lake, demo_model):
    def publish_with_report():
        return publish_release(
            lake, demo_model, Settings(), report=lambda manifest: f"This is {manifest.name}"
        )

    assert publish_with_report().name == publish_with_report().name == open_release(lake)[1].name
    assert (locate_release(lake) / "report.html").read_text() == f"This is {read_live_name(lake)}"


def test_publish_does_not_undo_concurrent_rollback(lake, publish):
    first = publish(1, expected_live_version=None)
    publish(2)
    version_at_run_start = read_live_version(lake)
    roll_back_release(lake)
    with pytest.raises(LiveReleaseChangedError, match=f"to {first} while"):
        publish(3, expected_live_version=version_at_run_start)
    assert (read_live_name(lake), len(list_releases(lake))) == (first, 2)
    assert (
        publish(3, expected_live_version=read_live_version(lake)) == read_live_name(lake) != first
    )


@pytest.mark.parametrize("part", ["ranker", "stays"])
def test_rollback_rejects_intact_but_inconsistent_release(lake, publish, demo_model, part):
    names = (*demo_model.ranker.feature_names, "of_a_later_version")
    inconsistent_parts = {
        "ranker": replace(demo_model.ranker, feature_names=names),
        "stays": demo_model.stays[1:],
    }
    publish_release(lake, replace(demo_model, **{part: inconsistent_parts[part]}), Settings())
    intact_name = publish(1)
    with pytest.raises(RevueError, match=r"of_a_later_version|other stays"):
        roll_back_release(lake)
    assert read_live_name(lake) == intact_name


def test_pruning_skips_user_files_and_logs_deletions(lake, publish, tmp_path, caplog):
    unmodified, annotated, archived = (lake / "releases" / publish(number) for number in range(3))
    (annotated / "notes.txt").write_text("Reason for keeping this release")
    archived.symlink_to(archived.rename(tmp_path / "archive"))
    user_directories = [
        lake / "releases" / name for name in ("0000-20200101-000000", ".draft-letter")
    ]
    for directory in user_directories:
        directory.mkdir()
    publish(3)
    publish(4)
    with caplog.at_level("INFO", "revue"):
        assert prune_releases(lake, keep=1) == [unmodified.name]
    assert f"Deleted {unmodified}" in caplog.text
    assert all(
        path.exists() for path in (annotated / "notes.txt", archived / "model", *user_directories)
    )


def test_new_lake_has_owner_only_permissions(lake, publish):
    publish(1)
    assert lake.stat().st_mode & 0o077 == 0


def test_unrelated_model_directory_in_lake_is_ignored(lake, publish):
    name = publish(1)
    (lake / "model").mkdir()
    assert open_release(lake)[1].name == name


def test_manifest_with_path_outside_release_is_rejected(lake, publish):
    publish(1)
    edit_manifest(
        locate_release(lake), checksums={"../LIVE": compute_checksum(lake / "releases/LIVE")}
    )
    with pytest.raises(RevueError, match=r"manifest\.json cannot be read"):
        open_release(lake)


def test_manifest_is_written_with_stored_keys(lake, publish):
    publish(1, metrics={"ndcg@10": 0.5}, overridden_checks=["same_city"])
    stored_manifest = json.loads((locate_release(lake) / "manifest.json").read_text())
    assert stored_manifest["figures"] == {"ndcg@10": 0.5}
    assert stored_manifest["forced_past"] == ["same_city"]
    assert stored_manifest["revue_version"] == __version__
