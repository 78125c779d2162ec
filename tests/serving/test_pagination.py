"""A shorter list is a prefix of a longer one, so pages neither overlap nor skip results."""

from functools import partial

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core import Filter
from tests.serving.agency import HOTEL_INDICES

FILTERS = [
    Filter(),
    Filter(max_per_host=1),
    Filter(max_per_host=3, include_stayed=True),
    Filter(max_price=120, variety=False),
]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    index=st.integers(0, 99),
    where=st.sampled_from(FILTERS),
    page_sizes=st.lists(st.integers(1, 120), min_size=1, max_size=3),
)
def test_concatenated_pages_equal_one_long_list(agency, index, where, page_sizes):
    guest_id = agency.guests(min_stays=2)[index]
    listing_id = agency.catalogue.ids.ids[HOTEL_INDICES.start - 50 + index]
    for query in [
        partial(agency.recommend, [guest_id, "nobody", "browser"]),
        partial(agency.recommend, guest_id, rerank=False),
        partial(agency.recommend_for_stays, [listing_id]),
        partial(agency.similar, listing_id),
        partial(agency.search, "a garden", guest=guest_id),
    ]:
        pages = pl.concat(
            query(k, where, offset=sum(page_sizes[:page_index]))
            for page_index, k in enumerate(page_sizes)
        )
        expected = query(1000, where).filter(pl.col("rank") <= sum(page_sizes))
        sort_keys = [name for name in ("guest_id", "rank") if name in expected]
        assert pages.sort(sort_keys).drop("score").equals(expected.sort(sort_keys).drop("score"))


def test_top_10_is_a_prefix_of_top_100_for_every_guest(recommender):
    guest_ids = recommender.guests(min_stays=2)
    prefix = recommender.recommend(guest_ids, 100).filter(pl.col("rank") <= 10)
    assert prefix.drop("score").equals(recommender.recommend(guest_ids).drop("score"))
