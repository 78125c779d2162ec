"""Render a backtest as a self-contained HTML page, with no scripts or external resources."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from revue_core.evaluation.column_leakage import check_column_leakage
from revue_core.evaluation.metrics import METRICS
from revue_core.evaluation.reporting import descriptions, plots
from revue_core.evaluation.result import (
    PRIMARY_METRIC,
    REVUE_METHOD,
    TOO_FEW_TEST_CASES,
    Evaluation,
    Slice,
)
from revue_core.evaluation.track_record import TrackRecord
from revue_core.ranking.model_summary import describe_active_components

if TYPE_CHECKING:
    from revue_core.model.model import Model


def render_report(
    model: Model,
    evaluation: Evaluation,
    synthetic: bool,
    *,
    market: str | None = None,
    trial: str | None = None,
    release: str | None = None,
    source: str | None = None,
    created: datetime | None = None,
    changed_settings: Mapping[str, Any] | None = None,
    track_record: TrackRecord | None = None,
) -> str:
    """Render the report's HTML. The output is a deterministic function of the arguments.

    Args:
        model: The model that is trained on all stays.
        evaluation: Its backtest.
        synthetic: Whether to warn that the model was trained on demo data.
        market: The market's name, for the header.
        trial: The trial's name, if the model belongs to one.
        release: The release's name. If None, the header says that the model is unpublished.
        source: The path or URL of the data.
        created: The time to show in the header.
        changed_settings: The settings that differ from the preset, by `group.name`.
        track_record: The previous release's out-of-time metrics.
    """
    formatted_settings = {
        name: json.dumps(value, ensure_ascii=False, default=str)
        for name, value in (changed_settings or {}).items()
    }
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    slices_by_dimension: dict[str, list[Slice]] = {}
    for result_slice in evaluation.slices:
        slices_by_dimension.setdefault(result_slice.dimension, []).append(result_slice)
    return environment.get_template("report.html").render(
        model=model,
        evaluation=evaluation,
        synthetic=synthetic,
        market=market,
        trial=trial,
        release=release,
        source=source,
        created=created,
        changed_settings=None if changed_settings is None else formatted_settings,
        track_record=track_record,
        leakage_check=check_column_leakage(model.features, model.stays, evaluation.settings),
        metrics=METRICS,
        slices_by_dimension=slices_by_dimension,
        active_components=describe_active_components(model.towers, model.ranker),
        plots=plots,
        descriptions=descriptions,
        model_scores=evaluation.methods.get(REVUE_METHOD),
        primary_metric=PRIMARY_METRIC,
        too_few_test_cases=TOO_FEW_TEST_CASES,
    )
