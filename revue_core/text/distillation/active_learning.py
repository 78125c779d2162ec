"""Label a sample of texts with a slow teacher model, and score the rest with a student.

Part of the sample is random. The rest is chosen by active learning: it has the texts with
the lowest stars predicted by a preliminary student.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from revue_core.common.serialization import compute_digest
from revue_core.text.cache import SENTIMENT_STAGE, CacheDirectory, hash_texts, open_cache_directory
from revue_core.text.distillation.student_model import (
    STUDENT_VERSION,
    StudentModel,
    select_lexicon_words,
)
from revue_core.text.runtime.cached_jobs import run_cached_job
from revue_core.text.runtime.shard_execution import ShardProcessor
from revue_core.text.settings import LOCAL_SCORING

# Adds `stars` and `scored_by` to a frame with `text`.
Teacher = Callable[[pl.DataFrame], pl.DataFrame]

RANDOM_SAMPLE_FRACTION = 0.4
# Multiples of the sample size: the active-learning pool, and the words in the lexicon.
POOL_SIZE_FACTOR = 15
LEXICON_SIZE_FACTOR = 4
# The teacher's fixed cost per text, in the equivalent number of characters.
TEXT_OVERHEAD_CHARACTERS = 15
FOLD_COUNT = 5


@dataclass(frozen=True)
class DistillationResult:
    """Scored texts, and the student's validation result if a student was needed."""

    texts: pl.DataFrame
    """The input rows in any order, with `stars` and `scored_by`."""
    student_correlation: float | None = None
    held_out_count: int = 0


def distil_scores(
    texts: pl.DataFrame, sample_size: int, teacher: Teacher, cache: Path | None
) -> DistillationResult:
    """Score `sample_size` texts with the teacher, and the others with a student.

    Args:
        texts: Distinct texts in sampling order, with `key`, `text`, `language` and `is_future`.
            Rows with `is_future` are last.
        sample_size: The number of texts that the teacher labels, apart from the lexicon.
        teacher: Labels the sample and the lexicon.
        cache: The text cache's root directory, or None to cache nothing.
    """
    if len(texts) <= sample_size:
        return DistillationResult(teacher(texts))
    # To prevent leakage, a future text is sampled only if all past texts are, so that no past
    # text is scored by a student that was fitted on future texts.
    past_count = len(texts) - int(texts["is_future"].sum())
    pool = texts.head(min(max(past_count, sample_size), POOL_SIZE_FACTOR * sample_size))
    lexicon = teacher(select_lexicon_words(pool, LEXICON_SIZE_FACTOR * sample_size).to_frame())
    random_sample = teacher(pool.head(int(RANDOM_SAMPLE_FRACTION * sample_size)))

    # Negative reviews are rare but carry most of the variance, so a random sample has too few.
    # Short ones are preferred: the teacher's cost grows faster with length than a label's value.
    candidates = pool.slice(len(random_sample))
    job = _StudentJob("Selecting negative reviews", random_sample, lexicon)
    negativity = 5 - _predict_with_student(job, candidates, cache)
    utility = negativity / (candidates["text"].str.len_chars() + TEXT_OVERHEAD_CHARACTERS).sqrt()
    candidates = candidates.sort(utility, descending=True, maintain_order=True)
    negative_sample = teacher(candidates.head(sample_size - len(random_sample)))
    labelled = pl.concat([random_sample, negative_sample])

    unlabelled_texts = texts.filter(~pl.col("key").is_in(labelled["key"].implode()))
    job = _StudentJob("Scoring with the student", labelled, lexicon)
    predicted_texts = unlabelled_texts.with_columns(
        stars=_predict_with_student(job, unlabelled_texts, cache), scored_by=pl.lit("student")
    )
    return DistillationResult(
        texts=pl.concat([labelled, predicted_texts]),
        student_correlation=_cross_validate(random_sample, negative_sample, lexicon, cache),
        held_out_count=len(random_sample),
    )


def _cross_validate(
    random_sample: pl.DataFrame,
    negative_sample: pl.DataFrame,
    lexicon: pl.DataFrame,
    cache: Path | None,
) -> float | None:
    """Return Pearson's r between teacher labels and out-of-fold predictions on `random_sample`."""
    folds = []
    for fold in range(FOLD_COUNT):
        is_in_fold = pl.int_range(pl.len()) % FOLD_COUNT == fold
        labelled = pl.concat([random_sample.filter(~is_in_fold), negative_sample])
        held_out = random_sample.filter(is_in_fold)
        job = _StudentJob(f"Validating the student, fold {fold + 1}", labelled, lexicon)
        folds.append(held_out.with_columns(prediction=_predict_with_student(job, held_out, cache)))
    return pl.concat(folds).select(pl.corr("stars", "prediction").fill_nan(None)).item()


@dataclass(frozen=True, eq=False)
class _StudentJob:
    """A text job that fits the student lazily, on the first cache miss."""

    title: str
    labelled: pl.DataFrame
    lexicon: pl.DataFrame

    schema = pl.Schema({"output": pl.Float32})
    shard_size = 200_000
    uses_threads = True

    def create_processor(self, directory: CacheDirectory, thread_count: int) -> ShardProcessor:
        student = StudentModel(self.labelled, self.lexicon)
        return lambda texts: pl.DataFrame({"output": student.predict(pl.Series(texts))})


def _predict_with_student(job: _StudentJob, texts: pl.DataFrame, cache: Path | None) -> pl.Series:
    """Return the student's stars for `texts`, cached under a digest of its training data."""
    training_data = pl.concat(
        [job.labelled.select("text", "stars"), job.lexicon.select("text", "stars")]
    )
    arrays = {
        "keys": hash_texts(training_data["text"]).to_numpy(),
        "stars": training_data["stars"].to_numpy(),
    }
    identity = ["student", STUDENT_VERSION, compute_digest(arrays)]
    with open_cache_directory(cache, SENTIMENT_STAGE, identity) as directory:
        results = run_cached_job(
            job, texts["text"], directory, LOCAL_SCORING, cache_stats=None, keys=texts["key"]
        )
    return results["output"]
