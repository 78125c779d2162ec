"""Guest ids whose type differs from that of the market's ids."""

import json
from dataclasses import replace

import polars as pl
import pytest

from revue_assets.cli import main
from revue_core import Recommender, Settings
from revue_core.common.errors import QueryError
from revue_core.features.cross_market import build_cross_market_stays
from revue_core.releases.publishing import publish_release
from revue_core.serving import export
from revue_core.serving.settings import ExportSettings

# These guests have the same stays in another market.
NUMERIC_GUEST_ID = -77
STRING_GUEST_IDS = ["traveller", "C-17", "007", str(2**63), "1e18"]


@pytest.fixture(scope="module")
def lake(demo_model, tmp_path_factory):
    stays = pl.concat(
        demo_model.stays.tail(3).with_columns(guest_id=pl.lit(str(guest)))
        for guest in [NUMERIC_GUEST_ID, *STRING_GUEST_IDS]
    )
    cross_market_stays = build_cross_market_stays(demo_model.features, stays, "other")
    directory = tmp_path_factory.mktemp("numeric")
    publish_release(
        directory, replace(demo_model, cross_market_stays=cross_market_stays), Settings()
    )
    return directory


@pytest.fixture(scope="module")
def numeric_market(lake):
    """A recommender whose local guest ids are all numbers."""
    return Recommender.open(lake)


@pytest.mark.parametrize("guest", STRING_GUEST_IDS)
def test_string_id_uses_cross_market_stays_in_numeric_market(numeric_market, guest):
    listings = numeric_market.catalogue.ids.ids[:20]
    for query in [
        lambda guest: numeric_market.recommend(guest, explain=True),
        lambda guest: numeric_market.rerank(guest, listings),
        lambda guest: numeric_market.return_chances([guest]),
        lambda guest: numeric_market.guest_vectors([guest]),
    ]:
        assert query(guest).equals(query(NUMERIC_GUEST_ID).with_columns(guest_id=pl.lit(guest)))
    assert set(numeric_market.recommend(guest)["source"]) == {"personal"}
    assert numeric_market.search("garden", guest=guest).equals(
        numeric_market.search("garden", guest=NUMERIC_GUEST_ID)
    )


def test_audience_includes_string_ids_and_export_keeps_numeric_ids(numeric_market, tmp_path):
    audience = numeric_market.audience(numeric_market.catalogue.ids.ids[0], 10**6)
    assert set(STRING_GUEST_IDS) < set(audience["guest_id"])
    export.write_export(numeric_market, tmp_path / "top.parquet", ExportSettings(k=1))
    assert pl.read_parquet(tmp_path / "top.parquet")["guest_id"].equals(
        numeric_market.guests(min_stays=2)
    )


@pytest.mark.parametrize("guest", ["nobody", "0042", "+4915", 2**64, 123456])
@pytest.mark.parametrize("fixture_name", ["numeric_market", "agency"])
def test_unknown_id_of_any_type_is_a_cold_start_guest(request, fixture_name, guest):
    recommender = request.getfixturevalue(fixture_name)
    known_guest = recommender.guests(min_stays=2)[0]
    listing = recommender.catalogue.ids.ids[0]
    results = recommender.recommend([guest, known_guest], 1).cast({"guest_id": pl.String})
    assert results["guest_id", "source"].rows() == [
        (str(guest), "popular"),
        (str(known_guest), "personal"),
    ]
    assert recommender.history(guest).is_empty()
    assert recommender.return_chances([guest, known_guest])["guest_id"].to_list() == [known_guest]
    assert recommender.guest_vectors([guest]).is_empty()
    assert recommender.rerank(guest, [listing])["source"].to_list() == ["popular"]
    assert recommender.search("garden", guest=guest).equals(recommender.search("garden"))
    stay = {"guest_id": guest, "listing_id": listing, "kind": "stay", "date": "2026-01-01"}
    assert set(recommender.recommend(guest, activity=[stay])["source"]) == {"personal"}


@pytest.mark.parametrize("guest", ["123.0", "1.05457E+18", " "])
def test_blank_or_float_formatted_id_is_rejected_in_numeric_market(numeric_market, guest):
    with pytest.raises(QueryError, match="is not an id"):
        numeric_market.recommend([1, "C-17", guest])


def test_batches_share_one_id_type(numeric_market, monkeypatch):
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 1)
    results = pl.concat(export.recommend_in_batches(numeric_market, [1, "C-17"], 1))
    assert results["guest_id"].to_list() == ["1", "C-17"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("guest_id\n1\nC-99\n", ["1", "C-99"]),
        ("traveller\n1\n", ["traveller", "1"]),
        ("Kunden\n1.0\n2\n", ["1", "2"]),
    ],
)
def test_guests_file_accepts_string_ids(lake, tmp_path, capsys, content, expected):
    (tmp_path / "guests.txt").write_text(content)
    options = ["--guests-file", str(tmp_path / "guests.txt"), "-k", "1", "--format", "json"]
    assert main(["recommend", "--lake", str(lake), *options]) == 0
    assert [row["guest_id"] for row in json.loads(capsys.readouterr().out)] == expected


def test_http_accepts_string_id_in_numeric_market(client):
    response = client.post("/recommend", json={"guests": ["C-17", 1], "k": 1})
    assert response.status_code == 200
    assert [row["guest_id"] for row in response.json()["results"]] == ["C-17", "1"]
