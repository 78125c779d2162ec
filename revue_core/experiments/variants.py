"""The recommender of each variant of a release's experiment."""

from collections.abc import Collection

from revue_core.model.experiment_settings import LIVE_MODEL, NO_MODEL, POPULAR_MODEL
from revue_core.serving.recommender import Recommender


def build_variant_recommenders(
    live: Recommender, trust: Collection[str] = ()
) -> dict[str, Recommender | None]:
    """Return each variant's recommender, which is None for a holdout. Empty without an experiment.

    Args:
        live: The recommender of the release that holds the experiment.
        trust: The user-defined classes, as `module:Class`, that the variants may run.
    """
    experiment = live.model.experiment
    if not experiment.name:
        return {}
    by_model: dict[str, Recommender | None] = {LIVE_MODEL: live, NO_MODEL: None}
    by_model[POPULAR_MODEL] = live.popular
    for name, model in live.model.variant_models.items():
        model.require_trust(trust)
        by_model[name] = Recommender(model, live.release)
    return {name: by_model[variant.model] for name, variant in experiment.variants.items()}
