"""Approximate the sentiment model with fast regressions that are fitted to its labels."""
