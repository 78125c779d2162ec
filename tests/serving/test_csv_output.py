"""CSV output escapes formulas, and preserves ids for joins and erasure."""

import csv
import io

import polars as pl
import pytest

from revue_core import Settings
from revue_core.lake.erasure.from_lake import erase_guests
from revue_core.releases.publishing import publish_release
from revue_core.serving import csv_output

CONTROL_CHARACTER_IDS = ["a\tb", "a\nb", "a\rb", "a\x00b", "a\x1bb", "a\x85b", "a\u2028b"]


def round_trip_csv(text):
    """Write `text` in two id columns and a text column, and return the parsed row."""
    frame = pl.DataFrame(dict.fromkeys(["guest_id", "listing_id", "name"], text))
    content = csv_output.to_csv(frame, header=False).decode()
    return next(csv.reader(io.StringIO(content, newline="")))


@pytest.mark.parametrize(
    "text",
    ["-NxYz12", "--a_b-C==", "@x", "+49 151 234", "+a@example.org", "+k3/Zp+Qw8Lm0aB1cg=="],
)
def test_csv_keeps_safe_id_but_escapes_same_text_in_name(text):
    assert round_trip_csv(text) == [text, text, f"'{text}"]


@pytest.mark.parametrize("text", ["+4915", "-5"])
def test_csv_keeps_signed_number(text):
    assert round_trip_csv(text) == [text] * 3


@pytest.mark.parametrize(
    "text", ["=cmd()", "=A1", "@SUM(1)", "-2+3", "+cmd|' /C calc'!A0", "-[a.xlsx]b!A1", "＝x"]
)
def test_csv_escapes_formula_in_id(text):
    assert round_trip_csv(text) == [f"'{text}"] * 3


@pytest.mark.parametrize("text", ["=cmd()", "a;=b;-c", "-NxYz12", "O'Brien", "'quoted'"])
def test_unescape_restores_id(text):
    assert csv_output.unescape_formulas(pl.Series(round_trip_csv(text))).to_list() == [text] * 3


def test_erasure_removes_escaped_and_unescaped_ids_from_csv_export(demo_model, tmp_path):
    publish_release(tmp_path, demo_model, Settings())
    export_path = tmp_path / "recommendations.csv"
    # An existing export can have an apostrophe even before a safe id such as -NxYz12.
    export_path.write_text("guest_id\n'-NxYz12\n-NxYz12\n'=cmd()\na;'=b\n-kept\n")
    erase_guests(tmp_path, ["-NxYz12", "=cmd()", "a;=b", demo_model.stays["guest_id"][0]])
    assert export_path.read_text() == "guest_id\n-kept\n"


@pytest.mark.parametrize("text", CONTROL_CHARACTER_IDS)
def test_csv_keeps_control_character_in_id_but_replaces_it_in_name(text):
    assert round_trip_csv(text) == [text, text, "a b"]


def test_plain_text_replaces_control_characters_in_ids():
    frame = csv_output.to_plain_text(pl.DataFrame({"guest_id": CONTROL_CHARACTER_IDS}))
    assert set(frame["guest_id"]) == {"a b"}


@pytest.mark.parametrize(
    ("text", "expected"), [("a\n=b", "a\n'=b"), ("a\t@b", "a\t'@b"), ("\x01=b", "'\x01=b")]
)
def test_csv_escapes_formula_after_control_character_in_id(text, expected):
    assert round_trip_csv(text)[0] == expected
    assert csv_output.unescape_formulas(pl.Series([expected])).item() == text


def test_erasure_removes_ids_with_control_characters_from_csv_export(demo_model, tmp_path):
    publish_release(tmp_path, demo_model, Settings())
    erased_ids = [*CONTROL_CHARACTER_IDS, "a\n=b"]
    frame = pl.DataFrame({"guest_id": [*erased_ids, "a b"], "rank": 1})
    export_path = tmp_path / "recommendations.csv"
    export_path.write_bytes(csv_output.to_csv(frame, header=True))
    erase_guests(tmp_path, [*erased_ids, demo_model.stays["guest_id"][0]])
    assert export_path.read_text() == "guest_id,rank\na b,1\n"
