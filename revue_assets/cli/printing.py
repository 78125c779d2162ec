"""Print result frames as a table, CSV or JSON, with user-supplied text escaped."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from revue_core.common.text_table import format_table
from revue_core.lake.layout import Lake
from revue_core.releases.loading import locate_release
from revue_core.releases.manifest import REPORT_FILE
from revue_core.serving.csv_output import to_csv, to_plain_text
from revue_core.serving.json_output import to_records
from revue_core.serving.recommender import Recommender

TABLE_COLUMNS = (
    "guest_id",
    "rank",
    "date",
    "listing_id",
    "name",
    "neighbourhood",
    "room_type",
    "price",
    "source",
    "reasons",
    "listing_url",
)
MAX_NAME_LENGTH = 50
DEMO_COLUMNS = ("listing_id", "name", "neighbourhood", "price")


def print_table(frames: Iterable[pl.DataFrame]) -> None:
    """Print `frames` as aligned, human-readable columns."""
    for frame in frames:
        table = to_plain_text(frame.select(name for name in TABLE_COLUMNS if name in frame))
        if "name" in table:
            table = table.with_columns(
                pl.col("name").str.replace(f"^(.{{{MAX_NAME_LENGTH - 1}}}).{{2,}}", "${1}…"),
                pl.col("price").cast(pl.String).str.strip_suffix(".0"),
            )
        else:
            probabilities = frame.select(pl.col("score", "return_chance").cast(pl.Float64))
            table = table.with_columns(probabilities.select(pl.all().round_sig_figs(3)))
        rows = [table.columns, *table.cast(pl.String).fill_null("-").rows()]
        if len(table):
            print(format_table(rows))


def print_csv(frames: Iterable[pl.DataFrame]) -> None:
    for index, frame in enumerate(frames):
        # CSV keeps control characters in ids, which a terminal would interpret.
        rows = to_plain_text(frame) if sys.stdout.isatty() else frame
        sys.stdout.buffer.write(to_csv(rows, header=index == 0))


def print_json(frames: Iterable[pl.DataFrame]) -> None:
    """Print one JSON array, with one object per line."""
    print("[", end="")
    records = (record for frame in frames for record in to_records(frame))
    for index, record in enumerate(records):
        print("," if index else "", json.dumps(record), sep="\n", end="")
    print("\n]")


PRINTERS: dict[str, Callable[[Iterable[pl.DataFrame]], None]] = {
    "table": print_table,
    "csv": print_csv,
    "json": print_json,
}


def print_demo_results(root: Path, market: str | None) -> None:
    """Print one guest's stays and recommendations, and the commands to try next."""
    recommender = Recommender.open(root, market)
    guest = recommender.guests(min_stays=3)[0]
    results = recommender.recommend([guest], k=5, explain=True)
    print(f"\nGuest {guest} of the synthetic city has stayed at:")
    print_table([recommender.history(guest).select("date", *DEMO_COLUMNS)])
    print("\nRecommended next:")
    print_table([results.select("rank", *DEMO_COLUMNS)])
    if reasons := results["reasons"][0].to_list():
        print("\nReasons for the first result:", *reasons, sep="\n- ")
    print(f"\nReport: {locate_release(Lake(root, market).directory) / REPORT_FILE}")
    print("Next: `revue serve` for the map, `revue ui` for the pipeline.")
