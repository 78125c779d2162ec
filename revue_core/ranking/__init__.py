"""The ranking stage: negative mining, the ranker, and the return and repeat propensity models."""
