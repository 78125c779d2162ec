"""Rejected rows are recorded with a reason, and too many of them raise an error."""

from datetime import date

import pytest

from revue_core.common.errors import SourceError
from revue_core.data.readers import rejection
from revue_core.ingest.contract import BROKEN_QUOTES, WRONG_FIELD_COUNT

HEADER = "listing_id,date,reviewer_id,reviewer_name,comments\n"
VALID_ROW = "1,2023-12-27,7,Zelda,Fine\n"
LISTINGS_WITH_SCRAPE_DATE = "id,latitude,longitude,last_scraped\n1,1,2,2023-12-28\n"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (VALID_ROW, rejection.DUPLICATE_ROW),
        ("9,2023-12-27,8,Zelda,Fine\n", rejection.UNKNOWN_LISTING),
        ("1,2023-12-27,Zelda,Fine,thanks\n", rejection.INVALID_ID),
        ("1,2023-12-27,8.5,Zelda,Fine\n", rejection.INVALID_ID),
        (f"1,2023-12-27,{2**63},Zelda,Fine\n", rejection.INVALID_ID),
        ("1,2023-02-30,8,Zelda,Fine\n", rejection.INVALID_DATE),
        ("1,0000-01-01,8,Zelda,Fine\n", rejection.INVALID_DATE),
        ("1,2024-12-27,8,Zelda,Fine\n", rejection.DATE_OUT_OF_RANGE),
        ("1,1970-01-01,8,Zelda,Fine\n", rejection.DATE_OUT_OF_RANGE),
        ("1,2023-12-27,8,Zelda,Fine, thanks\n", WRONG_FIELD_COUNT),
        ("1,2023-12-27,8,Zelda,Fine,\n", WRONG_FIELD_COUNT),
        ("1,2023-12-27,8", WRONG_FIELD_COUNT),
        ('1,2023-12-27,8,Zelda,"Cut off', BROKEN_QUOTES),
    ],
)
def test_rejected_review_records_line_and_reason_but_no_name(snapshot_reader, row, reason):
    _, reviews = snapshot_reader(
        LISTINGS_WITH_SCRAPE_DATE, HEADER + VALID_ROW + row, max_left_out_share=0.5
    )
    assert reviews.rows.rows() == [(1, 7, date(2023, 12, 27), "Fine")]
    assert reviews.left_out.select("line", "reason").rows() == [(3, reason)]
    assert "Zelda" not in reviews.left_out.write_csv()


def test_future_review_is_rejected_without_a_scrape_date(snapshot_reader):
    _, reviews = snapshot_reader(
        reviews=HEADER + VALID_ROW + "1,2999-01-01,8,Zelda,\n", max_left_out_share=0.5
    )
    assert reviews.left_out.rows() == [(3, rejection.DATE_OUT_OF_RANGE, "1", "8", "2999-01-01")]


def test_invalid_date_is_reported_verbatim(snapshot_reader):
    _, reviews = snapshot_reader(
        reviews=HEADER + VALID_ROW + "1,2023-02-30,8,Zelda,\n", max_left_out_share=0.5
    )
    assert reviews.left_out.rows() == [(3, rejection.INVALID_DATE, "1", "8", "2023-02-30")]


def test_every_line_inside_an_unbalanced_quote_is_counted(snapshot_reader):
    malformed_rows = '1,2023-12-27,1,Z,"Oops\n1,2023-12-27,2,Z,Fine\n1,2023-12-27,3,Z,"Fine"\n'
    _, reviews = snapshot_reader(reviews=HEADER + malformed_rows + VALID_ROW, max_left_out_share=1)
    assert reviews.rows["guest_id"].to_list() == [7]
    assert reviews.left_out_counts == {BROKEN_QUOTES: 3}


def test_duplicate_listing_id_keeps_the_last_scraped_row(snapshot_reader):
    listings, _ = snapshot_reader(
        "id,latitude,longitude,last_scraped,host_name\n"
        "1,1,2,2024-01-01,Zelda\n1,3,4,2024-01-02,Zelda\n2,1,2,,Zelda\n2,1,2,,Zelda\n"
        "3,91,2,,Zelda\n4,,2,,Zelda\nx,1,2,,Zelda\n",
        max_left_out_share=1,
    )
    assert listings.rows.select("listing_id", "latitude").rows() == [(1, 3), (2, 1)]
    assert listings.left_out_counts == {
        rejection.INVALID_COORDINATES: 2,
        rejection.CONFLICTING_LISTING: 1,
        rejection.INVALID_ID: 1,
        rejection.DUPLICATE_ROW: 1,
    }
    assert "Zelda" not in f"{listings.rows.rows()}{listings.left_out.rows()}"


def test_exceeding_max_rejected_fraction_raises_with_the_reasons(snapshot_reader):
    valid_rows = "".join(f"1,2023-12-27,{guest_id},Zelda,Fine\n" for guest_id in range(9))
    unknown_listing_row = "9,2023-12-27,8,Zelda,Fine\n"
    assert len(snapshot_reader(reviews=HEADER + valid_rows * 2 + unknown_listing_row)[1].rows) == 9
    with pytest.raises(SourceError, match=r"2 of 11 rows.*10%.*not in the listings.*line 11"):
        snapshot_reader(reviews=HEADER + valid_rows + unknown_listing_row * 2)


def test_invalid_optional_value_is_null_with_a_warning(snapshot_reader, caplog):
    listings, _ = snapshot_reader(
        "id,latitude,longitude,price,host_id\n1,1,2,ask,1.2E+17\n2,1,2,5,6\n"
    )
    assert listings.rows.select("price", "host_id").rows() == [(None, None), (5, 6)]
    assert "1 unreadable values of price" in caplog.text
    assert "1 unreadable values of host_id" in caplog.text
