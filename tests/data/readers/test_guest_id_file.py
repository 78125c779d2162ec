import pytest

from revue_core.common.errors import SourceError
from revue_core.data.readers.guest_id_file import read_guest_ids

LARGE_ID = 1234567890123456789


@pytest.mark.parametrize(
    "content",
    [
        f"{LARGE_ID}\n7".encode(),
        f"{LARGE_ID}\r\n\r\n 7 \r\n{LARGE_ID}\r\n".encode("utf-8-sig"),
        f"Guest ID\r\n{LARGE_ID}\r\n7\r\n".encode("utf-16"),
        f'invités\n"{LARGE_ID}",\n# later\n7.0\n'.encode("cp1252"),
        f",guest_id\n0,{LARGE_ID}\n1,7\n".encode(),
        f'Our list\nid;"reviewer_id";city\n1;{LARGE_ID};"a;b"\n;;\n2;7;c\n'.encode(),
    ],
)
def test_integer_ids_are_read_from_any_format(tmp_path, content):
    (tmp_path / "guests").write_bytes(content)
    assert read_guest_ids(tmp_path / "guests") == [LARGE_ID, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no guest ids"),
        ("guest_id\n", "no guest ids"),
        ("7\n\nseven\n", "line 3"),
        ("12x\n7\n", "line 1"),
        ("123,456\n", "line 1"),
        ("name,number\nZelda,7\n", "line 2.*guest_id column"),
        ("city,guest_id\nLyon,7\nOslo\n", "line 3"),
        ("1.05457E+18\n", "Excel"),
    ],
)
def test_invalid_file_error_names_the_line_or_cause(tmp_path, content, message):
    (tmp_path / "guests").write_text(content)
    with pytest.raises(SourceError, match=f"guests.*{message}"):
        read_guest_ids(tmp_path / "guests")


def test_missing_file_error_names_the_path(tmp_path):
    with pytest.raises(SourceError, match=r"Cannot read .*nowhere"):
        read_guest_ids(tmp_path / "nowhere")


def test_bare_id_column_is_not_preferred_to_another_id_column(tmp_path):
    (tmp_path / "guests").write_text("id,customer_id\n1,70\n2,80\n")
    assert read_guest_ids(tmp_path / "guests") == [70, 80]
    (tmp_path / "guests").write_text("id,member_id\n1,70\n2,80\n")
    with pytest.raises(SourceError, match="several id columns"):
        read_guest_ids(tmp_path / "guests")


@pytest.mark.parametrize(
    "content",
    [
        'walk-in\n# later\n007\n#12\n"a,b"\n',
        'Customer ID\nwalk-in\n007\n#12\n"a,b"\n007\n',
        "city;guest_id\nLyon;walk-in\nLyon; 007\nOslo;#12\nOslo;a,b\n",
    ],
)
def test_string_ids_are_read_verbatim(tmp_path, content):
    (tmp_path / "guests").write_text(content)
    assert read_guest_ids(tmp_path / "guests", as_text=True) == ["walk-in", "007", "#12", "a,b"]
