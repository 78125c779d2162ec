import numpy as np
import pytest

from revue_core.features.components import ComponentSpec
from revue_core.features.dropout import build_training_histories
from revue_core.features.guest_histories import build_anonymous_history, build_histories
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.settings import PairSettings
from revue_core.features.training_examples import sample_training_examples


def sample_queries(dataset):
    examples = sample_training_examples(
        dataset, max_count=3000, max_lead_days=180, rng=np.random.default_rng(0)
    )
    examples = examples[~examples.context.is_in_session]
    return examples.guest_indices, examples.as_of_days


def count_optional_inputs(histories):
    columns = ("price_paid", "party_size", "check_in")
    value_counts = [np.isfinite(histories.numbers(column)).sum() for column in columns]
    event_count = len(histories.events.record_indices)
    cross_market_count = len(histories.elsewhere.record_indices)
    return np.array([*value_counts, event_count, cross_market_count])


def test_each_optional_input_is_dropped_from_some_examples(full_dataset):
    guest_indices, as_of_days = sample_queries(full_dataset)
    unmasked_histories = build_histories(full_dataset, guest_indices, as_of_days)
    masked_histories = build_training_histories(full_dataset, guest_indices, as_of_days)

    ratios = count_optional_inputs(masked_histories) / count_optional_inputs(unmasked_histories)
    assert ratios == pytest.approx(0.7, abs=0.1)
    assert 0.85 < len(masked_histories.record_indices) / len(unmasked_histories.record_indices) < 1
    assert masked_histories.is_warm.all()
    positions_with_stays = np.flatnonzero(masked_histories.lengths)
    expected_stars = unmasked_histories.take(positions_with_stays).given_stars
    np.testing.assert_array_equal(masked_histories.given_stars, expected_stars)


def test_masks_do_not_depend_on_the_batch(full_dataset):
    guest_indices, as_of_days = sample_queries(full_dataset)
    positions = np.arange(0, len(guest_indices), 7)

    expected = build_training_histories(full_dataset, guest_indices, as_of_days).take(positions)
    actual = build_training_histories(full_dataset, guest_indices[positions], as_of_days[positions])

    np.testing.assert_array_equal(actual.events.record_indices, expected.events.record_indices)
    np.testing.assert_array_equal(actual.numbers("price_paid"), expected.numbers("price_paid"))


def test_dropout_changes_no_feature_of_a_source_without_optional_inputs(demo_dataset):
    guest_indices, as_of_days = sample_queries(demo_dataset)
    unmasked_histories = build_histories(demo_dataset, guest_indices, as_of_days)
    masked_histories = build_training_histories(demo_dataset, guest_indices, as_of_days)
    extractor = PairFeatureExtractor(demo_dataset, PairSettings())
    candidates = np.tile(np.arange(10), (len(guest_indices), 1))
    affinity = np.zeros(candidates.shape)

    expected = extractor(unmasked_histories, candidates, affinity)
    np.testing.assert_array_equal(extractor(masked_histories, candidates, affinity), expected)


@pytest.mark.parametrize(("version", "is_imputed"), [(1, False), (2, True)])
def test_missing_price_paid_is_imputed_from_version_2(full_dataset, version, is_imputed):
    specs = [ComponentSpec("bookings", version, {"max_log_ratio": 2.0})]
    extractor = PairFeatureExtractor(full_dataset, PairSettings(), specs, ("affinity", "paid_gap"))
    candidates = np.arange(2, 12)[None]
    history = build_anonymous_history(full_dataset, np.array([1]))

    actual = extractor(history, candidates, np.zeros(candidates.shape))[..., 1]

    prices = full_dataset.features.catalogue["price"].to_numpy()
    expected = np.abs(np.log(prices[candidates] / prices[1])).clip(max=2) if is_imputed else 0
    np.testing.assert_allclose(actual, expected, atol=1e-5)
