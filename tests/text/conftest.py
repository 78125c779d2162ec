import pytest

from revue_core.text.settings import EmbeddingSettings, SentimentSettings


@pytest.fixture(scope="session")
def embedding_settings(tiny_models):
    embedding_path, _ = tiny_models
    return EmbeddingSettings(model=str(embedding_path))


@pytest.fixture(scope="session")
def sentiment_settings(tiny_models):
    _, sentiment_path = tiny_models
    return SentimentSettings(model=str(sentiment_path), sample_size=200)
