"""Map a classifier's labels to stars."""

import re

import numpy as np

from revue_core.common.logs import log

_NUMBER_RE = re.compile(r"-?\d+")
_POLARITY_BY_PREFIX = {"neg": -1, "bad": -1, "neu": 0, "mix": 0, "pos": 1, "goo": 1}
_INTENSIFIERS = {"very", "strongly", "extremely"}


def map_labels_to_stars(labels: list[str]) -> list[float]:
    """Space `labels` evenly from 1 to 5 stars, ordered by their polarity words or their numbers.

    Labels with neither are assumed to be ordered from worst to best.
    """
    for parse_rank in (_parse_polarity, _parse_number):
        ranks = [parse_rank(label) for label in labels]
        if None not in ranks and len(set(ranks)) > 1:
            distinct_ranks, rank_indices = np.unique(np.array(ranks), return_inverse=True)
            return np.linspace(1, 5, len(distinct_ranks))[rank_indices].tolist()
    log.warning("Assuming the sentiment model's labels go worst to best: %s", ", ".join(labels))
    return np.linspace(1, 5, len(labels)).tolist()


def _parse_polarity(label: str) -> int | None:
    words = re.findall("[a-z]+", label.lower())
    intensity = 2 if _INTENSIFIERS.intersection(words) else 1
    for word in words:
        if word[:3] in _POLARITY_BY_PREFIX:
            return intensity * _POLARITY_BY_PREFIX[word[:3]]
    return None


def _parse_number(label: str) -> int | None:
    match = _NUMBER_RE.search(label)
    return int(match[0]) if match else None
