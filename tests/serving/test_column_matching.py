"""Filter conditions on listing columns of every type."""

from datetime import date, datetime
from difflib import SequenceMatcher

import polars as pl
import pytest

from revue_assets.cli import build_parser
from revue_assets.cli.filter_options import read_filter
from revue_core import Filter
from revue_core.common.errors import QueryError
from tests.serving.catalogue_helpers import build_recommender_with_columns

COLUMNS = {
    "opened": pl.Series([date(2020, 1, 1), date(2021, 6, 30), None]),
    "opened_text": pl.Series(["2020-01-01", "2021-06-30", "soon"]),
    "updated": pl.Series([datetime(2020, 1, 1, 9), datetime(2021, 6, 30, 23), None]),
    "code": pl.Series(["1", "1.0", "True"]),
    "tier": pl.Series(["gold", "silver", None], dtype=pl.Categorical),
    "floor": pl.Series([1, 2, None]),
    "stars": pl.Series([4.8, 4.9, None], dtype=pl.Float32),
    "pets": pl.Series([True, False, None]),
    "sauna": pl.Series([1.0, 0.0, None]),
    "beds_by_room": pl.Series([[1], [1, 2], None]),
}


@pytest.fixture(scope="module")
def recommender(demo_model):
    """A recommender whose listings cycle through the three values of each of `COLUMNS`."""
    indices = [index % 3 for index in range(demo_model.city.listing_count)]
    return build_recommender_with_columns(
        demo_model, **{name: COLUMNS[name][indices] for name in COLUMNS}
    )


def match_indices(recommender, **columns):
    """Return the indices, within the series of `COLUMNS`, of the values that match."""
    results = recommender.recommend(-1, 1000, Filter(columns=columns))
    return set(recommender.catalogue.ids.get_indices(results["listing_id"]) % 3)


@pytest.mark.parametrize(
    ("column", "condition", "expected"),
    [
        *(
            (column, condition, expected)
            for column in ("opened", "opened_text", "updated")
            for condition, expected in [
                ("2020-01-01", {0}),
                ([date(2021, 6, 30)], {1}),
                ({"min": "2020-01-02"}, {1}),
                ({"max": date(2021, 6, 30)}, {0, 1}),
            ]
        ),
        ("tier", "Gold", {0}),
        ("floor", [2.0], {1}),
        ("stars", {"min": 4.8, "max": 4.8}, {0}),
        ("pets", "no", {1}),
        ("sauna", True, {0}),
    ],
)
def test_condition_matches_column_of_any_type(recommender, column, condition, expected):
    assert match_indices(recommender, **{column: condition}) == expected


@pytest.mark.parametrize(
    ("column", "condition"),
    [
        ("opened", "soon"),
        ("opened", 20200101),
        ("opened", {"min": 3}),
        ("floor", True),
        ("floor", {"min": "2020-01-01"}),
        ("code", {"min": "2020-01-01"}),
        ("stars", "nan"),
        ("pets", 2),
        ("beds_by_room", 1),
    ],
)
def test_value_of_wrong_type_raises_error_naming_column(recommender, column, condition):
    with pytest.raises(QueryError, match=f"column {column} "):
        match_indices(recommender, **{column: condition})


def test_http_filters_by_date_column_and_rejects_invalid_date(client, served_recommender):
    scrape_date = str(served_recommender.model.features.catalogue["last_scraped"].max())
    for value, status in [(scrape_date, 200), ({"max": scrape_date}, 200), ("soon", 422)]:
        where = {"columns": {"last_scraped": value}}
        response = client.post("/recommend", json={"guests": [1], "where": where})
        assert response.status_code == status
        assert status == 422 or response.json()["results"]


def test_command_line_parses_date_range(recommender):
    options = build_parser().parse_args(["recommend", "1", "--column", "opened=2020-01-02.."])
    assert match_indices(recommender, **read_filter(options).columns) == {1}


def test_caches_distinguish_equal_values_of_different_types(recommender):
    assert [match_indices(recommender, code=value) for value in (1, 1.0, True)] == [{0}, {1}, {2}]


def test_listing_id_column_is_case_sensitive(agency):
    results = agency.recommend("nobody", where=Filter(columns={"listing_id": "A"}))
    assert results["listing_id"].to_list() == ["A"]


def test_unknown_values_cost_a_bounded_number_of_comparisons(demo_model, monkeypatch):
    recommender = build_recommender_with_columns(
        demo_model, code=pl.format("district {}", pl.int_range(pl.len()))
    )
    comparisons = []
    set_sequence = SequenceMatcher.set_seq1

    def count_comparison(matcher, sequence):
        comparisons.append(sequence)
        set_sequence(matcher, sequence)

    monkeypatch.setattr(SequenceMatcher, "set_seq1", count_comparison)
    notices = []
    names = [f"distrcit {index}" for index in range(200)]
    recommender.recommend(1, where=Filter(columns={"code": names}), notify=notices.append)
    assert len(comparisons) < 1000
    assert [notice.values["name"] for notice in notices] == names
    assert notices[42].values["nearest"] == "district 42"
