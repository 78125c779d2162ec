"""Log each backtest to MLflow. Requires `mlflow`, and its URL in MLFLOW_TRACKING_URI."""

import dagster as dg
import mlflow

import revue_assets
from revue_core.evaluation.result import Evaluation


@dg.asset(automation_condition=dg.AutomationCondition.eager())
def mlflow_run(evaluation: Evaluation) -> None:
    mlflow.set_experiment("revue")
    with mlflow.start_run():
        mlflow.log_params(evaluation.settings.model_dump())
        for name, value in evaluation.figures.items():
            if value is not None:
                mlflow.log_metric(name.replace("@", "_at_"), value)


defs = dg.Definitions.merge(dg.Definitions(assets=[mlflow_run]), revue_assets.defs)
