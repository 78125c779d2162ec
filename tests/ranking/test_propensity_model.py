from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.ranking.propensity_features import PropensityFeatures, get_past_stays
from revue_core.ranking.propensity_model import compute_log_odds, fit_propensity_model


def test_fit_recovers_simulated_return_and_repeat_rates(demo_dataset):
    """Guests return at a constant rate, and are likelier to repeat a listing that they liked."""
    rng = np.random.default_rng(0)
    guest_count = 20_000
    mean_gap_days = 2000
    end_date = date(2025, 1, 1)
    listing_ids = demo_dataset.listing_ids.ids
    first_age_days = rng.integers(1, 1500, guest_count)
    is_liked = rng.random(guest_count) < 0.5
    first_listings, other_listings = rng.integers(len(listing_ids), size=(2, guest_count))
    second_age_days = first_age_days - rng.exponential(mean_gap_days, guest_count).astype(int) - 1
    is_repeat = rng.random(guest_count) < np.where(is_liked, 0.7, 0.1)
    second_listings = np.where(is_repeat, first_listings, other_listings)
    age_days = np.append(first_age_days, second_age_days)
    stays = pl.DataFrame(
        {
            "guest_id": np.tile(np.arange(guest_count), 2),
            "listing_id": listing_ids.gather(np.append(first_listings, second_listings)),
            "date": [end_date - timedelta(int(age)) for age in age_days],
            "stars": np.tile(np.where(is_liked, 5.0, 2.0), 2),
        }
    ).filter(pl.col("date") < end_date)
    dataset = InteractionDataset(demo_dataset.features, stays)

    model = fit_propensity_model(dataset)

    features = PropensityFeatures(dataset)
    single_stay_guests = np.flatnonzero(second_age_days <= 0)
    as_of_days = np.full(len(single_stay_guests), dataset.as_of_day)
    return_features = features.compute_return_features(single_stay_guests, as_of_days)
    return_probabilities = model.predict_return_probabilities(return_features)
    assert return_probabilities.mean() == pytest.approx(1 - np.exp(-180 / mean_gap_days), rel=0.1)

    past_stays = get_past_stays(dataset, single_stay_guests, as_of_days)
    log_odds = compute_log_odds(model.repeat_weights, features.compute_repeat_features(past_stays))
    repeat_probabilities = 1 / (1 + np.exp(-log_odds))
    liked_mask = is_liked[single_stay_guests]
    assert repeat_probabilities[liked_mask].mean() == pytest.approx(0.7, abs=0.07)
    assert repeat_probabilities[~liked_mask].mean() == pytest.approx(0.1, abs=0.07)
