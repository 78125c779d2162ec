"""Locale-specific values, malformed rows and outlier dates: parsed correctly, or reported."""

from datetime import date, timedelta

import pytest

from revue_core.common.errors import SourceError
from revue_core.ingest.contract import BROKEN_QUOTES, WRONG_FIELD_COUNT
from tests.data.snapshot_files import build_listings_csv

HEADER = "listing_id,date,reviewer_id,reviewer_name,comments\n"


@pytest.mark.parametrize(
    ("column", "raw_values", "parsed_column", "expected"),
    [
        ("price", ["89 €", "1.200 €"], "price", [89, 1200]),
        ("price", ["￥８９００", "1"], "price", [8900, 1]),
        ("price", ["89", "1.200"], "price", [89, 1200]),
        ("price", ["IDR 750.000", "Rp 95.500"], "price", [750_000, 95_500]),
        ("price", ["89.5", "89.333"], "price", [89.5, 89.333]),
        ("price", ["KWD 32.500", "KWD 40"], "price", [32.5, 40]),
        ("price", ["CHF 1'200.-", "89,- €"], "price", [1200, 89]),
        ("review_scores_rating", ["9.2", "7.5", "4.8"], "rating", [4.6, 3.75, 2.4]),
        ("review_scores_rating", ["4,5"] * 20 + ["9"], "rating", [4.5] * 20 + [None]),
        ("review_scores_rating", ["90", "80", "4"], "rating", [4.5, 4, 1]),
        ("rating", ["9/10", "4/10"], "rating", [4.5, 2]),
        (
            "amenities",
            ["Sauna|Lift | TV, big", "Lift"],
            "amenities",
            [["Sauna", "Lift", "TV, big"], ["Lift"]],
        ),
        ("has_availability", ["WAHR", "FALSCH", "FAUX"], "bookable", [True, False, False]),
        ("has_availability", ["t", "t", "maybe"], "bookable", [True, True, False]),
    ],
)
def test_localised_listing_column_is_parsed(
    snapshot_reader, column, raw_values, parsed_column, expected
):
    listings, _ = snapshot_reader(build_listings_csv(**{column: raw_values}))
    assert listings.rows[parsed_column].to_list() == expected


@pytest.mark.parametrize(
    ("column", "raw_values", "message"),
    [
        ("price", ["750.000", "95.500"], "750.000 has a decimal or a thousands separator"),
        ("has_availability", ["PRAWDA", "FAŁSZ"], "yes or no.*PRAWDA"),
    ],
)
def test_ambiguous_listing_column_raises(snapshot_reader, column, raw_values, message):
    with pytest.raises(SourceError, match=message):
        snapshot_reader(build_listings_csv(**{column: raw_values}))


@pytest.mark.parametrize("missing_index", range(6))
def test_row_with_a_missing_field_is_rejected_not_shifted(snapshot_reader, missing_index):
    rows = [f"{n},10.5,20.5,3,2,{n}" for n in range(1, 13)]
    short_row = ",".join(
        cell for index, cell in enumerate(rows[5].split(",")) if index != missing_index
    )
    listings, _ = snapshot_reader(
        "\n".join(["id,latitude,longitude,beds,bedrooms,price", *rows[:5], short_row, *rows[6:]])
    )
    assert listings.left_out.select("line", "reason").rows() == [(7, WRONG_FIELD_COUNT)]


def test_many_rows_may_omit_an_empty_trailing_field(snapshot_reader):
    row_endings = [",0.25"] * 20 + [",1"] + [""] * 5
    rows = "".join(f"{n},10.5,20.5,3{ending}\n" for n, ending in enumerate(row_endings))
    listings, _ = snapshot_reader("id,latitude,longitude,beds,reviews_per_month\n" + rows)
    assert listings.rows["beds"].to_list() == [3] * len(row_endings)


@pytest.mark.parametrize("middle_row_count", [0, 499])
def test_unbalanced_quotes_do_not_merge_the_rows_between_them(snapshot_reader, middle_row_count):
    rows = "".join(
        f"1,2023-12-27,{guest_id},Zelda,Fine\n" for guest_id in range(10, 10 + middle_row_count)
    )
    text = f'{HEADER}1,2023-12-27,1,Zelda,"Great place\n{rows}1,2023-12-27,2,Zelda,A TV of 55"\n'
    _, reviews = snapshot_reader(reviews=text, max_left_out_share=0.5)
    assert reviews.rows["comments"].to_list() == ['A TV of 55"'] + ["Fine"] * middle_row_count
    assert reviews.left_out.select("line", "reason").rows() == [(2, BROKEN_QUOTES)]


@pytest.mark.parametrize("guest_column", ["reviewer_id", "customer_id"])
@pytest.mark.parametrize("outlier_offsets", [[430], [45, 430, 431]])
def test_outlier_dates_do_not_change_the_last_date(snapshot_reader, guest_column, outlier_offsets):
    last_date = date(2023, 12, 27)
    days = [last_date + timedelta(days=offset) for offset in (*range(-200, 1), *outlier_offsets)]
    rows = "".join(f"1,{day},{number}\n" for number, day in enumerate(days))
    _, reviews = snapshot_reader(reviews=f"listing_id,date,{guest_column}\n{rows}")
    assert reviews.rows["date"].max() == last_date
    assert len(reviews.rows) + len(reviews.left_out) == len(days)


def test_dates_after_a_seasonal_gap_are_not_outliers(snapshot_reader):
    days = [
        date(2023, 9, 1) + timedelta(days=offset) for offset in (*range(-200, 1), *range(200, 215))
    ]
    rows = "".join(f"1,{day},7\n" for day in days)
    assert (
        snapshot_reader(reviews="listing_id,date,reviewer_id\n" + rows)[1].rows["date"].to_list()
        == days
    )
