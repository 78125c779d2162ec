import tarfile
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest

from revue_core.releases.loading import read_release
from tests.evaluation.gate.gate_helpers import (
    DATE,
    advance_stays,
    get_failures,
    make_backtest,
    publish_model,
    replace_unchecked,
)

OLD_FORMAT_ARCHIVES = sorted(Path(__file__).parents[2].glob("formats/format_[123].tar.xz"))


@pytest.fixture(scope="module")
def lake(demo_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lake")
    publish_model(directory, demo_model, make_backtest(400, ndcg=0.4, baseline=0.2))
    return directory


def test_large_and_significant_drop_is_rejected(lake, demo_model):
    backtest = make_backtest(400, ndcg=0.22, baseline=0.2)
    failures = get_failures(lake, demo_model, backtest)
    assert list(failures) == ["quality_maintained"]
    assert "0.220 on 400 test cases, against 0.400" in failures["quality_maintained"]
    assert not get_failures(lake, demo_model, backtest, max_quality_drop=0.5)


def test_sampling_settings_do_not_disable_the_comparison(lake, demo_model):
    backtest = make_backtest(300, ndcg=0.2, baseline=0.2, max_trips=300, seed=1)
    assert list(get_failures(lake, demo_model, backtest)) == ["quality_maintained"]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"test_case_count": 4000, "ndcg": 0.3}, id="significant but small"),
        pytest.param({"test_case_count": 30, "ndcg": 0.23}, id="large but within noise"),
        pytest.param({"ndcg": 0.2, "baseline": 0.1}, id="the baseline fell too"),
        pytest.param({"split": "leave_last_out"}, id="another split"),
        pytest.param({"horizon_days": 30}, id="another horizon"),
        pytest.param({"cutoff": date(2024, 1, 1)}, id="another cutoff"),
        pytest.param(
            {"test_case_count": 5, "horizon_days": 2}, id="few test cases in a short horizon"
        ),
    ],
)
def test_small_insignificant_or_incomparable_drop_passes(lake, demo_model, options):
    backtest = make_backtest(**{"ndcg": 0.2, "baseline": 0.2} | options)
    assert not get_failures(lake, demo_model, backtest)


@pytest.mark.parametrize("archive", OLD_FORMAT_ARCHIVES, ids=lambda path: path.name)
def test_release_in_an_older_format_is_compared(archive, tmp_path):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    model, manifest = read_release(tmp_path / "lake")
    unchanged_backtest = make_backtest(120, manifest.metrics["ndcg@10"], 0.03)
    options = {"synthetic": manifest.synthetic}
    assert not get_failures(tmp_path / "lake", model, unchanged_backtest, **options)
    failures = get_failures(tmp_path / "lake", model, make_backtest(120, 0.04, 0.03), **options)
    assert list(failures) == ["quality_maintained"]


def keep_seasonal_stays(model, last_day):
    """Keep the stays from May to October, up to `last_day`."""
    is_open = DATE.dt.month().is_between(5, 10)
    return replace_unchecked(model, stays=model.stays.filter(is_open, last_day >= DATE))


@pytest.mark.parametrize("year", [2022, 2025], ids=["first winter", "later winter"])
def test_seasonal_market_passes_with_few_test_cases_when_it_reopens(demo_model, tmp_path, year):
    publish_model(tmp_path, keep_seasonal_stays(demo_model, date(year, 4, 30)))
    reopened_model = keep_seasonal_stays(demo_model, date(year, 5, 5))
    assert not get_failures(tmp_path, reopened_model, make_backtest(10))


def test_few_test_cases_are_rejected_without_seasonality(demo_model, tmp_path):
    publish_model(tmp_path, demo_model)
    misdated_stays = demo_model.stays.top_k(20, by="date").with_columns(DATE + timedelta(365))
    candidate = replace_unchecked(demo_model, stays=pl.concat([demo_model.stays, misdated_stays]))
    assert list(get_failures(tmp_path, candidate, make_backtest(10))) == ["not_worse_than_demand"]


def test_periods_around_a_closure_are_compared_only_with_the_same_period(demo_model, tmp_path):
    publish_model(tmp_path, keep_seasonal_stays(demo_model, date(2024, 7, 1)))
    next_day_model = keep_seasonal_stays(demo_model, date(2024, 7, 2))
    next_month_model = keep_seasonal_stays(demo_model, date(2024, 8, 2))
    low_ndcg_backtest = make_backtest(ndcg=0.06)
    assert list(get_failures(tmp_path, next_day_model, low_ndcg_backtest)) == ["quality_maintained"]
    assert not get_failures(tmp_path, next_month_model, low_ndcg_backtest)


def test_later_periods_are_compared_in_a_market_without_closures(lake, demo_model):
    failures = get_failures(lake, advance_stays(demo_model, 100), make_backtest(400, 0.2, 0.2))
    assert list(failures) == ["quality_maintained"]
