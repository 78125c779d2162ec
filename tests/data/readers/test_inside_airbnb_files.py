"""Parsing of the values that occur in Inside Airbnb's published files."""

from datetime import date

import polars as pl
import pytest

from revue_core.common.errors import SourceError
from revue_core.data.readers import rejection
from revue_core.data.schema import LISTING_COLUMNS, is_leaky_column
from revue_core.ingest.decoding import BLOCK_BYTES
from tests.data.snapshot_files import build_listings_csv, format_csv

# LARGE_ID and NEXT_ID are equal when converted to float64.
LARGE_ID = 1234567890123456789
NEXT_ID = LARGE_ID + 1


def build_reviews_csv(*comments):
    rows = ([1, "2023-12-27", guest_id, comment] for guest_id, comment in enumerate(comments))
    return format_csv(
        [["listing_id", "date", "reviewer_id", "comments"], *rows], lineterminator="\r\n"
    )


def test_multiline_quoted_comments_are_intact_across_read_blocks(snapshot_reader):
    comment = 'One,\r\n"two"\rthree\n4,2023-12-27,5,é' + "é" * 400
    row_count = BLOCK_BYTES // len(comment.encode()) + 1000
    _, reviews = snapshot_reader(reviews=build_reviews_csv(*[comment] * row_count))
    assert reviews.rows["comments"].to_list() == [comment] * row_count


def test_unquoted_carriage_return_is_part_of_the_comment(snapshot_reader):
    _, reviews = snapshot_reader(
        reviews="listing_id,date,reviewer_id,comments\n1,2023-12-27,7,a\r<br/>b\n"
    )
    assert reviews.rows["comments"].to_list() == ["a\r<br/>b"]


def test_consecutive_large_ids_remain_distinct(snapshot_reader):
    listings, reviews = snapshot_reader(
        f"id,latitude,longitude,host_id\n{NEXT_ID},1,2,{NEXT_ID}\n{LARGE_ID},1,2,{LARGE_ID}\n",
        f"listing_id,date,reviewer_id\n{LARGE_ID},2023-12-27,{NEXT_ID}\n{NEXT_ID},2023-12-27,{LARGE_ID}\n",
    )
    assert listings.rows.select("listing_id", "host_id").rows() == [
        (LARGE_ID, LARGE_ID),
        (NEXT_ID, NEXT_ID),
    ]
    assert reviews.rows.select("listing_id", "guest_id").rows() == [
        (LARGE_ID, NEXT_ID),
        (NEXT_ID, LARGE_ID),
    ]


def test_short_and_non_english_comments_are_kept_verbatim(snapshot_reader):
    texts = [".", "😀", "N/A", "null", "a<br/>b &amp; c", "Très bien", "Отлично", "很好", "ดีมาก"]
    _, reviews = snapshot_reader(reviews=build_reviews_csv("", " ", *texts))
    assert reviews.rows["comments"].to_list() == [None, None, *texts]


def test_cancellation_notices_are_rejected_without_raising(snapshot_reader):
    suffix = "This is an automated posting."
    guest_review = "The host canceled this reservation at first, but then we had a lovely stay."
    _, reviews = snapshot_reader(
        reviews=build_reviews_csv(
            "The host canceled this reservation 4 days before arrival. " + suffix,
            "The host canceled this reservation the day before arrival. " + suffix,
            "The reservation was canceled 12 days before arrival. " + suffix,
            guest_review,
        )
    )
    assert reviews.rows["comments"].to_list() == [guest_review]
    assert reviews.left_out_counts == {rejection.CANCELLATION_NOTICE: 3}


@pytest.mark.parametrize(
    ("column", "raw_values", "parsed_column", "expected"),
    [
        (
            "price",
            ["$1,234.50", "$89.00 ", "89", "", "527,000", "$0.00", "inf", "1e999", "-5", "1.2k"],
            "price",
            [1234.5, 89, 89, None, 527000, None, None, None, None, None],
        ),
        ("price", ["1.234,50 €", "89,5", "1.500", "1 200"], "price", [1234.5, 89.5, 1500, 1200]),
        ("price", ["", ""], "price", [None, None]),
        ("bathrooms_text", ["Half-bath", "1.5 shared baths", ""], "bathrooms", [0.5, 1.5, None]),
        (
            "amenities",
            ['{TV,"Cable TV"}', '["Wifi"]', "{}", "[]", "", "['Oven', 'Oven', \"Chef's knife\"]"],
            "amenities",
            [["TV", "Cable TV"], ["Wifi"], [], [], [], ["Oven", "Chef's knife"]],
        ),
        (
            "amenities",
            [r'["32\" TV, with cable", "Caf\u00e9 \ud83d"]', '{""}'],
            "amenities",
            [['32" TV, with cable', "Café"], []],
        ),
        ("review_scores_rating", ["90", "4.5", "0", ""], "rating", [4.5, 4.5, None, None]),
        ("has_availability", ["t", "", "f", "FALSE"], "bookable", [True, True, False, False]),
        ("availability_365", ["12", "", "0", "0.0"], "bookable", [True, True, False, False]),
        ("description", ["", "  "], "description", [None, None]),
        ("name", ["Villa · ★4.44 · 2 bedrooms"], "name", ["Villa · ★4.44 · 2 bedrooms"]),
        ("neighbourhood", ["North "], "neighbourhood", ["North"]),
    ],
)
def test_listing_column_is_parsed(snapshot_reader, column, raw_values, parsed_column, expected):
    listings, _ = snapshot_reader(build_listings_csv(**{column: raw_values}), build_reviews_csv(""))
    assert listings.rows[parsed_column].to_list() == expected


def test_ten_thousand_amenities_are_parsed(snapshot_reader):
    amenities = [f"Soap {number}" for number in range(10_000)]
    listings, _ = snapshot_reader(build_listings_csv(amenities=[str(amenities), "[]"]))
    assert listings.rows["amenities"].to_list() == [amenities, []]


def test_cleansed_neighbourhood_and_numeric_bathrooms_take_precedence(snapshot_reader):
    listings, _ = snapshot_reader(
        build_listings_csv(
            neighbourhood=["Highlights", "Highlights"],
            neighbourhood_cleansed=["North", ""],
            bathrooms=["2", ""],
            bathrooms_text=["1 bath", "1 bath"],
        )
    )
    assert listings.rows.select("neighbourhood", "bathrooms").rows() == [("North", 2), (None, 1)]


def test_required_columns_alone_yield_the_full_schema(snapshot_reader):
    minimal, reviews = snapshot_reader()
    full, _ = snapshot_reader(
        build_listings_csv(price=["1", "2"], amenities=["[a]", ""], name=["a", "b"])
    )
    assert tuple(minimal.rows.columns) == LISTING_COLUMNS
    assert minimal.rows.schema == full.rows.schema
    assert pl.Null not in minimal.rows.dtypes
    assert minimal.rows["bookable"].all()
    assert reviews.rows.row(0) == (1, 7, date(2023, 12, 27), None)


def test_summary_reviews_error_names_the_detailed_file(snapshot_reader):
    with pytest.raises(SourceError, match=r"summary.*reviews\.csv\.gz"):
        snapshot_reader(reviews="listing_id,date\n1,2023-12-27\n")


def test_extra_columns_are_parsed_as_numbers_or_labels(snapshot_reader):
    listings, _ = snapshot_reader(
        build_listings_csv(
            **{"Floor Area": ["41.5", "N/A"], "view": ["sea", "2"], "other": ["a", "b"]}
        ),
        extra_listing_columns=("floor_area", "view", "price"),
    )
    assert listings.rows.drop(LISTING_COLUMNS).rows(named=True) == [
        {"floor_area": 41.5, "view": "sea"},
        {"floor_area": None, "view": "2"},
    ]


def test_missing_or_personal_extra_column_raises(snapshot_reader):
    with pytest.raises(SourceError, match="no column floor_area"):
        snapshot_reader(extra_listing_columns=("floor_area",))
    with pytest.raises(ValueError, match="never kept"):
        snapshot_reader(extra_listing_columns=("Host Name",))


def test_aggregates_of_stays_are_leaky_columns():
    assert all(map(is_leaky_column, ["rating", "bookable", "number_of_reviews_ltm", "Last Review"]))
    assert not any(map(is_leaky_column, ["price", "room_type", "host_id", "latitude"]))
