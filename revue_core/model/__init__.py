"""The `Model` that combines retrieval and ranking, and `fit_model`, which trains it."""
