"""Run the `reference` preset on a snapshot with shortened training, and extrapolate its cost.

    python -m benchmarks.reference SNAPSHOT LAKE

`LAKE` must hold a default run on the snapshot, whose text cache is reused. It is not modified.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.command_timing import TOTAL, run_pipeline
from benchmarks.tables import print_table
from revue_core.settings import create_default_settings, create_reference_settings

REFERENCE = create_reference_settings()
DEFAULT_EMBEDDING = create_default_settings().embedding
SETTING_OVERRIDES = {
    "towers.epochs": 1,
    "ranker.epochs": 1,
    "triplets.hard_negatives": 1,
    "triplets.random_negatives": 1,
    "embedding.precision": DEFAULT_EMBEDDING.precision,
    "embedding.max_tokens": DEFAULT_EMBEDDING.max_tokens,
}
# A shortened training list has three listings: the positive and two negatives.
LIST_SIZE_RATIO = (1 + REFERENCE.triplets.hard_negatives + REFERENCE.triplets.random_negatives) / 3
# Each asset's work under the full preset, relative to the shortened run.
WORK_RATIOS = {
    "two_tower": REFERENCE.towers.epochs,
    "ranking_triplets": LIST_SIZE_RATIO,
    "ranker_dataset": LIST_SIZE_RATIO,
    "ranker": REFERENCE.ranker.epochs * LIST_SIZE_RATIO,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("lake", type=Path)
    options = parser.parse_args()
    overrides = [f"--set={name}={value}" for name, value in SETTING_OVERRIDES.items()]
    with tempfile.TemporaryDirectory() as lake:
        shutil.copytree(options.lake / "cache", Path(lake, "cache"))
        # The preset scores below the baselines, so the gate would reject it without --force.
        usage_by_asset = run_pipeline(
            Path(lake), options.snapshot, "--preset=reference", "--force", *overrides
        )
    extra_seconds = {
        asset: usage_by_asset[asset].cpu_seconds * (ratio - 1)
        for asset, ratio in WORK_RATIOS.items()
    }
    # An upper bound: the evaluation repeats the training on fewer stays.
    extra_seconds["evaluation"] = sum(extra_seconds.values())
    extra_seconds[TOTAL] = sum(extra_seconds.values())
    rows = []
    for asset, usage in usage_by_asset.items():
        extrapolated_hours = (usage.cpu_seconds + extra_seconds.get(asset, 0)) / 3600
        rows.append((asset, usage.cpu_seconds, usage.peak_gib, extrapolated_hours))
    table = pl.DataFrame(rows, ["Stage", "CPU-s", "GiB", "Extrapolated CPU-h"], orient="row")
    print_table("`reference`, shortened", table, decimals=2)


if __name__ == "__main__":
    main()
