import multiprocessing
import os
import shutil
import signal
import uuid

import pytest

from revue_core import Recommender, Settings
from revue_core.common.errors import RevueError
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.lake.erasure.from_targets import erase_from_target
from revue_core.releases.loading import (
    list_releases,
    locate_release,
    open_release,
    read_live_version,
)
from revue_core.releases.location import parse_location
from revue_core.releases.market_directories import get_market_directory, list_markets
from revue_core.releases.mirroring import mirror_releases
from revue_core.releases.publishing import prune_releases, roll_back_release
from tests.releases.guest_data import find_tables_with_guest
from tests.releases.s3_server import run_s3_server
from tests.server.server_process import start_server, wait_until


@pytest.fixture(scope="module")
def bucket():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not on PATH")
    with run_s3_server() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        parse_location("s3://releases").fs.mkdir("releases")
        yield "s3://releases"


@pytest.fixture
def s3_url(bucket):
    return f"{bucket}/{uuid.uuid4().hex}"


@pytest.fixture(params=["s3", "shared directory"])
def url(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "shared")


def list_files(url):
    root = parse_location(url)
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def test_mirror_follows_publish_rollback_and_pruning(lake, publish, url, recommender):
    first_name = publish(1)
    mirror_releases(lake, url)
    guests = recommender.guests(min_stays=2)[:20]
    assert Recommender(open_release(url)[0]).recommend(guests).equals(recommender.recommend(guests))

    user_file = parse_location(url) / "releases" / "notes.txt"
    user_file.write_text("Not ReVue's")
    second_name, third_name = publish(2), publish(3)
    mirror_releases(lake, url)
    assert read_live_version(url) == third_name
    prune_releases(lake, keep=1)
    roll_back_release(lake)
    mirror_releases(lake, url)
    assert open_release(url)[1].name == second_name
    assert open_release(f"{url}/releases/{third_name}")[1].name == third_name
    assert not [name for name in list_files(url) if first_name in name]
    assert user_file.exists()


def test_erasure_propagates_to_mirror_and_changes_its_version(lake, publish, url, recommender):
    corrupt_name = publish(1)
    publish(2)
    mirror_releases(lake, url)
    (lake / "releases" / corrupt_name / "report.html").write_text("Modified")
    mirror_releases(lake, url)
    assert open_release(f"{url}/releases/{corrupt_name}")[1].name == corrupt_name
    guest = recommender.guests(min_stays=2)[0]
    old_version = read_live_version(url)
    assert find_tables_with_guest(parse_location(url), guest)
    erase_guests_from_releases(lake, lambda ids: ids == str(guest))
    mirror_releases(lake, url)
    assert read_live_version(url) == read_live_version(lake) != old_version
    assert guest not in open_release(url)[0].stays["guest_id"]
    assert not find_tables_with_guest(parse_location(url), guest)


def test_glob_characters_in_url_are_literal(lake, publish, s3_url, recommender):
    url = f"{s3_url}/a[1]*"
    guest = recommender.guests(min_stays=2)[0]
    name = publish(1, directory=lake / "markets/porto")
    mirror_releases(lake, url)
    erase_guests_from_releases(lake / "markets/porto", lambda ids: ids == str(guest))
    mirror_releases(lake, url)
    assert not [file for file in parse_location(url).fs.find(s3_url) if "/model/" in file]
    assert list_releases(get_market_directory(url, "porto")) == [name]


def test_erasure_at_target_revises_its_releases_and_uploads_no_other(
    lake, publish, url, recommender, tmp_path
):
    guest = recommender.guests(min_stays=2)[0]
    first_name = publish(1)
    mirror_releases(lake, url)
    publish(2)
    erase_from_target(lake, url, lambda ids: ids == str(guest), set(), tmp_path)
    assert list_releases(parse_location(url)) == [first_name]
    assert read_live_version(url) == f"{first_name}.1"
    assert not find_tables_with_guest(parse_location(url), guest)


def test_server_reloads_from_mirror(lake, publish, s3_url, recommender):
    def mirror_and_wait_for_release(name):
        mirror_releases(lake, s3_url)
        wait_until(lambda: client.get("/health").json()["release"] == name)

    def fetch_result_source():
        response = client.post("/recommend", json={"guests": [str(guest)]})
        return response.is_success and response.json()["results"][0]["source"]

    guest = recommender.guests(min_stays=2)[0]
    first_name = publish(1)
    mirror_releases(lake, s3_url)
    with start_server(s3_url) as client:
        mirror_and_wait_for_release(publish(2))
        roll_back_release(lake)
        mirror_and_wait_for_release(first_name)
        assert fetch_result_source() == "personal"
        erase_guests_from_releases(lake, lambda ids: ids == str(guest))
        mirror_releases(lake, s3_url)
        wait_until(lambda: fetch_result_source() == "popular")


def test_corrupt_mirror_is_rejected_until_uploaded_again(lake, publish, s3_url):
    name = publish(1)
    mirror_releases(lake, s3_url)
    (parse_location(s3_url) / "releases" / name / "model/stays.parquet").write_bytes(b"PAR1")
    with pytest.raises(RevueError, match=r"s3://.*stays\.parquet has changed"):
        open_release(s3_url)
    mirror_releases(lake, s3_url)
    assert open_release(s3_url)[1].name == name


def crash_during_upload(lake, url):
    """Kill this process with one file partly uploaded, and the earlier ones complete."""
    filesystem_class = type(parse_location(url).fs)

    async def put_partial_file(self, local, remote, **options):
        if not local.endswith("/stays.parquet"):
            return await put_file(self, local, remote, **options)
        with open(local, "rb") as file:  # noqa: PTH123
            await self._pipe_file(remote, file.read(1000))
        os.kill(os.getpid(), signal.SIGKILL)

    put_file = filesystem_class._put_file
    filesystem_class._put_file = put_partial_file
    filesystem_class.clear_instance_cache()
    mirror_releases(lake, url)


def test_interrupted_upload_keeps_live_release_and_resumes(lake, publish, s3_url):
    first_name = publish(1)
    mirror_releases(lake, s3_url)
    second_name = publish(2)
    upload_process = multiprocessing.get_context("spawn").Process(
        target=crash_during_upload, args=(lake, s3_url)
    )
    upload_process.start()
    upload_process.join()
    assert upload_process.exitcode == -signal.SIGKILL
    assert f"releases/{second_name}/model/stays.parquet" in list_files(s3_url)
    assert open_release(s3_url)[1].name == first_name
    mirror_releases(lake, s3_url)
    assert open_release(s3_url)[1].name == second_name


def test_markets_are_mirrored_together_or_individually(lake, publish, s3_url):
    publish("first")
    (lake / "MARKET").write_text("lisbon")
    porto_release = publish("second", directory=lake / "markets/porto")
    mirror_releases(lake, s3_url, "lisbon")
    assert list_markets(s3_url) == ["lisbon"]
    mirror_releases(lake, s3_url)
    assert list_markets(s3_url) == ["lisbon", "porto"]
    directory = get_market_directory(s3_url, "porto")
    assert list_releases(directory) == [porto_release] == [open_release(directory)[1].name]
    assert (locate_release(directory) / "report.html").read_text() == "second"


def test_target_of_another_lake_is_rejected(lake, publish, url, tmp_path):
    publish(1, directory=tmp_path / "other")
    mirror_releases(tmp_path / "other", url)
    files_before = list_files(url)
    publish(2)
    for occupied_url in (url, str(tmp_path / "other"), str(lake)):
        with pytest.raises(RevueError, match="Another lake"):
            mirror_releases(lake, occupied_url)
    assert list_files(url) == files_before


def test_unusable_url_is_named_in_error(lake, publish, s3_url):
    publish(1)
    with pytest.raises(RevueError, match="no release in s3://"):
        open_release(s3_url)
    with pytest.raises(RevueError, match="s5://bucket cannot be reached"):
        mirror_releases(lake, "s5://bucket")


def test_url_password_is_rejected_and_not_echoed():
    url = "s3://key:hunter2@bucket/revue"
    for use_url in (parse_location, lambda url: Settings(releases={"publish_to": url})):
        with pytest.raises(RevueError, match="no password") as error_info:
            use_url(url)
        assert "hunter2" not in str(error_info.value)
