import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core.search.tokenizer import tokenise_in_batches, tokenise_text
from tests.search.sample_listings import WORD_LISTS


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(WORD_LISTS.map(" ".join), min_size=1))
def test_batch_tokenisation_matches_single_text_tokenisation(texts):
    (batch,) = tokenise_in_batches(pl.Series(texts))
    expected = [tokenise_text(text) for text in texts]
    assert np.array_equal(batch.ids, np.concatenate([tokens.ids for tokens in expected]))
    assert np.array_equal(
        batch.is_negated, np.concatenate([tokens.is_negated for tokens in expected])
    )
    assert np.array_equal(batch.end_offsets, np.cumsum([len(tokens.ids) for tokens in expected]))
