"""Shorten the ranker's training lists by stratified sampling, with the logQ correction."""

from typing import NamedTuple

import numpy as np

# The exponent by which strata widen with the rank. The top ranks have the hardest negatives.
STRATUM_GROWTH_EXPONENT = 3


class SampledColumns(NamedTuple):
    """Arrays of shape (lists, samples), with the positive first."""

    columns: np.ndarray
    log_weights: np.ndarray
    """The logarithm of the number of candidates that each sample represents."""


def sample_list_columns(
    positive_columns: np.ndarray, candidate_count: int, sample_count: int, rng: np.random.Generator
) -> SampledColumns:
    """Draw one column from each of `sample_count` strata of consecutive retrieval ranks.

    The positive is the sample of its own stratum. With `log_weights` added to the scores, a softmax
    over the samples has the same optimum as one over all candidates.

    Args:
        positive_columns: Per list: the retrieval rank of its positive, from 0.
        candidate_count: The length of the full lists.
        sample_count: The length of the sampled lists. At `candidate_count`, all columns are kept.
        rng: The source of randomness.
    """
    strata = np.arange(sample_count + 1)
    surplus = (candidate_count - sample_count) * (strata / sample_count) ** STRATUM_GROWTH_EXPONENT
    bounds = strata + surplus.round().astype(np.int64)
    columns = rng.integers(bounds[:-1], bounds[1:], (len(positive_columns), sample_count))
    positive_strata = bounds.searchsorted(positive_columns, "right") - 1
    columns[np.arange(len(columns)), positive_strata] = positive_columns
    positive_first = np.argsort(strata[:-1] != positive_strata[:, None], axis=1, kind="stable")
    log_widths = np.log(np.diff(bounds), dtype=np.float32)
    return SampledColumns(
        np.take_along_axis(columns, positive_first, 1), log_widths[positive_first]
    )
