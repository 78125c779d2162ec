import numpy as np
import pytest

from revue_core.common.files import compute_checksums
from revue_core.common.serialization import save_artefact
from revue_core.search import tokenizer
from tests.search.sample_listings import LISTINGS, index_listings


def test_posting_scores_match_the_bm25_formula():
    index = index_listings([("sauna, sauna, yard", []), ("sauna", []), ("yard, roof", [])])
    listing_indices, scores = index.texts.get_postings(tokenizer.get_token_id("sauna"))
    assert listing_indices.tolist() == [0, 1]
    # Document frequency 2 of 3. Term frequencies 2 and 1, at lengths 3 and 1 (mean length 2).
    expected = np.log(1 + 1.5 / 2.5) * np.array([2 / (2 + 2.0625), 1 / (1 + 0.9375)])
    assert scores == pytest.approx(expected, abs=1e-3)


def test_index_is_independent_of_the_batch_size(tmp_path, monkeypatch):
    for batch_size in (3, 100):
        monkeypatch.setattr(tokenizer, "TEXT_BATCH_SIZE", batch_size)
        save_artefact(index_listings(LISTINGS.values()), tmp_path / str(batch_size))
    assert compute_checksums(tmp_path / "3") == compute_checksums(tmp_path / "100")


def test_repr_shows_sizes_only():
    index = index_listings([("sauna, yard", ["Wifi"])])
    assert repr(index) == "KeywordIndex(listings=1, terms=2, amenities=1)"
