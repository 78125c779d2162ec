"""Write the fixture lake for this version's format: `python -m tests.formats.write_lake`.

Run it once per released format. Never regenerate an archive: it must be that version's output.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import yaml

from revue_assets.cli import main
from revue_core import Filter, Recommender
from revue_core.data.demo import write_demo_city
from tests.tiny_models import write_tiny_models

TINY_TEXT_SETTINGS = {
    "embedding": {"model": "tiny-embedding"},
    "sentiment": {"model": "tiny-sentiment", "sample_size": 40},
    "scoring": {"workers": 1},
}
SHORT_TRAINING_SETTINGS = {
    "epochs": 8,
    "warmup_steps": 5,
    "learning_rate": 0.01,
    "embedding_dim": 8,
}
SETTINGS_BY_PRESET = {
    "reference": {
        "towers": SHORT_TRAINING_SETTINGS
        | {"guest_layers": [16], "listing_layers": [16], "learned_dim": 16},
        "ranker": SHORT_TRAINING_SETTINGS | {"layers": [16]},
    },
    "default": {
        "towers": {"min_steps": 40},
        "triplets": {"hard_negatives": 20, "max_trips": 600},
        "ranker": {"min_steps": 40},
    },
}


def collect_query_results(release):
    """The listing ids that a release returns for one query of each kind."""
    recommender = Recommender.open(release)
    guests = recommender.guests(min_stays=2)[:50].to_list()
    listings = recommender.listing_vectors()["listing_id"][:3].to_list()
    frames = {
        "recommend": recommender.recommend([*guests, 1]),
        "filtered": recommender.recommend(guests, 5, Filter(max_price=150, max_per_host=1)),
        "for_stays": recommender.recommend_for_stays(listings),
        "similar": recommender.similar(listings[0]),
        "search": recommender.search("quiet flat with a garden"),
    }
    return {name: frame["listing_id"].to_list() for name, frame in frames.items()}


def write_lake():
    write_demo_city(Path("dump"), listings=150, guests=700)
    write_tiny_models(Path())
    for preset, groups in SETTINGS_BY_PRESET.items():
        file = Path(f"{preset}.yaml")
        file.write_text(yaml.safe_dump({"preset": preset} | TINY_TEXT_SETTINGS | groups))
        assert not main(["run", "--lake=lake", "--data=dump", f"--config={file}", "--force"])
    shutil.rmtree("lake/dagster")  # The run history contains the hostname.
    releases = sorted(Path("lake/releases").glob("0*"))
    Path("answers.json").write_text(
        json.dumps({path.name: collect_query_results(path) for path in releases})
    )
    return json.loads((releases[-1] / "manifest.json").read_text())["format_version"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="revue-") as directory, chdir(directory):
        version = write_lake()
        with tarfile.open(Path(__file__).with_name(f"format_{version}.tar.xz"), "x:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)
