import numpy as np
import polars as pl

from revue_core import Recommender
from revue_core.serving import similar_listings


def test_approximate_search_has_95_percent_recall_and_exact_scores(demo_model, monkeypatch):
    query_ids = demo_model.city.listing_ids.ids[:20]

    def find_similar(max_exact_search_listings):
        monkeypatch.setattr(
            similar_listings, "MAX_EXACT_SEARCH_LISTINGS", max_exact_search_listings
        )
        recommender = Recommender(demo_model)
        long_list = recommender.similar(query_ids[0], 1000)
        assert long_list[:10].equals(recommender.similar(query_ids[0]))
        return pl.concat(
            recommender.similar(query_id).with_columns(query_id=query_id) for query_id in query_ids
        )

    exact = find_similar(max_exact_search_listings=10_000)
    approximate = find_similar(max_exact_search_listings=100)
    overlap = exact.join(approximate, ["query_id", "listing_id"])
    assert len(overlap) >= 190
    np.testing.assert_allclose(overlap["score"], overlap["score_right"], atol=1e-4)
