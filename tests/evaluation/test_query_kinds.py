"""The backtest of nightly and in-session queries, on a generated log of sessions."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from revue_core.evaluation.backtest import backtest
from revue_core.evaluation.recency_baseline import build_recency_lists
from revue_core.evaluation.reporting.report import render_report
from revue_core.evaluation.result import DISCOVERY, IN_SESSION, NIGHTLY
from revue_core.model.fit import fit_model
from revue_core.settings import override_settings

SESSION_COUNT = 450
VIEWS_PER_SESSION = 5


@pytest.fixture(scope="module")
def session_model(demo_dataset, demo_settings):
    """A session views five listings of one property type, books the fourth, and views another.

    The recency baseline knows neither rule. The view after the booking is of a random listing.
    """
    rng = np.random.default_rng(0)
    listings = demo_dataset.features.catalogue.group_by("property_type", maintain_order=True)
    groups = [ids for ids in listings.agg("listing_id")["listing_id"] if len(ids) >= 10]
    rows = []
    for session in range(SESSION_COUNT):
        viewed = groups[rng.integers(len(groups))].sample(
            VIEWS_PER_SESSION, shuffle=True, seed=session
        )
        actions = [*((listing_id, "view") for listing_id in viewed), (viewed[3], "stay")]
        actions.append((int(rng.choice(demo_dataset.listing_ids.ids)), "view"))
        start = datetime(2024, 1, 1, 9) + timedelta(days=session // 2)
        guest_id = int(rng.integers(200))
        for minute, action in enumerate(actions):
            rows.append((guest_id, *action, start + timedelta(hours=session % 2, minutes=minute)))
    log = pl.DataFrame(rows, ["guest_id", "listing_id", "kind", "timestamp"], orient="row")
    log = log.with_columns(date=pl.col("timestamp").dt.date())
    stays = log.filter(kind="stay").drop("kind")
    stays = stays.with_columns(stars=pl.lit(None, pl.Float32), language=pl.lit(None, pl.String))
    overrides = {"towers": {"min_steps": 10}, "triplets": {"max_trips": 700}}
    settings = override_settings(demo_settings, **overrides)
    events = log.filter(kind="view")
    return fit_model(
        demo_dataset.features, stays, settings, settings.compute, events=events, for_serving=False
    )


def test_backtest_reports_each_kind_and_the_model_learns_order(session_model, demo_settings):
    settings = demo_settings.evaluation.model_copy(update={"horizon_days": 50})
    evaluation = backtest(session_model, settings, demo_settings.compute)

    scores = {row.kind: row for row in evaluation.query_kinds}
    assert list(scores) == [NIGHTLY, IN_SESSION, DISCOVERY]
    # The baseline ranks the last view but one second. With the later view, it would be third.
    assert scores[IN_SESSION].baseline_ndcg.value == pytest.approx(1 / np.log2(3), abs=0.02)
    assert scores[IN_SESSION].ndcg.value > 0.9
    assert scores[DISCOVERY].difference.low > 0
    # These would be near 1 if the target's views reached the query.
    assert scores[DISCOVERY].ndcg.value < 0.5
    assert scores[NIGHTLY].ndcg.value < 0.1
    for text in (evaluation.headline_markdown(), render_report(session_model, evaluation, True)):
        assert all(cell in text for row in scores.values() for cell in row.format_cells())


def test_a_source_without_events_has_no_table_of_kinds(evaluation):
    assert "Recency baseline" not in evaluation.headline_markdown()


def test_recency_baseline_ranks_latest_views_then_their_neighbourhoods():
    catalogue = pl.DataFrame({"listing_id": range(10), "neighbourhood": [*"aaaaaaabbc"]})
    catalogue = catalogue.with_columns(listed=pl.col("listing_id") != 4)
    training_rows = pl.DataFrame(
        {"listing_id": [9, 9, 8, 6, 5, 5], "kind": ["stay", "view", "view", "view", "view", "view"]}
    )
    histories = pl.DataFrame({"guest_id": 1, "listing_id": [7, 1, 0, 2, 3, 4, 1]})
    excluded = pl.DataFrame({"guest_id": 1, "listing_id": [2]})
    lists = build_recency_lists(catalogue, training_rows, histories, excluded)
    assert lists["listing_id"].to_list() == [1, 3, 0, 5, 6, 7, 9, 8]
    assert lists["rank"].to_list() == list(range(1, 9))
