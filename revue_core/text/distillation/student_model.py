"""The student: a ridge regression on n-gram and lexicon features, fitted to the teacher's stars.

In a few thousand texts, most words are too rare to estimate their polarity. So the teacher also
labels frequent words one at a time, and the student uses that sentiment lexicon as features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from revue_core.common.threads import map_in_threads
from revue_core.text.normalisation import split_words

# Part of the cache fingerprint: increment it when a code change alters the student's stars.
STUDENT_VERSION = 2
L2_PENALTY = 1.0
PREDICTION_BATCH_SIZE = 2_000

# The scale of each feature group, relative to the unigrams.
OPENING_WEIGHT = 1.2
NEXT_POLARITY_WEIGHT = 1.2
PREVIOUS_POLARITY_WEIGHT = 0.7
POLARITY_BIGRAM_WEIGHT = 0.5
SUMMARY_WEIGHT = 0.2
SUMMARY_MAGNITUDE_WEIGHT = 0.14

# Bin edges over frequency rank in the lexicon. A rare word's polarity is more informative.
FREQUENCY_RANK_EDGES = (200, 1_500)
POLARITY_BIN_EDGES = (-2, -1.2, -0.6, -0.2, 0.2, 0.6, 1.2, 2)
# A word at this distance from an end of the text has half the weight of the word at that end.
POSITION_DECAY_WORDS = 4
# In the polarity minimum and maximum, a word at this position has half the first word's weight.
EXTREMUM_DECAY_WORDS = 15
# Feature hashing of bigrams. Both are primes, so that the buckets fill evenly.
BIGRAM_BUCKET_COUNT = 2_097_143
BIGRAM_HASH_MULTIPLIER = 1_000_003
# The sigmoid's range is slightly wider than [1, 5], so that 1 and 5 stars have finite logits.
SIGMOID_OFFSET = 0.98
SIGMOID_SCALE = 4.04

# Matrices with one row per text.
FeatureGroups = Sequence[scipy.sparse.csr_array | np.ndarray]


def select_lexicon_words(texts: pl.DataFrame, word_count: int) -> pl.Series:
    """Return the `word_count` most frequent words of `text`, upweighting a rare `language`."""
    weight = (pl.len() / pl.len().over("language")).sqrt().round().cast(pl.Int64)
    words = texts.select(split_words(texts["text"]).list.unique(), weight=weight)
    totals = words.explode("text", empty_as_null=False).group_by("text").sum()
    return totals.sort(-pl.col("weight"), "text")["text"].head(word_count)


class StarRegression:
    """Ridge regression on the logit of the stars."""

    def __init__(self, feature_groups: FeatureGroups, stars: pl.Series) -> None:
        target = _convert_stars_to_logits(stars)
        self._intercept = target.mean()
        # Where the sigmoid is flat, an error in the logit changes the stars less.
        sample_weights = np.sqrt(expit(target) * expit(-target))
        coefficients = _fit_ridge(
            scipy.sparse.hstack(feature_groups, format="csr"),
            target - self._intercept,
            sample_weights / sample_weights.mean(),
        )
        group_ends = np.cumsum([group.shape[1] for group in feature_groups])
        self._coefficients_by_group = np.split(coefficients, group_ends[:-1])

    def predict(self, feature_groups: FeatureGroups) -> np.ndarray:
        """Return float32 stars for each row."""
        logits = sum(
            group @ coefficients
            for group, coefficients in zip(feature_groups, self._coefficients_by_group, strict=True)
        )
        stars = SIGMOID_OFFSET + SIGMOID_SCALE * expit(logits + self._intercept)
        return stars.clip(1, 5).astype(np.float32)


class StudentModel:
    """A regression on unigrams, bigrams and word polarities, fitted on construction.

    Args:
        labelled: Normalised texts and the teacher's labels, as `text` and `stars`.
        lexicon: Single words and the teacher's labels, as `text` and `stars`, most frequent first.
    """

    def __init__(self, labelled: pl.DataFrame, lexicon: pl.DataFrame) -> None:
        training_words = split_words(labelled["text"]).explode(empty_as_null=False)
        distinct_words = pl.concat([lexicon["text"], training_words]).unique(maintain_order=True)
        self._vocabulary = pl.Enum(distinct_words)
        self._unknown_id = len(distinct_words)
        # A word's polarity is its median-centred logit, or 0 outside the lexicon.
        lexicon_logits = _convert_stars_to_logits(lexicon["stars"])
        self._polarity_by_id = np.zeros(self._unknown_id + 1)
        self._polarity_by_id[: len(lexicon_logits)] = lexicon_logits - np.median(lexicon_logits)

        batch = self._tokenise_texts(labelled["text"])
        summary = self._summarise_polarity(batch)
        self._summary_mean = summary.mean(0)
        self._summary_std = summary.std(0).clip(min=1e-3)
        self._regression = StarRegression(self._build_features(batch), labelled["stars"])

    def predict(self, texts: pl.Series) -> np.ndarray:
        """Return float32 stars for each normalised text."""

        def predict_batch(start: int) -> np.ndarray:
            batch = self._tokenise_texts(texts.slice(start, PREDICTION_BATCH_SIZE))
            return self._regression.predict(self._build_features(batch))

        batch_starts = range(0, len(texts), PREDICTION_BATCH_SIZE)
        return np.concatenate(map_in_threads(predict_batch, batch_starts))

    def _tokenise_texts(self, texts: pl.Series) -> _WordBatch:
        words = split_words(texts)
        encoded_words = words.explode(empty_as_null=False).cast(self._vocabulary, strict=False)
        ids = encoded_words.to_physical().cast(pl.Int64).fill_null(self._unknown_id).to_numpy()
        lengths = words.list.len().cast(pl.Int64).to_numpy()
        offsets = np.r_[0, lengths.cumsum()]
        positions = np.arange(len(ids)) - offsets[:-1].repeat(lengths)
        return _WordBatch(ids, positions, lengths, offsets)

    def _build_features(self, batch: _WordBatch) -> FeatureGroups:
        ids = batch.ids
        vocabulary_size = self._unknown_id + 1
        previous_ids = batch.shift_right(ids, self._unknown_id)
        bigram_buckets = (previous_ids * BIGRAM_HASH_MULTIPLIER + ids) % BIGRAM_BUCKET_COUNT
        polarities = self._polarity_by_id[ids]
        length_norms = batch.length_norms
        # The teacher is most sensitive to a text's opening words.
        opening_weights = OPENING_WEIGHT * _decay_with_distance(batch.positions)

        groups: list[scipy.sparse.csr_array | np.ndarray] = []
        for weights in (length_norms, opening_weights):
            groups += [
                batch.build_matrix(weights, ids, vocabulary_size),
                batch.build_matrix(weights * polarities, ids, vocabulary_size),
                batch.build_matrix(weights, bigram_buckets, BIGRAM_BUCKET_COUNT),
            ]

        # Interactions of a word with its neighbours' polarity: "not" negates, "very" intensifies.
        previous_polarities = batch.shift_right(polarities, 0)
        bin_count = len(POLARITY_BIN_EDGES) + 1
        bin_by_id = np.digitize(self._polarity_by_id, POLARITY_BIN_EDGES)
        bin_bigrams = bin_by_id[previous_ids] * bin_count + bin_by_id[ids]
        groups += [
            batch.build_matrix(
                NEXT_POLARITY_WEIGHT * length_norms * polarities, previous_ids, vocabulary_size
            ),
            batch.build_matrix(
                PREVIOUS_POLARITY_WEIGHT * length_norms * previous_polarities, ids, vocabulary_size
            ),
            batch.build_matrix(POLARITY_BIGRAM_WEIGHT * length_norms, bin_bigrams, bin_count**2),
        ]

        summary = (self._summarise_polarity(batch) - self._summary_mean) / self._summary_std
        groups.append(np.c_[SUMMARY_WEIGHT * summary, SUMMARY_MAGNITUDE_WEIGHT * np.abs(summary)])
        return groups

    def _summarise_polarity(self, batch: _WordBatch) -> np.ndarray:
        """Return polarity statistics per text: means, extrema, log totals, sums by frequency."""
        polarity_by_id = self._polarity_by_id
        # Columns: a count, the polarity, and its squared negative and positive parts.
        statistics_by_id = np.c_[
            np.ones_like(polarity_by_id),
            polarity_by_id,
            polarity_by_id.clip(max=0) ** 2,
            polarity_by_id.clip(min=0) ** 2,
        ]
        distances_to_end = batch.lengths.repeat(batch.lengths) - 1 - batch.positions
        weightings = (
            np.ones(len(batch.ids)),
            _decay_with_distance(batch.positions),
            _decay_with_distance(distances_to_end),
        )
        weighted_sums = [
            batch.build_matrix(weights, batch.ids, len(statistics_by_id)) @ statistics_by_id
            for weights in weightings
        ]
        means = [sums[:, 1:] / sums[:, :1] for sums in weighted_sums]

        polarities = polarity_by_id[batch.ids]
        decayed_polarities = polarities / (1 + batch.positions / EXTREMUM_DECAY_WORDS)
        extrema = [
            reduction.reduceat(values, batch.offsets[:-1])
            for values in (polarities, decayed_polarities)
            for reduction in (np.minimum, np.maximum)
        ]
        word_counts, _, negative_totals, positive_totals = weighted_sums[0].T
        log_totals = np.log1p([word_counts, negative_totals, positive_totals])
        return np.column_stack([*means, *extrema, *log_totals, *self._sum_by_frequency_bin(batch)])

    def _sum_by_frequency_bin(self, batch: _WordBatch) -> list[np.ndarray]:
        """Sum the weighted word counts, negative and positive polarities per frequency bin."""
        polarities = self._polarity_by_id[batch.ids]
        bins = np.digitize(np.arange(len(self._polarity_by_id)), FREQUENCY_RANK_EDGES)[batch.ids]
        return [
            batch.build_matrix(weights * values, bins, len(FREQUENCY_RANK_EDGES) + 1).toarray()
            for weights in (batch.length_norms, _decay_with_distance(batch.positions))
            for values in (1, polarities.clip(max=0), polarities.clip(min=0))
        ]


@dataclass(frozen=True)
class _WordBatch:
    """The words of several texts, concatenated."""

    ids: np.ndarray
    positions: np.ndarray
    """The index of each word within its text."""
    lengths: np.ndarray
    """The word count of each text."""
    offsets: np.ndarray
    """The index in `ids` at which each text starts, and then the total length."""

    @cached_property
    def length_norms(self) -> np.ndarray:
        """A weight for each word that gives long and short texts the same L2 norm."""
        return (self.lengths**-0.5).repeat(self.lengths)

    def shift_right(self, values: np.ndarray, fill_value: int) -> np.ndarray:
        """Shift `values` by one word, with `fill_value` at the start of each text."""
        shifted = np.roll(values, 1)
        shifted[self.offsets[:-1]] = fill_value
        return shifted

    def build_matrix(
        self, values: np.ndarray, columns: np.ndarray, column_count: int
    ) -> scipy.sparse.csr_array:
        """Build a matrix with one row per text, summing each word's value into its column."""
        shape = (len(self.lengths), column_count)
        return scipy.sparse.csr_array((values, columns, self.offsets), shape)


def _decay_with_distance(distances: np.ndarray) -> np.ndarray:
    return 1 / (distances + POSITION_DECAY_WORDS)


def _fit_ridge(
    features: scipy.sparse.csr_array, target: np.ndarray, sample_weights: np.ndarray
) -> np.ndarray:
    """Return the coefficients of a weighted ridge regression."""
    used_columns = np.unique(features.indices)  # Most bigram buckets are empty.
    row_scales = np.sqrt(sample_weights)
    design_matrix = scipy.sparse.diags_array(row_scales) @ features[:, used_columns]
    # On vectors this short, BLAS threads only add synchronisation and change the last bits.
    with threadpool_limits(1, "blas"):
        solution, *_ = lsqr(
            design_matrix, row_scales * target, damp=np.sqrt(L2_PENALTY), atol=1e-6, btol=1e-6
        )
    coefficients = np.zeros(features.shape[1])
    coefficients[used_columns] = solution
    return coefficients


def _convert_stars_to_logits(stars: pl.Series) -> np.ndarray:
    return logit((stars.to_numpy().astype(np.float64) - SIGMOID_OFFSET) / SIGMOID_SCALE)
