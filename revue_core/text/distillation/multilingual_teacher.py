"""Cross-lingual transfer of the sentiment model's stars to languages that it does not support.

A multilingual model embeds a text close to its translation. So a regression from embeddings to
stars, fitted on texts in supported languages, also applies to the others.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
import scipy.sparse

from revue_core.text.distillation.active_learning import Teacher
from revue_core.text.distillation.student_model import StarRegression
from revue_core.text.distillation.synthetic_reviews import SYNTHETIC_REVIEWS

# The size of the random part of the smallest default sample, whose labels are already cached.
MAX_TRAINING_TEXTS = 560
# Most real reviews are positive and most synthetic ones are not, so positive ones are oversampled.
POSITIVE_STARS_THRESHOLD = 4
POSITIVE_OVERSAMPLING_FACTOR = 5


def fit_multilingual_teacher(
    training_texts: pl.Series, teacher: Teacher, embed_texts: Callable[[pl.Series], np.ndarray]
) -> Teacher:
    """Fit a teacher for other languages to the labels of `teacher`.

    Args:
        training_texts: Texts that `teacher` supports; the first `MAX_TRAINING_TEXTS` are used.
            Their order must not depend on their stars. The regression shrinks an unseen text
            towards the mean label, so oversampling negative reviews would bias whole languages.
        teacher: Labels `training_texts` and the synthetic reviews.
        embed_texts: The multilingual embedding model.
    """
    synthetic_sample = teacher(pl.DataFrame({"text": SYNTHETIC_REVIEWS}))
    is_positive = synthetic_sample["stars"].to_numpy() > POSITIVE_STARS_THRESHOLD
    repeats = np.where(is_positive, POSITIVE_OVERSAMPLING_FACTOR, 1)
    examples = synthetic_sample[np.arange(len(synthetic_sample)).repeat(repeats)]
    if len(training_texts):
        sample = teacher(training_texts.head(MAX_TRAINING_TEXTS).to_frame("text"))
        examples = pl.concat([examples, sample])
    vectors = embed_texts(examples["text"]).astype(np.float64)
    mean_vector = vectors.mean(0)
    regression = StarRegression([scipy.sparse.csr_array(vectors - mean_vector)], examples["stars"])

    def label_texts(texts: pl.DataFrame) -> pl.DataFrame:
        # Sparse, because BLAS's summation order depends on a row's position in the batch.
        features = scipy.sparse.csr_array(embed_texts(texts["text"]) - mean_vector)
        stars = regression.predict([features])
        return texts.with_columns(stars=stars, scored_by=pl.lit("multilingual"))

    return label_texts
