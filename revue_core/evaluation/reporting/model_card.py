"""Render the model card that each release contains."""

import textwrap
from typing import TYPE_CHECKING

import yaml

from revue_core.common.settings_group import SettingsGroup
from revue_core.evaluation.reporting import descriptions
from revue_core.evaluation.result import REVUE_METHOD, Evaluation

if TYPE_CHECKING:
    from revue_core.model.model import Model

INTENDED_USE = (
    "The model ranks one market's listings for a guest, given their stays or events. Retrieval "
    "generates candidates, and a ranker orders them. It is not intended to assess guests or hosts, "
    "or to set prices. A release contains each guest's id, stays and events, which are personal "
    "data, but no guest's name and no review text."
)


def render_model_card(
    model: Model, evaluation: Evaluation, settings: SettingsGroup, synthetic: bool
) -> str:
    """Render the model's intended use, data, metrics, limitations and settings as Markdown.

    Args:
        model: The model to publish.
        evaluation: Its backtest.
        settings: The settings of the run, for the groups that `model` does not record.
        synthetic: Whether to warn that the model was trained on demo data.
    """
    statistics = descriptions.compute_data_statistics(model)
    statistic_rows = (f"| {label} | {value} |" for label, value in statistics.items())
    paragraphs = [
        "# ReVue model card",
        f"**{descriptions.SYNTHETIC_WARNING}**" if synthetic else "",
        "## Intended use",
        INTENDED_USE,
        "## Data",
        "\n".join(["| Trained on | |", "|---|--:|", *statistic_rows]),
        "## Metrics",
        descriptions.summarise_evaluation(evaluation),
        descriptions.describe_ranker_gain(evaluation) if evaluation.has_enough_test_cases else "",
        evaluation.headline_markdown(),
        _describe_exposure(evaluation) if evaluation.has_enough_test_cases else "",
        "## Limitations",
        "\n".join(f"- {limitation}" for limitation in descriptions.LIMITATIONS),
        "## Settings",
        # An indented code block prevents Markdown injection: a value could close a fenced one.
        textwrap.indent(_format_settings(model, evaluation, settings), "    "),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _describe_exposure(evaluation: Evaluation) -> str:
    exposure = evaluation.methods[REVUE_METHOD].exposure
    return (
        f"ReVue's top-10 lists cover {exposure.coverage:.1%} of the listings, with a Gini "
        f"coefficient of {exposure.gini:.2f}, and give {exposure.cold_start_fraction:.1%} of their "
        "impressions to listings with no review yet."
    )


def _format_settings(model: Model, evaluation: Evaluation, settings: SettingsGroup) -> str:
    """Format the settings as YAML. Values that the model recorded take precedence."""
    preprocessing_groups = {"reading", "cleaning", "embedding", "sentiment"}
    groups = {
        **settings.model_dump(mode="json", include=preprocessing_groups),
        "features": model.features.settings.model_dump(mode="json"),
        **model.settings.model_dump(mode="json"),
        "evaluation": evaluation.settings.model_dump(mode="json"),
    }
    return yaml.safe_dump(groups, sort_keys=False)
