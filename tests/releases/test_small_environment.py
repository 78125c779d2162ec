import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.server_process import start_server

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH")
def test_release_is_served_without_training_dependencies(
    lake, publish, recommender, tmp_path, monkeypatch
):
    venv_directory = tmp_path / "small"
    subprocess.run(["uv", "venv", "--python", sys.executable, venv_directory], check=True)
    install_command = ["uv", "pip", "install", ".", "--excludes", "deploy/training-only.txt"]
    subprocess.run(
        [*install_command, "--python", venv_directory, "--no-compile", "--link-mode=symlink"],
        cwd=ROOT,
        check=True,
    )
    packages = {path.name for path in venv_directory.glob("lib/*/site-packages/*")}
    assert "revue_core" in packages and not {"torch", "dagster", "transformers"} & packages
    assert len(list(venv_directory.glob("lib/*/site-packages/revue_*/py.typed"))) == 2
    assert sum(path.stat().st_size for path in venv_directory.glob("lib/**/*")) < 600e6

    publish(1)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "executable", str(venv_directory / "bin/python"))
    guest = recommender.guests(min_stays=2)[0]
    search_text = "quiet garden"
    queries = {
        "/recommend": ({"guests": [str(guest)], "explain": True}, recommender.recommend(guest)),
        "/search": ({"text": search_text, "explain": True}, recommender.search(search_text)),
    }
    with start_server(lake) as client:
        for route, (body, expected) in queries.items():
            results = client.post(route, json=body).raise_for_status().json()["results"]
            assert [int(row["listing_id"]) for row in results] == expected["listing_id"].to_list()
    command = [venv_directory / "bin/revue", "recommend", str(guest), "--lake", lake]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert str(queries["/recommend"][1]["listing_id"][0]) in output

    viewed_id = queries["/recommend"][1]["listing_id"][0]
    Path("views.csv").write_text(
        f"item_id,event,timestamp\n{viewed_id},view,2030-01-01T10:00:00Z\n"
    )
    Path("guests.txt").write_text("1\n")
    command = [command[0], "recommend", "--guests-file=guests.txt", "--activity=views.csv"]
    result = subprocess.run([*command, "--lake", lake], capture_output=True, text=True)
    assert str(viewed_id) in result.stdout, result.stderr
