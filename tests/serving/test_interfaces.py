"""Python, the command line, the export and HTTP agree, and the command line's output is safe."""

import csv
import io
import json
import subprocess
import sys
import unicodedata
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from revue_assets.cli import main
from revue_core import Filter
from revue_core.serving import export
from revue_core.serving.settings import ExportSettings
from tests.serving.agency import FIRST_NIGHT, UNUSUAL_IDS


@pytest.fixture
def cli(served_lake, capsys):
    """A function that runs a command, checks its exit status and returns the captured output."""

    def run_command(command, *arguments, status=0, lake=served_lake):
        assert main([command, "--lake", str(lake), *map(str, arguments)]) == status
        return capsys.readouterr()

    return run_command


def extract_rankings(rows):
    """Return (guest id, rank, listing id) as strings, which compare across output formats."""
    return [(str(row.get("guest_id")), str(row["rank"]), str(row["listing_id"])) for row in rows]


def parse_csv(output):
    return list(csv.DictReader(io.StringIO(output.out)))


def test_python_cli_export_and_http_return_the_same_lists(
    served_recommender, client, cli, tmp_path, monkeypatch
):
    export.write_export(served_recommender, tmp_path / "top.parquet", ExportSettings())
    export_rows = pl.read_parquet(tmp_path / "top.parquet")
    assert export_rows["guest_id"].n_unique() == len(served_recommender.guests(min_stays=2))

    guests = served_recommender.guests(min_stays=2).head(30).cast(pl.String).to_list()
    expected = extract_rankings(
        row for guest in guests for row in served_recommender.recommend(guest).to_dicts()
    )
    (tmp_path / "guests.txt").write_text("\n".join(guests))
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 70)
    command = ["recommend", guests[0], "--guests-file", tmp_path / "guests.txt", "--format"]

    assert len(expected) == 300
    assert extract_rankings(export_rows.head(300).to_dicts()) == expected
    assert extract_rankings(parse_csv(cli(*command, "csv"))) == expected
    assert extract_rankings(json.loads(cli(*command, "json").out)) == expected
    response = client.post("/recommend", json={"guests": guests})
    assert extract_rankings(response.json()["results"]) == expected


def test_python_cli_and_http_agree_on_filtered_queries(served_recommender, client, cli):
    catalogue = served_recommender.model.features.catalogue
    guest = served_recommender.guests(min_stays=3)[0]
    listing_ids = catalogue["listing_id"].to_list()
    where = {
        "min_price": 20,
        "max_price": 200,
        "guests": 2,
        "room_types": ["Entire home/apt"],
        "neighbourhoods": [catalogue["neighbourhood"].drop_nulls().mode().min()],
        "near": [catalogue["latitude"].median(), catalogue["longitude"].median()],
        "within_km": 50,
        "nights": 3,
        "amenities": ["wifi"],
        "only": listing_ids[:350],
        "exclude": listing_ids[10:20],
        "include_unbookable": True,
        "max_per_host": 1,
        "include_stayed": True,
    }
    fields_tested_separately = {"check_in", "check_out", "columns", "variety"}
    assert where.keys() | fields_tested_separately == Filter.model_fields.keys()
    options = ["-k", 5, "--explain", "--format", "json"]
    for name, value in where.items():
        options.append(f"--{name.replace('_', '-')}")
        if isinstance(value, list):
            options.extend(value)
        elif value is not True:
            options.append(value)

    arguments = {"k": 5, "where": Filter(**where), "explain": True}
    queries = [
        (
            served_recommender.recommend([guest, 0], **arguments),
            ["recommend", guest, 0],
            ("/recommend", {"guests": [guest, "0"]}),
        ),
        (
            served_recommender.recommend_for_stays(listing_ids[:2], **arguments),
            ["recommend", "--stayed", *listing_ids[:2]],
            ("/recommend-for-stays", {"listings": listing_ids[:2]}),
        ),
        (
            served_recommender.similar(listing_ids[0], **arguments),
            ["similar", listing_ids[0]],
            ("/similar", {"listing": listing_ids[0]}),
        ),
        (
            served_recommender.search("quiet garden", guest=guest, **arguments),
            ["search", "quiet", "garden", "--guest", guest],
            ("/search", {"text": "quiet garden", "guest": guest}),
        ),
    ]
    for frame, command, (path, body) in queries:
        cli_rows = json.loads(cli(*command, *options).out)
        assert len(frame) >= 5
        assert extract_rankings(cli_rows) == extract_rankings(frame.to_dicts())
        assert [row["reasons"] for row in cli_rows] == frame["reasons"].to_list()
        assert {type(row["listing_id"]) for row in cli_rows} == {str}
        http_rows = client.post(path, json=body | arguments | {"where": where}).json()["results"]
        assert [{name: row[name] for name in http_rows[0]} for row in cli_rows] == http_rows


def test_python_and_cli_agree_on_activity_rerank_and_audience(agency, agency_lake, cli, tmp_path):
    guest = agency.guests(min_stays=3)[-1]
    check_out = FIRST_NIGHT + timedelta(2)
    activity = pl.DataFrame(
        {"guest_id": guest, "listing_id": "007", "kind": "stay", "date": check_out}
    )
    activity.write_csv(tmp_path / "activity.csv")
    where = Filter(
        check_in=FIRST_NIGHT,
        check_out=check_out,
        columns={"brand": ["Coast", "City"], "floor": {"min": 1}},
        variety=False,
    )
    options = ["--check-in", FIRST_NIGHT, "--check-out", check_out, "--no-variety", "--offset", 3]
    options += ["--column", "brand=Coast", "--column", "brand=City", "--column", "floor=1.."]
    for frame, command in [
        (
            agency.recommend(guest, where=where, offset=3, activity=activity),
            ["recommend", guest, *options, "--activity", tmp_path / "activity.csv"],
        ),
        (
            agency.rerank(guest, ["7", "A", "unknown"], scores=[1, 2, 9], blend=0.8),
            ["rerank", guest, "7", "A", "unknown", "--scores", 1, 2, 9, "--blend", 0.8],
        ),
        (agency.audience("007", 20, offset=5), ["audience", "007", "-k", 20, "--offset", 5]),
    ]:
        output = cli(*command, "--format", "json", lake=agency_lake)
        assert json.loads(output.out) == frame.to_dicts()
        assert len(cli(*command, lake=agency_lake).out.splitlines()) == len(frame) + 1 > 3


@settings(
    derandomize=True,
    deadline=None,
    max_examples=12,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    listing=st.sampled_from(UNUSUAL_IDS),
    guest=st.sampled_from(UNUSUAL_IDS)
    | st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=40),
)
def test_arbitrary_string_ids_round_trip(agency, agency_lake, cli, listing, guest):
    where = Filter(only=[listing], include_unbookable=True, include_stayed=True)
    for frame in (agency.recommend(guest, where=where), agency.rerank(guest, [listing])):
        assert frame["guest_id", "listing_id"].rows() == [(guest, listing)]
    assert agency.listings([listing])["listing_id"].to_list() == [listing]
    json_output, csv_output = (
        cli("rerank", "--format", name, "--", guest, listing, lake=agency_lake)
        for name in ("json", "csv")
    )
    assert extract_rankings(json.loads(json_output.out)) == [(guest, "1", listing)]
    (row,) = parse_csv(csv_output)
    assert row["listing_id"] == {"=1+1": "'=1+1"}.get(listing, listing)
    assert row["guest_id"].replace("'", "") == guest.replace("'", "")
    assert row["guest_id"] == guest or set(guest) & set("=+-@＝＋－＠")


def test_unknown_name_notice_is_printed_once_to_stderr(cli, monkeypatch):
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 10)
    output = cli("recommend", 1, 2, 3, "--amenity", "wiffi")
    assert (output.out, output.err.count("nearest name is 'Wifi'")) == ("", 1)


def test_listing_names_cannot_inject_formulas_or_escape_sequences(cli, hostile_names):
    command = ["recommend", 0, "--only", *hostile_names]
    table, csv_output, json_output = (
        cli(*command, *options)
        for options in ([], ["--explain", "--format", "csv"], ["--explain", "--format", "json"])
    )
    for output in (table, csv_output, json_output):
        assert {char for char in output.out if unicodedata.category(char) == "Cc"} == {"\n"}
    assert len(table.out.splitlines()) == 1 + len(hostile_names)
    assert "静かな家" in table.out
    assert {"'=1+1", "' @SUM(1)", "a;'=1+1"} < {row["name"] for row in parse_csv(csv_output)}
    assert {row["name"] for row in json.loads(json_output.out)} == set(hostile_names.values())


@pytest.mark.parametrize(("is_terminal", "expected_id"), [(False, "a\x1bb"), (True, "a b")])
def test_csv_keeps_control_character_in_id_except_on_a_terminal(
    cli, monkeypatch, is_terminal, expected_id
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    (row,) = parse_csv(cli("recommend", "a\x1bb", "-k", 1, "--format", "csv"))
    assert row["guest_id"] == expected_id


@pytest.mark.parametrize("limit", [["-k", 0], ["--max-price", 0]])
def test_empty_result_keeps_its_format_and_prints_a_notice(cli, limit):
    assert cli("recommend", 0, *limit, "--format", "csv").out.startswith("guest_id,rank,")
    assert json.loads(cli("recommend", 0, *limit, "--explain", "--format", "json").out) == []
    table = cli("recommend", 0, *limit)
    assert not table.out
    assert "no " in table.err.lower()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["recommend"], "--stayed"),
        (["recommend", 1, "--stayed", 2], "either"),
        (["recommend", "1e18", "--format", "json"], "not an id"),
        (["recommend", 1, "-k", -1, "--format", "json"], "k must"),
        (["recommend", "--guests-file", "absent.txt"], "absent.txt"),
        (["recommend", 1, "--max-price", "nan"], "--max-price"),
        (["recommend", 1, "--within-km", 2], "set together"),
        (["recommend", 1, "--column", "floor"], "NAME=VALUE"),
        (["recommend", 1, "--check-in", "soon", "--check-out", "later"], "--check-in"),
        (["recommend", 1, "--activity", "absent.csv"], "absent.csv"),
        (["recommend", 1, "--market", "lisbon"], "no market 'lisbon'"),
        (["rerank", 1, 2, 3, "--scores", 1], "one finite score"),
        (["similar", 0], "no listing 0"),
        (["search", " "], "no words"),
        (["serve", "--port", 70_000], "port 70000"),
    ],
)
def test_invalid_query_prints_only_an_error_to_stderr(cli, arguments, cause):
    output = cli(*arguments, status=1)
    assert cause in output.err
    assert not output.out


def test_help_imports_no_large_library():
    code = "import sys, revue_assets.cli as c; c.build_parser().format_help(); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dagster", "torch", "polars", "numpy", "fastapi"} & set(module_names)


def test_query_imports_no_training_library(served_lake):
    code = "import sys, revue_assets.cli as c; c.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "recommend", "1", "--lake", served_lake]
    module_names = subprocess.check_output(command, text=True).split()
    assert "revue_core.serving.recommender" in module_names
    assert not {"dagster", "torch", "transformers", "onnxruntime", "fastapi"} & set(module_names)
