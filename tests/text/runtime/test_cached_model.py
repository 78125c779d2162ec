import gc
import weakref

import onnxruntime
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from revue_core.text.embed import embed_listings
from revue_core.text.runtime import torch_models
from revue_core.text.runtime.cached_model import open_cached_model
from revue_core.text.sentiment import score_reviews
from revue_core.text.settings import LOCAL_SCORING
from tests.text.sample_frames import build_cleaned_listings, build_reviews, generate_texts


@pytest.fixture
def model_references(monkeypatch):
    """Weak references to each torch module and ONNX session that a test loads, with gc disabled."""
    references = []
    load_torch_model = torch_models.load_torch_model
    create_session = onnxruntime.InferenceSession

    def load_and_track_model(settings):
        model = load_torch_model(settings)
        references.extend(weakref.ref(module) for module in model.modules())
        return model

    def create_and_track_session(*args):
        session = create_session(*args)
        references.append(weakref.ref(session))
        return session

    monkeypatch.setattr(torch_models, "load_torch_model", load_and_track_model)
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_and_track_session)
    gc.disable()
    yield references
    gc.enable()


def assert_all_freed(references):
    assert references
    assert [type(reference()) for reference in references if reference() is not None] == []


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_embed_listings_frees_its_models(model_references, embedding_settings, precision):
    settings = embedding_settings.model_copy(update={"precision": precision})
    embeddings = embed_listings(build_cleaned_listings(name=["loft", "villa"]), settings)
    assert_all_freed(model_references)
    assert embeddings.vectors["name"].any()


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_score_reviews_frees_its_models(
    model_references, sentiment_settings, embedding_settings, precision
):
    settings = sentiment_settings.model_copy(
        update={
            "precision": precision,
            "sample_size": 20,
            "languages": ("sw",),
            "multilingual_model": embedding_settings.model,
        }
    )
    languages = pl.Series(["sw"] * 50 + ["ko"] * 5)
    reviews = build_reviews(generate_texts(len(languages))).with_columns(language=languages)
    result = score_reviews(reviews, settings)
    assert_all_freed(model_references)
    assert set(result.rows["scored_by"]) == {"model", "student", "multilingual"}


def test_int8_stars_are_independent_of_the_batch(sentiment_settings, tmp_path):
    with open_cached_model(
        "Scoring", sentiment_settings, tmp_path, "sentiment", LOCAL_SCORING, cache_stats=None
    ) as model:
        score_texts = model.job.create_processor(model.directory, thread_count=2)
    texts = generate_texts(200)
    unbatched = pl.concat(score_texts([text]) for text in texts)
    assert_frame_equal(score_texts(texts), unbatched, check_exact=True)
