"""A server with several markets, two workers, an impression log and metrics."""

import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from revue_core import Filter, Recommender
from revue_core.experiments.impression_files import read_impressions
from revue_core.experiments.impressions import erase_impressions
from revue_core.lake.erasure.erased_guests import ERASED_GUESTS_FILE, ErasedGuests
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from tests.browser import open_page
from tests.server.server_process import start_server, wait_for_workers, wait_until
from tests.serving.agency import UNUSUAL_IDS


@pytest.fixture(scope="module")
def lake(tmp_path_factory, served_lake, agency_lake):
    """Lisbon has integer ids. Porto has string ids and a calendar."""
    lake = tmp_path_factory.mktemp("markets")
    for name, source in (("lisbon", served_lake), ("porto", agency_lake)):
        shutil.copytree(source, lake / "markets" / name)
    return lake


@pytest.fixture(scope="module")
def server(lake):
    with start_server(lake, "--workers", "2", "--log-shown") as client:
        wait_for_workers(client, 2)
        client.headers["Connection"] = "close"  # So that both workers get requests.
        yield client


def fetch_results(server, path, **body):
    return server.post(path, json=body).raise_for_status().json()["results"]


def test_each_market_serves_its_own_lists_also_after_a_worker_is_killed(lake, server, recommender):
    guest = recommender.guests(min_stays=3)[0]
    expected = {
        name: Recommender.open(lake, name).recommend(guest)["listing_id"].cast(pl.String).to_list()
        for name in ("lisbon", "porto")
    }

    def fetch_listing_ids(market):
        results = fetch_results(server, "/recommend", market=market, guests=[guest])
        return [row["listing_id"] for row in results]

    assert expected["lisbon"] != expected["porto"]
    assert {name: fetch_listing_ids(name) for name in expected} == expected
    wait_for_workers(server, 2)[0].kill()
    assert len(wait_for_workers(server, 3)) == 2
    assert {name: fetch_listing_ids(name) for name in expected} == expected

    for body in ({}, {"market": "../lisbon"}):
        (error,) = server.post("/history", json={"guest": guest} | body).json()["detail"]
        assert error["loc"] == ["body", "market"]
        assert "lisbon, porto" in error["msg"]


def test_string_ids_round_trip(server):
    details = fetch_results(server, "/listings", market="porto", listings=UNUSUAL_IDS)
    assert [row["listing_id"] for row in details] == UNUSUAL_IDS
    for guest, listing in zip(UNUSUAL_IDS, reversed(UNUSUAL_IDS), strict=True):
        where = {"include_unbookable": True, "include_stayed": True, "only": [listing]}
        for (row,) in (
            fetch_results(server, "/recommend", market="porto", guests=[guest], where=where),
            fetch_results(server, "/rerank", market="porto", guest=guest, listings=[listing]),
        ):
            assert (row["guest_id"], row["listing_id"]) == (guest, listing)


def test_explorer_switches_market_and_accepts_string_ids_and_dates(server, agency):
    guest = 'say "hi"'
    dates = {"check_in": "2030-01-02", "check_out": "2030-01-04"}
    available_ids = agency.recommend(guest, where=Filter(**dates))["listing_id"]
    assert not available_ids.equals(agency.recommend(guest)["listing_id"])
    with open_page(str(server.base_url)) as page:
        expect(page.locator("#results .card")).to_have_count(10)
        page.get_by_label("Market").select_option("porto")
        page.get_by_label("Guest id").fill(guest)
        page.get_by_label("Check-in").fill(dates["check_in"])
        page.get_by_label("Check-out").fill(dates["check_out"])
        page.wait_for_url("**check_out=*")
        page.reload()
        patterns = [re.compile(rf"id\s{re.escape(listing)}$") for listing in available_ids]
        expect(page.locator("#results .details")).to_have_text(patterns)


def test_a_new_market_is_served_once_it_has_a_release(lake, server):
    (lake / "markets" / "sintra").mkdir()
    assert server.get("/city?market=sintra").status_code == 503
    shutil.copytree(lake / "markets" / "porto", lake / "markets" / "sintra", dirs_exist_ok=True)
    assert server.get("/city?market=sintra").json()["market"] == "sintra"
    wait_until(lambda: "sintra" in server.get("/markets").json()["markets"])
    shutil.rmtree(lake / "markets" / "sintra")


def test_metrics_and_access_log_record_requests_without_guest_ids(server, recommender):
    route = "/return-chances"

    def count_requests():
        return sum(
            sample.value
            for family in text_string_to_metric_families(server.get("/metrics").text)
            for sample in family.samples
            if sample.name == "revue_requests_total" and sample.labels["route"] == route
        )

    guest = str(recommender.guests(min_stays=3)[1])
    responses = [server.post(route, json={"market": "porto", "guests": []}) for _ in range(5)]
    responses += [server.get(f"/{guest}?guest={guest}"), server.post("/history", json=[guest])]
    request_ids = {response.headers["X-Request-ID"] for response in responses}
    assert len(request_ids) == 7
    wait_until(lambda: count_requests() == 5)
    wait_until(lambda: all(f"id={request_id} " in server.read_log() for request_id in request_ids))
    assert guest not in server.read_log() + server.get("/metrics").text


def test_erasure_removes_a_guest_from_a_running_server_and_its_log(lake, server, recommender):
    erased_guest, other_guest = map(str, recommender.guests(min_stays=4)[-2:])
    body = {"market": "lisbon", "guests": [erased_guest, other_guest]}

    def find_impressions(response):
        request_id = response.headers["X-Request-ID"]
        return read_impressions(lake).filter(request_id=request_id).to_dicts()

    def has_no_history():
        query = {"market": "lisbon", "guest": erased_guest}
        # Several requests, to reach both workers.
        return not any(server.post("/history", json=query).json()["results"] for _ in range(4))

    response = server.post("/recommend", json=body)
    first, second = wait_until(lambda: find_impressions(response))
    assert (first["guest_id"], first["release"]) == (erased_guest, response.json()["release"])
    assert first["listing_ids"] == [row["listing_id"] for row in response.json()["results"][:10]]

    erased_guests = ErasedGuests().add_guests([erased_guest])
    (lake / ERASED_GUESTS_FILE).write_text(erased_guests.model_dump_json())
    erase_guests_from_releases(lake / "markets" / "lisbon", erased_guests.compute_mask)
    erase_impressions(lake, erased_guests.compute_mask)
    assert find_impressions(response) == [second]

    wait_until(has_no_history)
    later_response = server.post("/recommend", json=body)
    impressions = wait_until(lambda: find_impressions(later_response))
    assert [entry["guest_id"] for entry in impressions] == [other_guest]
