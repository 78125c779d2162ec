from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from revue_core.data.demo import MARKER_FILE
from revue_core.evaluation.gate.checks import CHECKS
from revue_core.evaluation.result import IN_DEMAND, REVUE_METHOD, Estimate
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import read_options
from revue_core.releases.loading import list_releases, locate_release, read_live_name
from revue_core.releases.manifest import read_manifest
from revue_core.retrieval.retrieval_artefacts import ListingIndex
from tests.assets.lake_helpers import (
    list_last_computed,
    materialize,
    query_release,
    read_last_failed_checks,
    read_last_failure,
    replace_asset_value,
    run_cli,
    write_changed_source,
)


def set_weights_to_nan(ranker):
    weights = {name: np.full_like(array, np.nan) for name, array in ranker.weights.items()}
    return replace(ranker, weights=weights)


def collapse_vectors(index):
    return replace(index, vectors=np.ones_like(index.vectors))


def lower_index_recall(index):
    return replace(index, recall_by_ef_search=dict.fromkeys(index.recall_by_ef_search, 0.5))


def make_popularity_baseline_better(evaluation):
    scores = replace(evaluation.methods[IN_DEMAND], behind_revue=Estimate(-0.2, -0.3, -0.1))
    return replace(evaluation, methods=evaluation.methods | {IN_DEMAND: scores})


def zero_metrics(evaluation):
    scores = evaluation.methods[REVUE_METHOD]
    scores = replace(scores, metrics=dict.fromkeys(scores.metrics, Estimate(0, 0, 0)))
    return replace(evaluation, methods=evaluation.methods | {REVUE_METHOD: scores})


def clear_room_types(features):
    no_room_type = pl.lit(None, pl.String)
    return replace(features, catalogue=features.catalogue.with_columns(room_type=no_room_type))


def drop_newest_day(stays):
    return stays.filter(pl.col("date") < pl.col("date").max())


def drop_older_half(stays):
    return stays.sort("date").tail(len(stays) // 2)


def mark_all_unbookable(features):
    return replace(features, catalogue=features.catalogue.with_columns(bookable=False))


DEFECT_BY_CHECK = {
    "finite_numbers": ("ranker", set_weights_to_nan),
    "distinct_vectors": ("listing_index", collapse_vectors),
    "index_recall": ("listing_index", lower_index_recall),
    "not_worse_than_demand": ("evaluation", make_popularity_baseline_better),
    "dump_not_older": ("stays", drop_newest_day),
    "reviews_complete": ("stays", drop_older_half),
    "something_bookable": ("listing_features", mark_all_unbookable),
    "columns_stable": ("listing_features", clear_room_types),
    "quality_maintained": ("evaluation", zero_metrics),
}
# These checks fail only on a modified source, not on a modified asset.
SOURCE_CHECKS = {"same_city", "events_complete", "calendar_complete", "coordinates_stable"}


def assert_dagster_rejects(lake, check):
    live_name, expected = read_live_name(lake), query_release(lake)
    assert materialize(lake, "release,recommendations") == 1
    assert f"{check}: " in read_last_failure(lake)
    assert read_last_failed_checks(lake)[check] == "ERROR"
    assert list_releases(lake) == [live_name] and query_release(lake) == expected


@pytest.mark.parametrize("check", sorted(set(CHECKS) - SOURCE_CHECKS))
def test_gate_rejects_a_defect_when_only_release_is_selected(lake, check, monkeypatch):
    monkeypatch.setattr(ListingIndex, "uses_exact_search", False)  # Force HNSW search.
    replace_asset_value(lake, *DEFECT_BY_CHECK[check])
    assert_dagster_rejects(lake, check)


def test_partial_scrape_is_rejected_and_force_retrains_nothing(
    lake, small_source, tmp_path, capsys
):
    listings = pl.read_csv(small_source / "listings.csv.gz", infer_schema=False)
    scraped_ids = listings["id"][:35].to_list()
    partial_source = write_changed_source(
        small_source,
        tmp_path / "partial",
        listings=lambda rows: rows.filter(pl.col("id").is_in(scraped_ids)),
        reviews=lambda rows: rows.filter(pl.col("listing_id").is_in(scraped_ids)),
    )
    # Without the marker, the source is treated as real data, which always replaces demo data.
    (partial_source / MARKER_FILE).touch()
    assert run_cli(lake, "run", "--data", partial_source) == 1
    assert "partial export" in capsys.readouterr().err
    assert read_options(Lake(lake).options).data == str(small_source)
    assert_dagster_rejects(lake, "same_city")

    assert run_cli(lake, "run", "--data", partial_source) == 1
    assert run_cli(lake, "run", "--force") == 0
    assert list_last_computed(lake) == ["release", "recommendations", "experiment_report"]
    assert read_last_failed_checks(lake)["same_city"] == "WARN"
    assert "same_city" in read_manifest(locate_release(lake)).overridden_checks


def test_corrupt_live_release_does_not_bypass_the_gate(lake):
    (locate_release(lake) / "model_card.md").write_text("Edited")
    live_name = read_live_name(lake)
    replace_asset_value(lake, *DEFECT_BY_CHECK["dump_not_older"])
    assert materialize(lake, "release") == 1
    assert "No release can be opened" in read_last_failure(lake)
    assert list_releases(lake) == [live_name]


def test_force_does_not_override_integrity(lake, capsys):
    live_name = read_live_name(lake)
    replace_asset_value(lake, *DEFECT_BY_CHECK["finite_numbers"])
    assert run_cli(lake, "run", "--force") == 1
    assert "cannot override" in capsys.readouterr().err.splitlines()[-1]
    assert list_releases(lake) == [live_name]
