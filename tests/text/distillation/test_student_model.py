import numpy as np
import polars as pl

from revue_core.text.distillation.student_model import StudentModel, select_lexicon_words
from tests.text.sample_frames import NEGATIVE_WORDS, NEUTRAL_WORDS, POSITIVE_WORDS, generate_texts


def test_lexicon_generalises_to_words_outside_the_training_texts():
    polarity_by_word = (
        dict.fromkeys(POSITIVE_WORDS, 1)
        | dict.fromkeys(NEGATIVE_WORDS, -1)
        | dict.fromkeys(NEUTRAL_WORDS, 0)
    )
    texts = generate_texts(300)
    stars = [3 + 2 * np.mean([polarity_by_word[word] for word in text.split()]) for text in texts]
    polarity_by_word |= {"棒": 1, "脏": -1}  # "Great" and "dirty", which no training text contains.
    word_stars = [3.0 + polarity for polarity in polarity_by_word.values()]
    lexicon = pl.DataFrame({"text": list(polarity_by_word), "stars": word_stars})

    student = StudentModel(pl.DataFrame({"text": texts, "stars": stars}), lexicon)

    positive_stars, negative_stars = student.predict(pl.Series(["房间真棒", "房间真脏"]))
    assert positive_stars > negative_stars + 0.3


def test_lexicon_upweights_rare_languages():
    texts = pl.DataFrame(
        {"text": ["good"] * 94 + ["fine"] * 4 + ["干净"] * 2, "language": ["en"] * 98 + ["zh"] * 2}
    )
    assert set(select_lexicon_words(texts, 3)) == {"good", "干", "净"}
