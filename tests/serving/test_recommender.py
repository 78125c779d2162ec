import gc
import inspect
import math
import weakref
from collections import Counter
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core import Filter, Recommender
from revue_core.common.errors import QueryError
from revue_core.serving.export import recommend_in_batches, write_export
from revue_core.serving.settings import ExportSettings
from tests.serving.agency import FIRST_NIGHT

KM_PER_DEGREE = 111.195
PUBLIC_METHODS = [
    method for name, method in inspect.getmembers(Recommender, callable) if name[0] != "_"
]


def is_match(listing, where):
    """A reference implementation of the filter, for one listing."""
    price = listing["price"]
    min_nights = listing["minimum_nights"] or 0
    max_nights = listing["maximum_nights"] or math.inf
    return all(
        [
            listing["bookable"] or where.include_unbookable,
            where.min_price is None or (price is not None and price >= where.min_price),
            where.max_price is None or (price is not None and price <= where.max_price),
            where.guests is None or listing["accommodates"] >= where.guests,
            not where.room_types or listing["room_type"] in where.room_types,
            not where.neighbourhoods or listing["neighbourhood"] in where.neighbourhoods,
            where.near is None or compute_distance_km(listing, *where.near) <= where.within_km,
            where.nights is None or min_nights <= where.nights <= max_nights,
            set(where.amenities) <= set(listing["amenities"]),
            where.only is None or listing["listing_id"] in where.only,
            listing["listing_id"] not in where.exclude,
        ]
    )


def compute_distance_km(listing, latitude, longitude):
    """Return the distance by the equirectangular approximation."""
    latitude_gap = listing["latitude"] - latitude
    longitude_gap = listing["longitude"] - longitude
    mean_latitude = math.radians(latitude + latitude_gap / 2)
    return KM_PER_DEGREE * math.hypot(latitude_gap, longitude_gap * math.cos(mean_latitude))


def build_filter_strategy(catalogue):
    def build_list_strategy(column, max_size):
        values = column.drop_nulls().unique().sort().to_list()
        return st.lists(st.sampled_from(values), max_size=max_size)

    amenities = catalogue["amenities"].list.explode(empty_as_null=False)
    field_strategies = {
        "min_price": st.integers(0, 100),
        "max_price": st.integers(100, 300),
        "guests": st.integers(1, 6),
        "room_types": build_list_strategy(catalogue["room_type"], 2),
        "neighbourhoods": build_list_strategy(catalogue["neighbourhood"], 3),
        "nights": st.integers(1, 40),
        "amenities": build_list_strategy(amenities, 2),
        "only": build_list_strategy(catalogue["listing_id"], 30),
        "exclude": build_list_strategy(catalogue["listing_id"], 30),
        "include_unbookable": st.booleans(),
        "max_per_host": st.integers(1, 2),
        "within_km": st.sampled_from([0.3, 1, 3]),
    }
    centre = catalogue["latitude"][0], catalogue["longitude"][0]

    @st.composite
    def draw_filter(draw):
        names = draw(st.lists(st.sampled_from(list(field_strategies)), max_size=4, unique=True))
        values = {name: draw(field_strategies[name]) for name in names}
        return Filter(**values, near=centre if "within_km" in values else None)

    return draw_filter()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(data=st.data(), k=st.sampled_from([1, 10, 70, 1000]))
def test_lists_satisfy_the_filter_and_have_the_maximum_length(recommender, data, k):
    catalogue = recommender.model.features.catalogue
    where = data.draw(build_filter_strategy(catalogue))
    guest_id = data.draw(st.sampled_from(recommender.guests(min_stays=2)[:50].to_list()))
    stayed_ids = recommender.history(guest_id)["listing_id"].to_list()
    host_ids = {
        row["listing_id"]: row["host_id"] for row in catalogue.to_dicts() if is_match(row, where)
    }
    max_per_host = where.max_per_host or k
    for results, excluded_ids in [
        (recommender.recommend(guest_id, k, where), stayed_ids),
        (recommender.recommend(-1, k, where), []),
        (recommender.recommend_for_stays(stayed_ids, k, where), stayed_ids),
        (recommender.similar(stayed_ids[0], k, where), stayed_ids[:1]),
        (recommender.search("a garden", k, where), []),
        (recommender.search("a garden", k, where, guest=guest_id), stayed_ids),
    ]:
        eligible_ids = host_ids.keys() - excluded_ids
        eligible_per_host = Counter(map(host_ids.get, eligible_ids))
        max_length = sum(min(count, max_per_host) for count in eligible_per_host.values())
        listing_ids = results["listing_id"].to_list()
        results_per_host = Counter(map(host_ids.get, listing_ids))
        assert set(listing_ids) <= eligible_ids
        assert len(set(listing_ids)) == len(listing_ids) == min(k, max_length)
        assert all(count <= max_per_host for count in results_per_host.values())
        assert results["rank"].to_list() == list(range(1, len(results) + 1))
        assert results["score"].is_sorted(descending=True)


def test_batch_query_matches_single_guest_queries(recommender):
    guest_ids = [-5, *recommender.guests(min_stays=2)[:400].reverse(), -6]
    batch_results = recommender.recommend(guest_ids)
    single_guest_results = pl.concat(recommender.recommend(str(guest_id)) for guest_id in guest_ids)
    assert batch_results.drop("score").equals(single_guest_results.drop("score"))
    assert batch_results.filter(source="popular")["guest_id"].unique().sort().to_list() == [-6, -5]


def test_dot_product_of_vectors_equals_retrieval_score(recommender):
    guest_id = recommender.guests(min_stays=2)[0]
    listings = recommender.listing_vectors()
    (guest_vector,) = recommender.guest_vectors([guest_id, -1])["vector"].to_numpy()
    listings = listings.with_columns(dot_product=listings["vector"].to_numpy() @ guest_vector)
    results = recommender.recommend(guest_id, rerank=False).join(listings, on="listing_id")
    np.testing.assert_allclose(results["score"], results["dot_product"], atol=1e-4)


def test_empty_result_keeps_the_schema(recommender):
    expected_schema = recommender.recommend(1, explain=True).schema
    for guests, k, where in [([], 5, None), (1, 0, None), (1, 5, Filter(only=[]))]:
        results = recommender.recommend(guests, k, where, explain=True)
        assert results.is_empty()
        assert results.schema == expected_schema


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda recommender: recommender.similar(12), "no listing 12"),
        (lambda recommender: recommender.recommend(9e17), "not an id"),
        (lambda recommender: recommender.recommend([" "]), "not an id"),
        (lambda recommender: recommender.recommend(1, k=-1), "k must be"),
        (lambda recommender: recommender.recommend(1, offset=-1), "offset must be"),
        (lambda recommender: recommender.rerank(1, [2], blend=2), "blend must be"),
        (lambda recommender: recommender.audience(12), "no listing 12"),
        (lambda recommender: recommender.search("?!"), "no words"),
    ],
)
def test_invalid_argument_raises_query_error(recommender, query, message):
    with pytest.raises(QueryError, match=message):
        query(recommender)


def run_every_query(recommender, export_path):
    guest_id = recommender.guests(min_stays=3)[0]
    view = {"guest_id": guest_id, "listing_id": "7", "kind": "view", "date": FIRST_NIGHT}
    dates = Filter(check_in=FIRST_NIGHT, check_out=FIRST_NIGHT + timedelta(2), include_stayed=True)
    misspelled_filter = Filter(amenities="Suana", columns={"brand": "Cost"}, nights=2)
    recommender.warm_up()
    recommender.recommend([guest_id, "nobody"], where=dates, activity=[view], explain=True)
    recommender.recommend_for_stays(["7"], where=misspelled_filter)
    recommender.similar("7", where=Filter(near=(0, 0), within_km=20_000), explain=True)
    recommender.search("a garden with a hot tub", guest=guest_id, explain=True)
    recommender.rerank(guest_id, ["7", "A"], scores=[1, 2], explain=True)
    recommender.audience("7", 5)
    recommender.return_chances(guest_id, horizon_days=30)
    recommender.history(guest_id)
    recommender.listings(["7"])
    recommender.amenities()
    recommender.guest_vectors(guest_id)
    recommender.listing_vectors()
    write_export(recommender, export_path, ExportSettings(k=1, max_share=0.5))


def test_dropping_recommender_frees_its_model_without_the_cycle_collector(agency_lake, tmp_path):
    # A library's first import can leave a cycle through its caller's frame, so it happens here.
    run_every_query(Recommender.open(agency_lake), tmp_path / "top.parquet")
    gc.disable()
    try:
        recommender = Recommender.open(agency_lake)
        run_every_query(recommender, tmp_path / "top.parquet")
        model = recommender.model
        components = [model, model.city, model.features, model.index, model.towers, model.ranker]
        components += [model.features.catalogue, model.features.keyword_index, model.calendar]
        references = [weakref.ref(component) for component in [recommender, *components]]
        del recommender, model, components
        alive_types = [type(reference()) for reference in references if reference() is not None]
    finally:
        gc.enable()
    assert not alive_types


def test_repr_is_short_and_names_the_release(served_recommender):
    assert served_recommender.release in repr(served_recommender)
    assert len(repr(served_recommender)) < 100


@pytest.mark.parametrize("function", [*PUBLIC_METHODS, write_export, recommend_in_batches])
def test_public_function_documents_every_parameter(function):
    for name in inspect.signature(function).parameters.keys() - {"self"}:
        assert f"{name}: " in function.__doc__


def test_every_filter_field_has_a_description():
    assert all(field.description for field in Filter.model_fields.values())
