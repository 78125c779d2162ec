"""A guest has one variant in the export and over HTTP, and no variant breaks a filter or a cap."""

import shutil
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

from revue_core import Filter, Recommender, Settings
from revue_core.experiments.assignment import assign_variants
from revue_core.experiments.impression_files import read_impressions
from revue_core.experiments.logged_export import write_logged_export
from revue_core.lake.erasure.from_models import erase_from_model
from revue_core.model.experiment_settings import ExperimentSettings
from revue_core.releases.mirroring import mirror_releases
from revue_core.releases.publishing import publish_release
from revue_core.server.app import create_app
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.settings import ServerSettings
from revue_core.serving.settings import ExportSettings

MODELS = {"holdout": "none", "popular": "popular", "current": "live", "challenger": "other"}
EXPERIMENT = ExperimentSettings(
    name="spring", variants={name: {"model": model} for name, model in MODELS.items()}
)
FILTERS = st.fixed_dictionaries(
    {}, optional={"max_price": st.integers(150, 300), "guests": st.integers(1, 3)}
)


@pytest.fixture(scope="module")
def lake(tmp_path_factory, demo_model):
    """Two markets of 400 guests with one experiment, whose `other` model has scaled weights."""
    guests = demo_model.stays["guest_id"].unique().sort().head(400).implode()
    live = erase_from_model(demo_model, lambda ids: ~ids.is_in(guests))
    weights = {name: 1.5 * array for name, array in live.ranker.weights.items()}
    other = replace(live, ranker=replace(live.ranker, weights=weights))
    root = tmp_path_factory.mktemp("experiment")
    model = replace(live, experiment=EXPERIMENT, variant_models={"other": other})
    publish_release(root / "markets" / "lisbon", model, Settings())
    shutil.copytree(root / "markets" / "lisbon", root / "markets" / "porto")
    return root


@pytest.fixture(scope="module")
def live(lake):
    return Recommender.open(lake, "lisbon")


@pytest.fixture(scope="module")
def guests_by_variant(live):
    guests = live.guests(min_stays=2).cast(pl.String)
    return dict(zip(assign_variants(EXPERIMENT, guests), guests, strict=True))


def create_client(lake):
    server_settings = ServerSettings(lake=lake)
    app = create_app(MarketRegistry(server_settings), server_settings)
    return TestClient(app, base_url="http://127.0.0.1", client=("127.0.0.1", 1))


@pytest.fixture(scope="module")
def client(lake):
    return create_client(lake)


def post(client, route, market="lisbon", **body):
    return client.post(route, json={"market": market, **body}).raise_for_status().json()


def read_logged(lake, client, route, **body):
    response = client.post(route, json={"market": "lisbon", **body})
    client.app._app.state.impression_log.flush()
    return read_impressions(lake).filter(request_id=response.headers["X-Request-ID"])


def check_rows(live, rows, where):
    """Assert that `rows` meet `where`, and contain no stay of their guest."""
    listings = live.listings(rows["listing_id"].unique())
    assert (listings["price"] <= where.get("max_price", 1e9)).all()
    assert (listings["accommodates"] >= where.get("guests", 0)).all()
    assert rows.join(live.model.stays, on=["guest_id", "listing_id"]).is_empty()


@settings(derandomize=True, max_examples=6, deadline=None)
@given(where=FILTERS, max_share=st.sampled_from([None, 0.2, 0.4]), k=st.integers(1, 4))
def test_export_and_servers_agree_and_keep_filters_and_caps(
    lake, live, client, where, max_share, k
):
    path = lake / "export.parquet"
    export_settings = ExportSettings(k=k, where=Filter(**where), max_share=max_share)
    write_logged_export(live, path, export_settings, lake, "lisbon")
    export = pl.read_parquet(path)
    check_rows(live, export, where)
    assert (
        export["listing_id"].unique_counts().max()
        <= (max_share or 1) * export["guest_id"].n_unique()
    )

    logged = read_impressions(lake).filter(route="export").select("guest_id", "variant").unique()
    variants = dict(logged.rows())
    assert len(variants) == len(logged) == len(live.guests(min_stays=2))
    exported = export.select(pl.col("guest_id").cast(pl.String), "variant").unique()
    assert dict(exported.rows()) == {g: name for g, name in variants.items() if name != "holdout"}

    guests = sorted(variants, reverse=True)[:40]
    for market in ("lisbon", "porto"):
        reply = post(client, "/recommend", market, guests=guests, k=k, where=where)
        assert reply["variants"] == {guest: variants[guest] for guest in guests}
        rows = pl.DataFrame(reply["results"]).cast({"guest_id": int, "listing_id": int})
        check_rows(live, rows, where)
        served_guests = [int(guest) for guest in guests if variants[guest] != "holdout"]
        assert rows["guest_id"].unique(maintain_order=True).to_list() == served_guests
        if not max_share:
            columns = ["guest_id", "rank", "listing_id", "variant"]
            assert rows.join(export, on=columns, how="anti").is_empty()


@pytest.mark.parametrize("repeat_after_days", [None, 7])
def test_an_export_that_is_not_sent_is_no_exposure(live, tmp_path, repeat_after_days):
    experiment = EXPERIMENT.model_copy(update={"log_export": False})
    recommender = Recommender(replace(live.model, experiment=experiment))
    export_settings = ExportSettings(k=1, repeat_after_days=repeat_after_days)
    sent = live.model.stays.clear()
    write_logged_export(
        recommender, tmp_path / "top.csv", export_settings, tmp_path, None, sent=sent
    )
    assert set(pl.read_csv(tmp_path / "top.csv")["variant"]) == MODELS.keys() - {"holdout"}
    logged = read_impressions(tmp_path)
    assert (logged["experiment"].count(), len(logged) > 0) == (0, bool(repeat_after_days))


def test_an_export_without_guests_logs_nothing(live, tmp_path):
    (opted_out := tmp_path / "opted_out.csv").write_text(live.guests().to_frame().write_csv())
    export_settings = ExportSettings(exclude_guests=str(opted_out))
    assert (
        write_logged_export(live, tmp_path / "top.csv", export_settings, tmp_path, None).rows == 0
    )
    assert read_impressions(tmp_path).is_empty()


def test_each_variant_is_ranked_by_its_own_model(live, client, guests_by_variant):
    other = Recommender(live.model.variant_models["other"])
    recommenders = {"current": live, "popular": live.popular, "challenger": other}
    for variant, guest in guests_by_variant.items():
        scores = [row["score"] for row in post(client, "/recommend", guests=[guest])["results"]]
        for name, recommender in recommenders.items():
            assert (scores == recommender.recommend(guest)["score"].to_list()) == (name == variant)


def test_a_holdout_gets_nothing_personal_and_is_logged(lake, live, client, guests_by_variant):
    guest = guests_by_variant["holdout"]
    reply = post(client, "/recommend", guests=[guest], explain=True, offset=3)
    assert (reply["results"], [notice["code"] for notice in reply["notices"]]) == ([], ["holdout"])
    logged = read_logged(lake, client, "/recommend", guests=[guest])
    columns = ["guest_id", "experiment", "variant", "listing_ids"]
    assert logged.select(columns).rows() == [(guest, "spring", "holdout", [])]

    listings = live.recommend(guest)["listing_id"].cast(pl.String).reverse().to_list()
    results = post(client, "/rerank", guest=guest, listings=listings)["results"]
    assert [row["listing_id"] for row in results] == listings
    results = post(client, "/search", guest=guest, text="garden")["results"]
    expected = live.popular.search("garden", guest=guest)["listing_id"].to_list()
    assert [int(row["listing_id"]) for row in results] == expected


def test_an_empty_list_is_an_exposure_and_an_invalid_query_is_none(lake, client, guests_by_variant):
    for guest in guests_by_variant.values():
        assert len(read_logged(lake, client, "/recommend", guests=[guest], where={"only": []})) == 1
        where = {"columns": {"missing": 1}}
        assert read_logged(lake, client, "/recommend", guests=[guest], where=where).is_empty()


def test_previews_and_anonymous_queries_are_outside_the_experiment(
    lake, live, client, guests_by_variant
):
    guest = guests_by_variant["holdout"]
    reply = post(client, "/recommend", guests=[guest], preview=True)
    assert [row["score"] for row in reply["results"]] == live.recommend(guest)["score"].to_list()
    assert "variants" not in reply and "variant" not in reply["results"][0]
    assert read_logged(lake, client, "/recommend", guests=[guest], preview=True).is_empty()
    assert read_logged(lake, client, "/search", text="garden").is_empty()


def test_audience_names_each_guests_variant(live, client):
    listing = live.model.stays["listing_id"].mode()[0]
    rows = pl.DataFrame(post(client, "/audience", listing=listing, k=20)["results"])
    assert rows["variant"].to_list() == assign_variants(EXPERIMENT, rows["guest_id"])


def test_no_log_is_written_where_erasure_would_not_reach_it(lake, tmp_path, guests_by_variant):
    mirror_releases(lake, str(tmp_path / "mirror"), "lisbon")
    for directory, market in ((tmp_path / "mirror", "lisbon"), (lake / "markets" / "porto", None)):
        with create_client(directory) as client:
            reply = post(client, "/recommend", market, guests=[guests_by_variant["holdout"]])
            assert reply["results"] == []
            assert "not recorded" in client.get("/health").json()["error"]
        assert not (directory / "shown").exists()


def test_erasure_reaches_a_variants_model(live):
    guest = live.guests()[0]
    erased = erase_from_model(live.model, lambda ids: ids == guest)
    assert guest not in Recommender(erased.variant_models["other"]).guests()
