import textwrap
from dataclasses import replace
from datetime import UTC, date, datetime

import polars as pl
import pytest
import yaml
from markupsafe import escape
from matplotlib.figure import Figure
from playwright.sync_api import expect

from revue_core import Settings
from revue_core.evaluation.backtest import backtest
from revue_core.evaluation.reporting import plots
from revue_core.evaluation.reporting.descriptions import (
    SYNTHETIC_WARNING,
    describe_loss_curves,
    summarise_evaluation,
)
from revue_core.evaluation.reporting.model_card import render_model_card
from revue_core.evaluation.reporting.report import render_report
from revue_core.evaluation.result import REVUE_METHOD, TOO_FEW_TEST_CASES, Slice
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.evaluation.track_record import TrackRecord
from revue_core.ranking.model_summary import describe_active_components
from tests.browser import XSS_MARKUP, open_page


@pytest.fixture(scope="module")
def empty_evaluation(demo_model, demo_settings):
    """A backtest with no test case."""
    return backtest(demo_model, EvaluationSettings(cutoff=date(1990, 1, 1)), demo_settings.compute)


def test_report_is_deterministic_self_contained_and_escapes_markup(
    demo_model, evaluation, tmp_path
):
    injected_evaluation = replace(
        evaluation, slices=[*evaluation.slices, Slice("Neighbourhood", XSS_MARKUP, 1, {})]
    )
    html = render_report(demo_model, injected_evaluation, synthetic=True)
    assert html == render_report(demo_model, injected_evaluation, synthetic=True)

    report = tmp_path / "report.html"
    report.write_text(html, encoding="utf-8")
    with open_page(report.as_uri()) as page:
        expect(page.get_by_text(SYNTHETIC_WARNING)).to_be_visible()
        expect(page.get_by_role("row", name=XSS_MARKUP)).to_contain_text(TOO_FEW_TEST_CASES)
        expect(page.locator(".tiles")).to_contain_text(f"{evaluation.figures['ndcg@10']:.3f}")
        widths = page.locator("img").evaluate_all("images => images.map(img => img.naturalWidth)")
        assert [width > 0 for width in widths] == [True] * 5


def test_report_shows_its_provenance_and_the_strongest_baseline(demo_model, evaluation):
    record = TrackRecord(
        "0006-20250101-000000", date(2025, 1, 1), date(2025, 2, 1), test_case_count=7
    )
    html = render_report(
        demo_model,
        evaluation,
        synthetic=False,
        release="0007-20250301-020304",
        source=f"/exports/{XSS_MARKUP}",
        created=datetime(2025, 3, 1, 2, 3, 4, tzinfo=UTC),
        changed_settings={"ranker.layers": (64, 8)},
        track_record=record,
    )
    for expected_text in (
        "0007-20250301-020304",
        "/exports/&lt;",
        "2025-03-01 02:03 UTC",
        "layers: [64, 8]",
    ):
        assert expected_text in html
    assert XSS_MARKUP not in html
    assert record.summarise() in html
    components = describe_active_components(demo_model.towers, demo_model.ranker)
    assert components
    for description in components:
        assert escape(description) in html
    baselines = list(evaluation.methods.values())[2:]
    best_ndcg = max(scores.metrics["NDCG@10"].value for scores in baselines)
    assert evaluation.figures["best_baseline_ndcg@10"] == best_ndcg
    summary = summarise_evaluation(evaluation)
    assert f"against {best_ndcg:.3f}" in summary
    assert summary in html


@pytest.mark.parametrize(
    ("names", "expected_texts"),
    [
        ({}, ["Backtest of a model that had not been published"]),
        ({"market": "faro", "trial": "wide"}, ["faro", "wide", "Backtest of this trial"]),
        ({"market": "faro", "release": "0007"}, ["faro", "<dt>Release</dt><dd>0007"]),
    ],
)
def test_header_identifies_the_market_trial_and_release(
    demo_model, empty_evaluation, names, expected_texts
):
    html = render_report(demo_model, empty_evaluation, synthetic=False, **names)
    header = html[html.index("<header>") : html.index("</header>")]
    for expected_text in expected_texts:
        assert expected_text in header
    assert ("<dt>Release" in header) == ("release" in names)
    assert "None" not in header


def test_plots_match_their_captions(evaluation):
    def get_plotted_lines(plot, *args):
        axes = Figure().add_subplot()
        plot(axes, *args)
        return [line.get_xydata().tolist() for line in axes.lines]

    assert [[0, 0], [100, 1]] in get_plotted_lines(plots.plot_exposure_curves, evaluation)
    losses = pl.DataFrame(
        {"epoch": [1, 2, 3], "train_loss": [5.0, 4, 6], "validation_loss": [None, None, 7.0]}
    )
    linear_stage, layer_stage, validation, boundary = get_plotted_lines(
        plots.plot_loss_curves, losses
    )
    assert (linear_stage, layer_stage, validation) == ([[1, 5], [2, 4]], [[3, 6]], [[3, 7]])
    assert boundary[0][0] == 2.5
    assert "dashed line" in describe_loss_curves(losses)
    assert "dashed line" not in describe_loss_curves(losses[:2])


def test_report_and_model_card_handle_an_empty_test_set(
    demo_model, demo_settings, empty_evaluation
):
    report = render_report(demo_model, empty_evaluation, synthetic=False)
    card = render_model_card(demo_model, empty_evaluation, demo_settings, synthetic=False)
    for text in (report, card):
        assert TOO_FEW_TEST_CASES in text
        assert SYNTHETIC_WARNING not in text


def test_model_card_has_the_metrics_and_the_settings_that_the_model_recorded(
    demo_model, evaluation
):
    current_settings = Settings(ranker={"epochs": 77}, embedding={"model": f"\n```\n{XSS_MARKUP}"})
    card = render_model_card(demo_model, evaluation, current_settings, synthetic=True)
    body, settings_block = card.split("## Settings")
    assert SYNTHETIC_WARNING in body
    assert f"| Stays | {len(demo_model.stays):,} |" in body
    assert f"| {REVUE_METHOD} | {evaluation.methods[REVUE_METHOD].metrics['NDCG@10']} |" in body
    assert all(line.startswith("    ") for line in settings_block.splitlines() if line)
    assert (
        Settings(**yaml.safe_load(textwrap.dedent(settings_block))).ranker
        == demo_model.ranker.settings
    )
