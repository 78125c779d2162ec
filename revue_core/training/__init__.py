"""The training loop and the layers that the towers and the ranker share."""
