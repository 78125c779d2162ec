"""Table schemas, ids, snapshot history, train/test splits and synthetic data."""
