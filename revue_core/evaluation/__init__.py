"""Metrics, baselines, the backtest, the gate and the report."""
