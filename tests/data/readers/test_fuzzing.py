"""Property-based tests: valid CSV round-trips, and a corrupt file raises only `SourceError`."""

import csv
import gzip
import io
from contextlib import suppress
from datetime import date

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from revue_core.common.errors import SourceError
from revue_core.data.readers.guest_id_file import read_guest_ids
from tests.data.snapshot_files import (
    convert_csv_to_parquet,
)

deterministic_settings = settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TEXT_WITH_DELIMITERS = st.text(
    st.sampled_from(',;\t|"\r\n \\1é') | st.characters(exclude_categories=["Cs", "Cn"])
)
# An id that ends in zeros could be rejected as rounded.
REVIEWS_BY_GUEST = st.dictionaries(
    st.integers(0, 2**63 - 1).filter(lambda guest_id: guest_id % 10),
    st.tuples(
        st.dates(date(2008, 1, 1), date(2025, 1, 1)), TEXT_WITH_DELIMITERS, TEXT_WITH_DELIMITERS
    ),
    min_size=1,
    max_size=6,
)


@deterministic_settings
@given(
    reviews=REVIEWS_BY_GUEST,
    column_order=st.permutations(range(5)),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_round_trips_in_any_dialect(
    snapshot_reader, reviews, column_order, delimiter, quoting, line_end, encoding
):
    # Append "." so that no comment is blank or ends in a line terminator.
    rows = [(1, guest_id, day, text + ".", name) for guest_id, (day, text, name) in reviews.items()]
    header = ("listing_id", "reviewer_id", "date", "comments", "reviewer_name")
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerows([row[column] for column in column_order] for row in (header, *rows))
    _, table = snapshot_reader(reviews=file.getvalue().encode(encoding))
    assert sorted(table.rows.rows()) == sorted(row[:4] for row in rows)


LISTINGS = (
    "id,latitude,longitude,amenities,price,last_scraped,bathrooms_text,listing_url\n"
    '1,1.5,2.5,"[""TV"", ""Caf\\u00e9""]","$1,200.00",12/27/23,1.5 baths,/rooms/1\n'
    '2,1.5,2.5,"{TV,""Wifi""}",89,12/27/23,Half-bath,/rooms/2\n'
)
REVIEWS = 'listing_id,date,reviewer_id,comments\n1,27/12/2023,7,"Très,\nbien"\n2,2023-01-02,8,Ok\n'


def build_encodings(text):
    """Return `text` in several file formats. UTF-8 is listed twice to be sampled more often."""
    utf8 = text.encode()
    gzip_bytes = gzip.compress(utf8, mtime=0)
    return [utf8, utf8, text.encode("utf-16"), gzip_bytes, convert_csv_to_parquet(text)]


@st.composite
def corrupt_file(draw, text):
    """Encode `text`, and replace up to three byte ranges by other bytes."""
    content = draw(st.sampled_from(build_encodings(text)))
    replacements = st.sampled_from([b'"', b",", b"\n", b"\r", b"9" * 20]) | st.binary(max_size=4)
    for _ in range(draw(st.integers(1, 3))):
        offset = draw(st.integers(0, len(content)))
        new_bytes = draw(replacements)
        deleted_length = draw(st.sampled_from([0, len(new_bytes), 10, len(content)]))
        content = content[:offset] + new_bytes + content[offset + deleted_length :]
    return content


@deterministic_settings
@given(corrupt_file(LISTINGS))
def test_corrupt_listings_parse_or_raise_source_error(snapshot_reader, content):
    with suppress(SourceError):
        listings, _ = snapshot_reader(content, REVIEWS, max_left_out_share=1)
        assert listings.rows["listing_id"].is_unique().all()
        for name in ("listing_id", "latitude", "amenities"):
            assert not listings.rows[name].has_nulls()


@deterministic_settings
@given(corrupt_file(REVIEWS))
def test_corrupt_reviews_parse_or_raise_source_error(snapshot_reader, content):
    with suppress(SourceError):
        _, table = snapshot_reader(LISTINGS, content, max_left_out_share=1)
        assert table.rows.drop("comments").equals(table.rows.drop("comments").drop_nulls())


@deterministic_settings
@given(corrupt_file("guest_id,city\n7,Lyon\n8,Köln\n"))
def test_corrupt_guest_id_file_parses_or_raises_source_error(tmp_path, content):
    (tmp_path / "guests.csv").write_bytes(content)
    with suppress(SourceError):
        assert min(read_guest_ids(tmp_path / "guests.csv")) >= 0
