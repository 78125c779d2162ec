import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sentence_transformers import SentenceTransformer

from revue_core.common.errors import SettingsError
from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.text import embed
from revue_core.text.embed import embed_listings
from revue_core.text.settings import ENGLISH_MODEL, EmbeddingSettings
from revue_core.text.text_encoder import ListingEmbeddings
from tests.text.sample_frames import build_cleaned_listings, generate_texts


def compute_min_cosine_to_reference(texts, settings):
    """Return the minimum cosine similarity to sentence-transformers' embeddings of `texts`."""
    actual = embed_listings(build_cleaned_listings(name=texts), settings).vectors["name"]
    reference_model = SentenceTransformer(settings.model, device="cpu")
    reference_model.max_seq_length = settings.max_tokens or reference_model.max_seq_length
    expected = reference_model.encode(texts, normalize_embeddings=True)
    return (actual * expected).sum(1).min()


@pytest.mark.slow
def test_default_model_matches_sentence_transformers():
    texts = ["loft", "quiet flat with a garden near the river", "bright double room " * 40]
    # The name without its namespace, which sentence-transformers accepts too.
    settings = EmbeddingSettings(model=Path(ENGLISH_MODEL).name)
    assert compute_min_cosine_to_reference(texts, settings) > 0.98


@pytest.mark.parametrize(
    ("precision", "min_cosine"), [("int8", 0.98), ("fp16", 0.995), ("fp32", 0.999)]
)
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_local_model_uses_its_configured_pooling(
    tmp_path, embedding_settings, precision, min_cosine, pooling
):
    model_path = shutil.copytree(embedding_settings.model, tmp_path / "model")
    config_path = model_path / "1_Pooling" / "config.json"
    config = json.loads(config_path.read_text())
    config_path.write_text(json.dumps(config | {"pooling_mode": pooling}))
    settings = EmbeddingSettings(model=str(model_path), precision=precision, max_tokens=None)
    texts = [*generate_texts(40), "long text " * 200]
    assert compute_min_cosine_to_reference(texts, settings) > min_cosine


def test_texts_are_truncated_to_max_tokens(embedding_settings, text_cache):
    settings = embedding_settings.model_copy(update={"max_tokens": 22})
    prefix = "a b " * 10
    listings = build_cleaned_listings(name=[prefix + "c", prefix[:-2] + "c", prefix + "d"])
    vectors = embed_listings(listings, settings, text_cache).vectors["name"]
    original, changed_within_limit, changed_beyond_limit = vectors
    assert np.array_equal(original, changed_beyond_limit)
    assert not np.array_equal(original, changed_within_limit)


def test_missing_text_yields_a_zero_vector(embedding_settings):
    listings = build_cleaned_listings(name=["loft", None, "villa"], description=[None] * 3)
    vectors = embed_listings(listings, embedding_settings).vectors
    assert vectors["name"].dtype == np.float16
    assert np.linalg.norm(vectors["name"], axis=1) == pytest.approx([1, 0, 1], abs=0.01)
    assert vectors["description"].shape == vectors["name"].shape
    assert not vectors["description"].any()


def test_market_without_text_loads_no_model(tmp_path):
    settings = EmbeddingSettings(model=str(tmp_path / "missing"))
    vectors = embed_listings(build_cleaned_listings(name=[None]), settings).vectors
    assert len(vectors["name"]) == 1
    assert not vectors["name"].any()


@pytest.mark.parametrize(
    ("names", "expected_model"),
    [
        (["cosy cottage in tanunda", "sunny loft", "bel appartement avec vue"], "english"),
        (["sunny loft", "bel appartement avec vue", "piso céntrico con terraza"], "multilingual"),
        (["渋谷駅から徒歩五分の静かな部屋 free wifi"], "multilingual"),
        (["przytulne mieszkanie w centrum"], "multilingual"),
    ],
)
def test_default_model_depends_on_the_majority_language(
    names, expected_model, embedding_settings, text_cache, tmp_path, monkeypatch
):
    for model_name in ("english", "multilingual"):
        model_path = shutil.copytree(embedding_settings.model, tmp_path / model_name)
        monkeypatch.setattr(embed, f"{model_name.upper()}_MODEL", str(model_path))
    listings = build_cleaned_listings(name=names, description=[None] * len(names))
    default_result = embed_listings(listings, EmbeddingSettings(), text_cache)
    assert Path(default_result.model_name).name == expected_model
    explicit_result = embed_listings(listings, embedding_settings, text_cache)
    assert explicit_result.model_name == embedding_settings.model


def test_string_ids_round_trip(tmp_path, embedding_settings, text_cache):
    listings = build_cleaned_listings(name=["loft"]).with_columns(listing_id=pl.lit("007-Ä"))
    save_artefact(embed_listings(listings, embedding_settings, text_cache), tmp_path)
    assert load_artefact(ListingEmbeddings, tmp_path).listing_ids.to_list() == ["007-Ä"]


def test_saved_encoder_embeds_a_raw_query_like_the_cleaned_text(tmp_path, embedding_settings):
    listings = build_cleaned_listings(name=["quiet loft"])
    save_artefact(embed_listings(listings, embedding_settings), tmp_path)
    embeddings = load_artefact(ListingEmbeddings, tmp_path)
    query_vectors = embeddings.encoder.encode(["Quiet <b>LOFT</b>!"])
    assert query_vectors.dtype == np.float32
    assert np.array_equal(query_vectors.astype(np.float16), embeddings.vectors["name"])


def test_reprs_omit_vectors_and_weights(embedding_settings, text_cache):
    listings = build_cleaned_listings(name=["loft"])
    embeddings = embed_listings(listings, embedding_settings, text_cache)
    assert repr(embeddings) == (
        f"ListingEmbeddings(listings=1, columns=['name'], model_name={embedding_settings.model!r})"
    )
    assert len(repr(embeddings.encoder)) < 50


@pytest.mark.parametrize("missing_files", ["*", "model.safetensors", "tokenizer.json"])
def test_incomplete_model_directory_is_rejected(tmp_path, embedding_settings, missing_files):
    model_path = shutil.copytree(
        embedding_settings.model, tmp_path / "broken", ignore=shutil.ignore_patterns(missing_files)
    )
    settings = EmbeddingSettings(model=str(model_path))
    with pytest.raises(SettingsError, match=r"Cannot load the text model '.*broken'"):
        embed_listings(build_cleaned_listings(name=["loft"]), settings)


def test_nonexistent_model_directory_is_rejected(tmp_path):
    settings = EmbeddingSettings(model=str(tmp_path / "typo"))
    with pytest.raises(SettingsError, match="typo': there is no such directory"):
        embed_listings(build_cleaned_listings(name=["loft"]), settings)
