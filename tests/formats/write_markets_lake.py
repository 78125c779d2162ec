"""Write a lake with history, two markets, a trial and an erased guest, in this version's format.

Run `python -m tests.formats.write_markets_lake` once per released format. Never regenerate an
archive: it must be that version's output.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import polars as pl
import yaml

from revue_assets.cli import main
from revue_core import Recommender
from revue_core.data.demo import write_demo_city
from revue_core.data.demo_operator import write_demo_operator
from tests.tiny_models import write_tiny_models

SETTINGS = {
    "embedding": {"model": "tiny-embedding"},
    "sentiment": {"model": "tiny-sentiment", "sample_size": 40},
    "scoring": {"workers": 1},
    "towers": {"min_steps": 40},
    "triplets": {"hard_negatives": 20, "max_trips": 300},
    "ranker": {"min_steps": 40},
}
MARKETS = ("city", "coast")


def run_command(*arguments):
    assert main([*arguments, "--lake=lake"]) == 0


def write_sources():
    """Write the sources. `city_earlier` lacks the newest reviews and has five more listings."""
    write_demo_city(Path("generated"), listings=90, guests=500)
    listings, reviews = (
        pl.read_csv(f"generated/{table}.csv.gz", infer_schema=False)
        for table in ("listings", "reviews")
    )
    shutil.rmtree("generated")
    closed_ids = listings["id"].head(5).implode()
    cutoff = reviews["date"].sort()[-100]
    sources = {
        "city_earlier": (listings, reviews.filter(pl.col("date") < cutoff)),
        "city": (listings.slice(5), reviews.filter(~pl.col("listing_id").is_in(closed_ids))),
    }
    for name, (source_listings, source_reviews) in sources.items():
        Path(name).mkdir()
        source_listings.write_csv(f"{name}/listings.csv")
        source_reviews.write_csv(f"{name}/reviews.csv")
    write_demo_operator(Path("coast"), listings=60, guests=400)


def describe_market(market):
    """The stay count and the scored recommendations of the market's live release."""
    recommender = Recommender.open("lake", market)
    results = recommender.recommend(recommender.guests(min_stays=2)[:50])
    return {
        "stay_count": len(recommender.model.stays),
        "results": results.select("guest_id", "listing_id", "score").rows(),
    }


def write_lake():
    write_sources()
    write_tiny_models(Path())
    Path("settings.yaml").write_text(yaml.safe_dump(SETTINGS))
    for market, source in [("city", "city_earlier"), ("city", "city"), ("coast", "coast")]:
        run_command("run", f"--market={market}", f"--data={source}", "--config=settings.yaml")
    erased_guest = Recommender.open("lake", "city").guests(min_stays=2)[0]
    run_command("forget", str(erased_guest))
    run_command("run")
    run_command("run", "--market=city", "--trial=wide", "--set=ranker.layers=[8, 4]")
    shutil.rmtree("lake/dagster")  # The run history contains the hostname.
    expected = {"erased_guest": erased_guest} | {name: describe_market(name) for name in MARKETS}
    Path("expected.json").write_text(json.dumps(expected))
    manifest = next(Path("lake").rglob("manifest.json"))
    return json.loads(manifest.read_text())["format_version"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="revue-") as directory, chdir(directory):
        archive_path = Path(__file__).with_name(f"markets_format_{write_lake()}.tar.xz")
        with tarfile.open(archive_path, "x:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)
