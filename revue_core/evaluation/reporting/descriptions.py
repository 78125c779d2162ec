"""Text that the report and the model card share. It contains no text from the source data."""

from typing import TYPE_CHECKING

import polars as pl

from revue_core.data.columns import DATE, GUEST_ID, LISTING_ID
from revue_core.data.splits import drop_placeholder_guests, select_active_listings
from revue_core.evaluation.result import (
    PRIMARY_METRIC,
    RETRIEVAL_ONLY,
    REVUE_METHOD,
    TOO_FEW_TEST_CASES,
    Evaluation,
    describe_difference,
)

if TYPE_CHECKING:
    from revue_core.model.model import Model

SYNTHETIC_WARNING = "Synthetic data: the market is generated, so no metric describes real guests."

LIMITATIONS = (
    "If the source has reviews and not bookings, stays without a review are unobserved, and each "
    "stay is dated later than its booking.",
    "The metrics come from a second model, trained from scratch with the same settings and "
    "without the held-out stays. The released model is trained on all stays.",
    "Prices, descriptions and the catalogue are as of the snapshot's date. Listings that had "
    "closed by then are not evaluated, and some candidates had not opened in the test period.",
    "The confidence intervals cover the sampling variance of the test cases, but not the "
    "variance between training seeds or test periods.",
    "Offline accuracy does not show that a recommendation would cause a booking. Scores rank "
    "listings; they are not calibrated probabilities.",
    "Popular listings are recommended more often, which can create a feedback loop. Coverage and "
    "concentration measure this popularity bias.",
)


def compute_data_statistics(model: Model) -> dict[str, str]:
    """Return the formatted size and date range of the training data of `model`, by label."""
    stays, catalogue = model.stays, model.features.catalogue
    listed = select_active_listings(catalogue)
    stay_counts = drop_placeholder_guests(stays).group_by(GUEST_ID).len()
    optional_counts = {
        "Listings known only from their stays": len(catalogue) - len(listed),
        "Events": len(model.events),
        "Stays in other markets": len(model.cross_market_stays),
    }
    return {
        "Listings": f"{len(listed):,}",
        "Listings without a review": f"{len(listed.join(stays, on=LISTING_ID, how='anti')):,}",
        "Stays": f"{len(stays):,}",
        "Guests": f"{len(stay_counts):,}",
        "Guests with two stays or more": f"{len(stay_counts.filter(pl.col('len') > 1)):,}",
        **{label: f"{count:,}" for label, count in optional_counts.items() if count},
        "Oldest review": str(stays[DATE].min()),
        "Newest review": str(stays[DATE].max()),
    }


def summarise_evaluation(evaluation: Evaluation) -> str:
    """Compare ReVue with the strongest baseline in one sentence."""
    if not evaluation.has_enough_test_cases:
        return (
            f"{TOO_FEW_TEST_CASES}: the backtest has {evaluation.trips}, and evaluation.min_trips "
            f"is {evaluation.settings.min_trips}."
        )
    baseline = evaluation.strongest_baseline
    ndcg = evaluation.methods[REVUE_METHOD].metrics[PRIMARY_METRIC].value
    baseline_ndcg = evaluation.methods[baseline].metrics[PRIMARY_METRIC].value
    difference = evaluation.methods[baseline].behind_revue
    return (
        f"ReVue is {describe_difference(difference)} the strongest baseline, “{baseline}”: "
        f"{PRIMARY_METRIC} is {ndcg:.3f} against {baseline_ndcg:.3f}, a difference of "
        f"{difference:+.3f}."
    )


def describe_loss_curves(losses: pl.DataFrame) -> str:
    """Return the caption of `plot_loss_curves`, which explains staged training if it was used."""
    caption = "Loss after each epoch."
    has_two_stages = 0 < losses["validation_loss"].null_count() < len(losses)
    if has_two_stages:
        caption += (
            " Left of the dashed line, only the linear weights are fitted, on a sample of all"
            " examples. Right of it, the hidden layers are trained on the earlier examples and"
            " validated on the latest. Losses on different examples are not comparable."
        )
    return caption


def describe_ranker_gain(evaluation: Evaluation) -> str:
    """Describe the ranker's NDCG@10 gain over retrieval alone, in one sentence."""
    gain = evaluation.methods[RETRIEVAL_ONLY].behind_revue
    return f"The ranker changes retrieval's {PRIMARY_METRIC} by {gain:+.3f}."
