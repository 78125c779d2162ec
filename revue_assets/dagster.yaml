# Dagster's settings. The `revue` command copies them into the lake's Dagster home, and the
# repository's top-level dagster.yaml is a link to this file.

telemetry:
  enabled: false
nux:
  enabled: false

# One step at a time in each pool, across all runs. Text models and training share the pool `gpu`.
concurrency:
  pools:
    granularity: op
    default_limit: 1

# Runs start at once and take turns at the lake's lock. In Dagster's own queue they could wait
# for ever behind a run that was killed.
run_coordinator:
  module: dagster.core.run_coordinator
  class: DefaultRunCoordinator

# Progress goes to each run's event log, so there is no need to capture its output as well.
python_logs:
  managed_python_loggers: [revue]
  python_log_level: INFO
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
