"""Settings of text cleaning, the embedding model and the sentiment model."""

from typing import Annotated, Literal

from pydantic import Field

from revue_core.common.settings_group import SettingsGroup

Precision = Literal["int8", "fp16", "fp32"]

CLEAN_PREFIX = "clean_"
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SENTIMENT_MODEL = "nlptown/bert-base-multilingual-uncased-sentiment"
# Commits on the hub. The cache identifies a hub model by name, so its weights must not change.
MODEL_REVISIONS = {
    ENGLISH_MODEL: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL_MODEL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    SENTIMENT_MODEL: "8f6f4e3a8f70be4b65d3a4a8762b6d781cda240d",
}


class CleaningSettings(SettingsGroup):
    """The quality filters that a text must pass."""

    listing_columns: tuple[str, ...] = ("name", "description", "neighborhood_overview")
    """Listing columns that are cleaned and then embedded."""
    min_words: int = Field(default=3, ge=1)
    """Minimum number of words in a text. A listing's name needs only one."""
    max_words: int = Field(default=1000, ge=1)
    """Maximum number of words in a text."""
    max_mean_word_length: int = Field(default=15, ge=1)
    """Maximum mean length of a text's words, in characters."""
    min_alphabetic_share: float = Field(default=0.5, ge=0, le=1)
    """Minimum fraction of a text's tokens that contain a letter."""
    min_word_log_probability: float = Field(default=-20.0, lt=0)
    """Minimum mean unigram log probability of a text's words, in English or its own language."""


class EmbeddingSettings(SettingsGroup):
    """The model that embeds listing texts."""

    model: str | None = Field(default=None, min_length=1)
    """A sentence-transformers model's hub name or directory; null selects one by language."""
    max_tokens: int | None = Field(default=64, ge=4)
    """Each text is truncated to this many tokens; null uses the model's own limit."""
    precision: Precision = "int8"
    """int8 is fastest on a CPU. A GPU runs it as fp16, which is fastest there."""


class SentimentSettings(SettingsGroup):
    """The model that predicts each review's stars."""

    model: str = Field(default=SENTIMENT_MODEL, min_length=1)
    """A sentiment classifier's hub name or directory."""
    languages: tuple[Annotated[str, Field(pattern="^[a-z]{2,3}$")], ...] | None = None
    """Language codes that `model` supports; null reads its model card, or else assumes all."""
    multilingual_model: str | None = Field(default=MULTILINGUAL_MODEL, min_length=1)
    """The embedding model that scores reviews in other languages; null leaves them unscored."""
    mode: Literal["distilled", "exact"] = "distilled"
    """exact: the model scores every text. distilled: it scores a sample, and a student the rest."""
    max_tokens: int | None = Field(default=None, ge=4)
    """Each text is truncated to this many tokens; null uses the model's own limit."""
    precision: Precision = "int8"
    """int8 is fastest on a CPU. A GPU runs it as fp16, which is fastest there."""
    sample_size: int | None = Field(default=None, ge=20)
    """Number of reviews that `model` labels in distilled mode; null adapts from 1,400 to 4,000."""


class ScoringSettings(SettingsGroup):
    """Where text cleaning and inference run. These settings do not affect results."""

    dask_address: str | None = None
    """A Dask scheduler's address, such as tcp://10.0.0.1:8786; null runs locally."""
    workers: int | None = Field(default=None, ge=1)
    """Number of local cores for cleaning and the int8 models; null uses all."""


LOCAL_SCORING = ScoringSettings()
TextModelSettings = EmbeddingSettings | SentimentSettings
