# Dagster's settings. The `revue` command copies them into a lake's Dagster home that has none.
# The file at the top of the repository is a copy of the one in `revue_assets`.

telemetry:
  enabled: false
nux:
  enabled: false

concurrency:
  # Further runs wait in the queue. Each needs up to 4 GiB.
  runs:
    max_concurrent_runs: 4
  # One step at a time in each pool, across all runs. Text models and training share the pool `gpu`.
  pools:
    granularity: op
    default_limit: 1

# Progress goes to each run's event log, so there is no need to capture its output as well.
python_logs:
  managed_python_loggers: [revue]
  python_log_level: INFO
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
