"""End-to-end leakage tests. They start from source files, since any stage can leak."""

from datetime import date, timedelta
from types import SimpleNamespace

import polars as pl
import pytest

from revue_core import Recommender
from revue_core.data.demo_operator import write_demo_operator
from revue_core.data.dump import read_events
from revue_core.evaluation.backtest import build_recommender_lists, hold_out, refit
from revue_core.features.cross_market import build_cross_market_stays
from revue_core.pipeline import prepare_training_data
from revue_core.settings import override_settings
from tests.model_helpers import fit_test_model, has_same_weights

SHUFFLED_COLUMNS = {"guest_id", "listing_id", "party_size", "price_paid", "kind", "price_level"}
COLD_START_GUEST_ID = -1


@pytest.fixture
def fit_on_modified_snapshot(demo_snapshot, text_cache, tmp_path):
    """Fit on the demo snapshot, after applying the given column expressions to its tables."""

    def modify_and_fit(settings, listings=(), reviews=()):
        for table, expressions in {"listings": listings, "reviews": reviews}.items():
            rows = pl.read_csv(demo_snapshot / f"{table}.csv.gz", infer_schema=False)
            rows.with_columns(*expressions).write_csv(tmp_path / f"{table}.csv")
        return fit_test_model(*prepare_training_data(tmp_path, settings, text_cache), settings)

    return modify_and_fit


def perturb_rows_from(rows, start_date):
    """Shuffle the rows dated from `start_date`, and overwrite the stars of later check-outs."""
    is_perturbed = pl.col("date") >= start_date
    rows = rows.with_columns(
        pl.when(is_perturbed).then(pl.col(name).shuffle(seed).over(is_perturbed)).otherwise(name)
        for seed, name in enumerate(sorted(SHUFFLED_COLUMNS & set(rows.columns)))
    )
    if "stars" not in rows.columns:
        return rows
    is_rated_earlier = pl.col("check_out") < start_date
    return rows.with_columns(stars=pl.when(is_rated_earlier).then("stars").otherwise(1))


def test_reviews_after_the_cutoff_do_not_affect_refitted_weights(
    fit_on_modified_snapshot, demo_settings
):
    # With a sample this small, the distilled sentiment model scores reviews. It could leak too.
    settings = override_settings(demo_settings, sentiment={"sample_size": 30})
    model = fit_on_modified_snapshot(settings)
    split = hold_out(model.stays, settings.evaluation)

    is_test_period = pl.col("date") >= split.cutoff.isoformat()
    replacements = {
        "listing_id": pl.col("listing_id").shuffle(0),
        "reviewer_id": pl.col("reviewer_id").shuffle(1),
        "comments": pl.format("A dreadful, noisy night number {}", pl.int_range(pl.len()) % 50),
    }
    perturbations = [
        pl.when(is_test_period).then(replacement).otherwise(name).alias(name)
        for name, replacement in replacements.items()
    ]
    perturbed_model = fit_on_modified_snapshot(settings, reviews=perturbations)
    perturbed_split = hold_out(perturbed_model.stays, settings.evaluation)

    assert not has_same_weights(model, perturbed_model)
    assert has_same_weights(
        refit(model, split, settings.compute),
        refit(perturbed_model, perturbed_split, settings.compute),
    )


def test_columns_measured_on_the_snapshot_date_do_not_affect_weights(
    fit_on_modified_snapshot, demo_settings, demo_model
):
    perturbations = [
        pl.col("^(number_of_reviews|review_scores|availability|has_availability).*$").shuffle(0),
        pl.col("name") + " · ★4.21",
        pl.lit("t").alias("host_is_superhost"),
    ]
    model = fit_on_modified_snapshot(demo_settings, listings=perturbations)
    original_bookable = demo_model.features.catalogue["bookable"]
    assert not model.features.catalogue["bookable"].equals(original_bookable)
    assert has_same_weights(model, demo_model)


@pytest.mark.slow
def test_shuffling_guest_ids_removes_the_personalisation_lift(demo_dataset, demo_settings):
    def compute_lift(stays):
        """Return the ratio of personalised to non-personalised hits in the top 30."""
        split = hold_out(stays, demo_settings.evaluation)
        model = fit_test_model(demo_dataset.features, split.training, demo_settings)
        recommender = Recommender(model)
        lists = build_recommender_lists(recommender, split).filter(pl.col("rank") <= 30)
        personalised_hits = split.trips.join(lists, on=["guest_id", "listing_id"])
        cold_start_list = recommender.recommend(COLD_START_GUEST_ID, 30)
        return len(personalised_hits) / len(split.trips.join(cold_start_list, on="listing_id"))

    assert compute_lift(demo_dataset.stays) > 1.6
    assert compute_lift(demo_dataset.stays.with_columns(pl.col("guest_id").shuffle(0))) < 1.15


def test_test_period_bookings_stars_events_and_cross_market_stays_do_not_affect_weights(
    demo_settings, text_cache, tmp_path
):
    write_demo_operator(tmp_path, guests=600)
    settings = override_settings(demo_settings, triplets={"max_trips": 500})
    features, stays = prepare_training_data(tmp_path, settings, text_cache)
    assert not features.is_listed.all()
    events = read_events(tmp_path, features.catalogue, settings.reading).rows
    cross_market_stays = build_cross_market_stays(
        features, stays.with_columns(pl.col("guest_id").shuffle(0)), "Faro"
    )
    cutoff = hold_out(stays, settings.evaluation).cutoff
    stays_rated_after_cutoff = stays.filter(
        pl.col("date") < cutoff, pl.col("check_out") >= cutoff, pl.col("stars") > 1
    )
    assert len(stays_rated_after_cutoff)

    def refit_perturbed_from(start_date):
        model = SimpleNamespace(
            features=features,
            settings=settings,
            stays=perturb_rows_from(stays, start_date),
            events=perturb_rows_from(events, start_date),
            cross_market_stays=perturb_rows_from(cross_market_stays, start_date),
        )
        return refit(model, hold_out(model.stays, settings.evaluation), settings.compute)

    reference_model = refit_perturbed_from(date.max)
    assert has_same_weights(reference_model, refit_perturbed_from(cutoff))
    assert not has_same_weights(reference_model, refit_perturbed_from(cutoff - timedelta(days=60)))
