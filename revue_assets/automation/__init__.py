"""Staleness detection, scheduling, and launching and cleaning up runs outside Dagster's UI."""
