from dataclasses import replace

import numpy as np
import pytest

from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.ranking.capacity import choose_hidden_widths, choose_list_length
from revue_core.ranking.model_summary import describe_active_components
from revue_core.ranking.prior_pooling import extract_prior, pool_priors
from revue_core.ranking.ranker_scoring import RankerScorer
from revue_core.ranking.ranker_training import train_ranker
from revue_core.ranking.settings import RankerSettings
from revue_core.retrieval.settings import IndexSettings
from revue_core.training.prior import Prior
from revue_core.training.settings import ComputeSettings
from tests.training.builders import make_ranker_dataset

LIST_LENGTH = 8
SETTINGS = RankerSettings(batch_size=1024, min_steps=40, epochs=4, weight_decay=0.1)


def make_lists(list_count, feature_names=("a", "b", "c"), sign=1):
    """The positive has the largest `sign * a * b`, which no linear model can express."""
    values = np.random.default_rng(list_count).normal(size=(3, list_count, LIST_LENGTH))
    order = np.argsort(-sign * values[0] * values[1], axis=1)
    by_name = dict(zip("abc", np.take_along_axis(values, order[None], 2), strict=True))
    by_name["b"] = 2 * by_name["b"] + 5
    features = np.dstack([by_name[name] for name in feature_names])
    return make_ranker_dataset(np.zeros(order.shape, int), features, feature_names)


@pytest.fixture(scope="module")
def fit_ranker(demo_dataset):
    def fit(lists, prior=None, settings=SETTINGS):
        lists = replace(lists, triplets=replace(lists.triplets, towers_digest=demo_dataset.digest))
        return train_ranker(demo_dataset, lists, settings, ComputeSettings(), prior=prior)

    return fit


@pytest.fixture(scope="module")
def prior(fit_ranker, demo_model):
    return extract_prior(demo_model.towers, fit_ranker(make_lists(2000)))


def compute_accuracy(dataset, ranker):
    lists = make_lists(1000, ranker.feature_names)
    triplets = lists.triplets
    scorer = RankerScorer(dataset, ranker)
    scores = scorer(triplets.guest_indices, triplets.listing_indices, lists.pair_features)
    return (scores.argmax(axis=1) == 0).mean()


@pytest.mark.parametrize("list_count", [0, 30, 600])
def test_small_market_inherits_layers_by_feature_name(
    fit_ranker, prior, demo_dataset, demo_model, list_count
):
    ranker = fit_ranker(make_lists(list_count, ("b", "a")), prior)
    assert ranker.transferred_example_count == 2000
    assert compute_accuracy(demo_dataset, ranker) > 0.7
    assert "another market" in describe_active_components(demo_model.towers, ranker)[-1]


def test_linear_prior_alone_cannot_express_the_interaction(fit_ranker, prior, demo_dataset):
    ranker = fit_ranker(make_lists(30), replace(prior, whole_ranker=None))
    assert compute_accuracy(demo_dataset, ranker) < 0.4


def test_layers_are_not_inherited_against_the_data_or_the_settings(fit_ranker, prior):
    assert not fit_ranker(make_lists(30, sign=-1), prior).has_layers
    other_widths = SETTINGS.model_copy(update={"layers": (8,)})
    assert not fit_ranker(make_lists(30), prior, other_widths).has_layers
    assert not fit_ranker(make_lists(1001), prior).transferred_example_count


def test_pooling_keeps_the_largest_whole_ranker_through_storage(prior, tmp_path):
    smaller = replace(prior, whole_ranker=replace(prior.whole_ranker, example_count=900))
    save_artefact(pool_priors([smaller, prior, replace(prior, whole_ranker=None)]), tmp_path)
    assert load_artefact(Prior, tmp_path).whole_ranker == prior.whole_ranker


def test_capacity_grows_with_the_market_unless_it_is_set():
    counts = [IndexSettings().get_candidate_count(size) for size in (300, 2500, 90_000)]
    assert counts == [100, 200, 400]
    assert IndexSettings(candidates=50).get_candidate_count(90_000) == 50
    assert [choose_list_length(101, 5000), choose_list_length(401, 60_000)] == [101, 32]
    assert sum(choose_hidden_widths(30_000)) > sum(choose_hidden_widths(1000))
