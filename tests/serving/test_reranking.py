import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core import Filter
from revue_core.common.errors import QueryError
from tests.serving.agency import UNLISTED_INDICES

UNKNOWN_ID = 404


@settings(derandomize=True, deadline=None, max_examples=30)
@given(data=st.data(), blend=st.sampled_from([None, 0, 0.5, 1]))
def test_rerank_returns_a_permutation_of_the_distinct_candidates(agency, recommender, data, blend):
    market = data.draw(st.sampled_from([agency, recommender]))
    guest_id = data.draw(st.sampled_from([*market.guests(min_stays=3)[:5], UNKNOWN_ID]))
    stayed_ids = market.history(guest_id)["listing_id"]
    partly_unlisted_ids = market.catalogue.ids.ids.slice(UNLISTED_INDICES.start - 9, 12)
    id_strategy = st.sampled_from([*stayed_ids, *partly_unlisted_ids, UNKNOWN_ID, "unknown"])
    listing_ids = data.draw(st.lists(id_strategy, max_size=20))
    scores = None if blend is None else range(len(listing_ids), 0, -1)

    results = market.rerank(guest_id, listing_ids, scores=scores, blend=blend or 0, explain=True)

    distinct_ids = list(dict.fromkeys(map(str, listing_ids)))
    ranked_ids = results["listing_id"].cast(pl.String).to_list()
    assert sorted(ranked_ids) == sorted(distinct_ids)
    assert results["rank"].to_list() == list(range(1, len(distinct_ids) + 1))
    assert results["score"].is_sorted(descending=True, nulls_last=True)
    if blend == 1:
        assert ranked_ids == distinct_ids


def test_rerank_matches_recommend_order_with_unknown_listings_last(agency):
    guest_id = agency.guests(min_stays=3)[0]
    recommendations = agency.recommend(guest_id, 20, Filter(include_stayed=True, variety=False))
    untied_ids = recommendations.filter(pl.col("score").round(3).is_unique())["listing_id"]
    results = agency.rerank(guest_id, ["unknown", *untied_ids.reverse()])
    assert results["listing_id"].to_list() == [*untied_ids, "unknown"]


def test_rerank_rejects_wrong_number_of_scores(agency):
    with pytest.raises(QueryError, match="one finite score"):
        agency.rerank(agency.guests(min_stays=3)[0], ["7", "A"], scores=[1.0])
