"""Suggest a known name for a misspelled one, at a bounded cost."""

from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice, pairwise

import numpy as np

MAX_NAMES = 2000
MAX_NAME_LENGTH = 60
SHORTLIST_SIZE = 8


class SpellingIndex:
    """Shared bigrams select a shortlist, since difflib takes up to a millisecond per pair."""

    def __init__(self, names: Iterable[str]):
        """Index the first `MAX_NAMES` of `names`, which must not be empty."""
        self._names: dict[str, str] = {}
        for name in islice(names, MAX_NAMES):
            self._names.setdefault(_normalise_name(name), name)
        self._keys = list(self._names)
        self._lengths = np.array([len(key) + 1 for key in self._keys])
        postings = defaultdict(list)
        for index, key in enumerate(self._keys):
            for bigram in _get_bigrams(key):
                postings[bigram].append(index)
        self._postings = {bigram: np.array(indices) for bigram, indices in postings.items()}

    def find_nearest(self, name: str) -> str:
        """Return a close spelling, else the first name containing `name`, else the closest."""
        key = _normalise_name(name)
        shared_counts = np.zeros(len(self._keys))
        for bigram in _get_bigrams(key) & self._postings.keys():
            shared_counts[self._postings[bigram]] += 1
        similarity = shared_counts / (self._lengths + len(key) + 1)
        best_indices = np.argsort(-similarity, kind="stable")[:SHORTLIST_SIZE]
        shortlist = [self._keys[index] for index in best_indices]
        matches = (
            get_close_matches(key, shortlist, 1, cutoff=0.8)
            or [known_key for known_key in self._keys if key in known_key]
            or get_close_matches(key, shortlist, 1, cutoff=0)
        )
        return self._names[matches[0]]


def _normalise_name(name: str) -> str:
    return name[:MAX_NAME_LENGTH].strip().lower()


def _get_bigrams(text: str) -> set[tuple[str, str]]:
    return set(pairwise(f" {text} "))
