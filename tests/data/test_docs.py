"""docs/data.md matches the schema, the settings and the rejection reasons."""

import re
from pathlib import Path

import pytest
import yaml

from revue_core.data.readers import rejection
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.data.settings import ReadingSettings
from revue_core.ingest.contract import BROKEN_QUOTES, INVALID_JSON, WRONG_FIELD_COUNT

PAGE = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("schema", TABLE_SCHEMAS.values(), ids=TABLE_SCHEMAS)
def test_documented_columns_match_the_schema(schema):
    table = PAGE.partition(f"### {schema.name.title()}")[2].split("\n\n")[1]
    rows = [row.split("|")[1:3] for row in table.splitlines()[2:]]
    documented_aliases = {
        name: tuple(re.findall("`(.*?)`", aliases))
        for names, aliases in rows
        for name in re.findall("`(.*?)`", names)
    }
    assert documented_aliases == {column.name: column.aliases for column in schema.columns}


def test_settings_example_is_valid():
    example = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, flags=re.DOTALL)[1])
    assert ReadingSettings(**example["reading"]).statuses == {
        "Extended": True,
        "Owner block": False,
    }


def test_booking_csv_example_parses(snapshot_reader):
    listings, reviews = snapshot_reader(*re.findall(r"```csv\n(.*?)```", PAGE, flags=re.DOTALL))
    assert (len(listings.rows), len(reviews.rows)) == (2, 2)


def test_documented_limits_and_rejection_reasons_match_the_code():
    for name in ("max_file_mib", "max_rows", "max_field_characters"):
        assert f"| `reading.{name}` | {getattr(ReadingSettings(), name):,} |" in PAGE
    section = PAGE.partition("| Reason |")[2].partition("\n\n")[0]
    reasons = re.findall(r"^\| (.*?) \|", section, flags=re.MULTILINE)
    assert set(rejection.BENIGN_REASONS) < set(reasons)
    known_reasons = [*vars(rejection).values(), BROKEN_QUOTES, INVALID_JSON, WRONG_FIELD_COUNT]
    assert all(reason in known_reasons for reason in reasons)
