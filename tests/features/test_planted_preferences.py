"""Models recover synthetic preferences that only appear in events or in cross-market stays."""

import pytest

from revue_core.evaluation.metrics import bootstrap_estimate
from tests.features.planted_preferences import evaluate_cross_market_stays, evaluate_events


@pytest.mark.slow
def test_informative_events_raise_ndcg_and_uninformative_ones_do_not_lower_it(
    demo_settings, text_cache, tmp_path
):
    ndcg_by_variant = evaluate_events(tmp_path, demo_settings, text_cache, guest_count=2000)
    baseline_ndcg, informative_ndcg, shuffled_ndcg, pre_booking_view_ndcg = ndcg_by_variant.values()
    assert informative_ndcg.mean() > 2 * baseline_ndcg.mean()
    assert bootstrap_estimate(shuffled_ndcg - baseline_ndcg).high > 0
    assert bootstrap_estimate(pre_booking_view_ndcg - baseline_ndcg).high > 0


@pytest.mark.slow
def test_cross_market_stays_raise_ndcg_for_a_guests_first_local_stay(
    demo_settings, text_cache, tmp_path
):
    ndcg_by_variant = evaluate_cross_market_stays(
        tmp_path, demo_settings, text_cache, guest_count=1500
    )
    popularity_ndcg, cross_market_ndcg = ndcg_by_variant.values()
    assert cross_market_ndcg.mean() > 1.5 * popularity_ndcg.mean()
