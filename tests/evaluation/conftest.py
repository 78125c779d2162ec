import pytest

from revue_core import Recommender
from revue_core.evaluation.backtest import evaluate, hold_out, refit


@pytest.fixture(scope="session")
def split(demo_model, demo_settings):
    return hold_out(demo_model.stays, demo_settings.evaluation, demo_model.features.catalogue)


@pytest.fixture(scope="session")
def refitted_recommender(demo_model, demo_settings, split):
    """The demo model, refitted on the stays before the cut-off."""
    return Recommender(refit(demo_model, split, demo_settings.compute))


@pytest.fixture(scope="session")
def evaluation(refitted_recommender, split, demo_settings):
    return evaluate(refitted_recommender, split, demo_settings.evaluation)
