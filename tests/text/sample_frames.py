"""Builders of small frames for the text tests."""

import datetime as dt
import random

import polars as pl

FIRST_DATE = dt.date(2020, 1, 1)
POSITIVE_WORDS = ["lovely", "spotless", "perfect", "kind", "superbe", "отлично", "很好"]
NEGATIVE_WORDS = ["dirty", "noisy", "broken", "rude", "horrible", "плохо", "很差"]
NEUTRAL_WORDS = ["the", "room", "host", "was", "and", "street", "bed", "kitchen", "stay", "very"]


def generate_texts(count, seed=0):
    """Return `count` distinct normalised texts, which all start with "the"."""
    rng = random.Random(seed)
    vocabulary = POSITIVE_WORDS + NEGATIVE_WORDS + NEUTRAL_WORDS
    texts = {}  # An ordered set.
    while len(texts) < count:
        words = rng.choices(vocabulary, k=rng.randint(4, 12))
        texts[" ".join(["the", *words])] = None
    return list(texts)


def build_reviews(texts, column="text"):
    """Build one review per day. `column` is "text" if cleaned, and "comments" if raw."""
    dates = [get_review_date(index) for index in range(len(texts))]
    return pl.DataFrame(
        {
            "listing_id": range(len(texts)),
            "guest_id": range(len(texts)),
            "date": pl.Series(dates, dtype=pl.Date),
            column: pl.Series(texts, dtype=pl.String),
        }
    ).with_columns(language=pl.lit("en"))


def get_review_date(review_index):
    return FIRST_DATE + dt.timedelta(days=review_index)


def build_cleaned_listings(**columns):
    """Build listings whose `clean_` columns equal the given raw columns."""
    raw = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    return raw.with_columns(pl.all().name.prefix("clean_"), listing_id=pl.int_range(len(raw)))
