"""The HTTP API of a running server: results, validation errors, the token, release switches."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from revue_core import Filter, Recommender, RevueError, Settings
from revue_core.releases.publishing import publish_release, roll_back_release
from revue_core.server import messages
from revue_core.server.startup import check_access
from revue_core.serving.json_output import to_records
from tests.browser import open_page
from tests.server.server_process import start_server, wait_until

TOKEN = "a-token-for-these-tests"
DATES = {"check_in": "2030-01-01", "check_out": "2030-01-03"}
STAY = {"guest_id": "1", "listing_id": "0", "kind": "stay", "date": "2025-06-01"}
JSON_HEADERS = {"Content-Type": "application/json"}


def test_health_and_responses_name_the_release(client, served_recommender):
    health = {"status": "ok", "release": served_recommender.release, "refused": None}
    assert client.get("/health").json() == health
    guest = served_recommender.guests(min_stays=3)[0]
    response = client.post("/history", json={"guest": str(guest)}).json()
    assert response["release"] == served_recommender.release
    expected_dates = [str(date) for date in served_recommender.history(guest)["date"]]
    assert [row["date"] for row in response["results"]] == expected_dates


def test_http_results_match_the_python_api(client, served_recommender):
    guests = [*map(str, served_recommender.guests(min_stays=2).head(40)), "1"]
    guest = guests[0]
    listings = list(map(str, served_recommender.catalogue.ids.ids[:6]))
    activity = [STAY | {"listing_id": listing} for listing in (listings[0], "0")]
    where = {"include_stayed": True, "variety": False}
    queries = {
        "/recommend": {"guests": guests, "offset": 3, "activity": activity, "where": where},
        "/rerank": {"guest": guest, "listings": [*listings, "0"], "scores": [*range(7)]},
        "/audience": {"listing": listings[0], "k": 20, "offset": 5, "include_stayed": True},
        "/return-chances": {"guests": guests},
        "/similar": {"listing": listings[0], "offset": 2, "explain": True},
    }
    for path, body in queries.items():
        response = client.post(path, json=body).raise_for_status().json()
        options = body | ({"where": Filter(**where)} if "where" in body else {})
        expected = to_records(getattr(served_recommender, path[1:].replace("-", "_"))(**options))
        assert len(response["results"]) == len(expected) > 0
        for row, expected_row in zip(response["results"], expected, strict=True):
            assert row.pop("score", 0) == pytest.approx(expected_row.pop("score", 0), abs=1e-3)
            assert row == expected_row
        unknown_listings = [
            notice["values"]
            for notice in response["notices"]
            if notice["code"] == "unknown_listings"
        ]
        has_unknown_listing = path in ("/recommend", "/rerank")
        assert unknown_listings == ([{"listing_ids": ["0"]}] if has_unknown_listing else [])


def test_an_empty_result_has_a_notice(client):
    response = client.post("/recommend", json={"guests": [1], "where": {"amenities": ["Wiffi"]}})
    (notice,) = response.json()["notices"]
    assert (response.json()["results"], notice["values"]["nearest"]) == ([], "Wifi")


def test_openapi_examples_return_results(client):
    paths = client.get("/openapi.json").json()["paths"]
    for path in (path for path in paths if "post" in paths[path]):
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        assert client.post(path, json=example).raise_for_status().json()["results"], path


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/recommend", {}, "guests"),
        ("/recommend", {"guests": [1.05e18]}, "guests"),
        ("/recommend", {"guests": ["1.05E+18"]}, "guests"),
        ("/recommend", {"guests": [1] * (messages.MAX_IDS + 1), "k": 1}, "guests"),
        ("/recommend", {"guests": [1] * 101, "explain": True}, "guests times k"),
        ("/recommend", {"guests": [1], "k": 0}, '"k"'),
        ("/recommend", {"guests": [1], "k": messages.MAX_K + 1}, '"k"'),
        ("/recommend", {"guests": [1], "where": {"max_prize": 9}}, "max_prize"),
        ("/recommend", {"guests": [1], "where": {"within_km": 2}}, "near"),
        ("/recommend", {"guests": [1], "where": {"columns": {"brand": "a"}}}, '"where"'),
        ("/search", {"text": "a", "where": DATES}, '"where"'),
        ("/recommend", {"guests": [1], "activity": [STAY | {"guest_id": 2}]}, '"activity"'),
        ("/rerank", {"guest": 1, "listings": [1, 2], "scores": [0.5]}, '"scores"'),
        ("/audience", {"listing": "0"}, '"listing"'),
        ("/similar", {"listing": "0"}, '"listing"'),
        ("/search", {"text": "?!"}, '"text"'),
        ("/search", {"text": "a" * (messages.MAX_TEXT_LENGTH + 1)}, '"text"'),
    ],
)
def test_a_validation_error_names_the_field(client, path, body, field):
    response = client.post(path, json=body)
    assert response.status_code == 422
    assert field in response.text


@pytest.mark.parametrize(
    "body",
    [
        b'{"text": "a", "where": {"max_price": NaN}}',
        rb'{"text": "a\ud800"}',
        rb'{"text": "a", "guest": "\ud800"}',
        rb'{"text": "a", "\ud800": 1}',
        rb'{"text": "a", "where": {"amenities": ["\ud800"]}}',
        b"\xff\xfe{",
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_malformed_json_is_rejected(client, body):
    assert client.post("/search", content=body, headers=JSON_HEADERS).status_code in (400, 422)


def test_an_oversized_body_is_rejected_even_without_content_length(client):
    body = b" " * (messages.MAX_BODY_BYTES + 1)
    for content in (body, iter([body])):
        assert client.post("/search", content=content, headers=JSON_HEADERS).status_code == 413


def test_schemathesis_finds_no_server_error(client):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    posts = [operation for operation in operations if operation.method == "post"]
    strategies = [
        operation.as_strategy(generation_mode=mode)
        for operation in posts
        for mode in schemathesis.GenerationMode
    ]
    statuses = set()

    @settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
    @given(st.one_of(strategies))
    def send_request(case):
        checks = [schemathesis.checks.not_a_server_error]
        statuses.add(case.call_and_validate(str(client.base_url), checks=checks).status_code)

    send_request()
    assert {200, 422} <= statuses


def test_a_foreign_host_header_is_rejected(client):
    assert client.get("/city", headers={"Host": "rebound.example"}).status_code == 400
    assert client.get("/city", headers={"Host": "localhost:8000"}).status_code == 200


def test_a_token_is_required_except_on_loopback():
    for host in ("127.0.0.1", "::1", "localhost"):
        check_access(host, None)
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example"):
        check_access(host, TOKEN)
        with pytest.raises(RevueError, match="REVUE_TOKEN"):
            check_access(host, None)
    with pytest.raises(RevueError, match="16 or more"):
        check_access("0.0.0.0", "secret")


@pytest.fixture(scope="module")
def token_server(tmp_path_factory, demo_model):
    """A separate lake, and a client of a server on it that requires a token."""
    lake = tmp_path_factory.mktemp("token")
    publish_release(lake, demo_model, Settings())
    with start_server(lake, token=TOKEN) as client:
        yield lake, client


def test_every_route_but_health_requires_the_token(token_server):
    _, client = token_server
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            response = client.request(*methods, path, json={}, headers=headers)
            assert response.status_code == (200 if path == "/health" else 401)

    with open_page(str(client.base_url)) as page:
        field = page.get_by_label("This server needs its token")
        field.fill("wrong")
        field.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token is wrong. Try again.")
        expect(field).to_have_value("")
        field.fill(TOKEN)
        page.get_by_role("button", name="Continue").click()
        expect(page.locator("#results .card")).to_have_count(10)
        assert TOKEN not in page.url
    assert TOKEN not in client.read_log()
    overview = client.get("/city", headers={"Authorization": f"Bearer {TOKEN}"}).json()
    assert overview["example_guests"][0]["guest_id"] not in client.get("/openapi.json").text


def test_publish_and_rollback_cause_no_failed_or_mixed_responses(token_server, demo_model):
    lake, client = token_server
    guests = demo_model.stays["guest_id"].unique().sort().head(3).to_list()
    restricted_catalogue = demo_model.features.catalogue.with_columns(
        bookable=pl.int_range(pl.len()) < 200
    )
    changed_model = replace(
        demo_model, features=replace(demo_model.features, catalogue=restricted_catalogue)
    )
    responses = []
    stop_event = threading.Event()

    def send_requests():
        while not stop_event.wait(0.02):
            headers = {"Authorization": f"Bearer {TOKEN}"}
            response = client.post("/recommend", json={"guests": guests}, headers=headers)
            responses.append(response.raise_for_status().json())

    def wait_until_served(name):
        start_index = len(responses)
        wait_until(
            lambda: sum(response["release"] == name for response in responses[start_index:]) >= 10
        )

    with ThreadPoolExecutor() as executor:
        senders = [executor.submit(send_requests) for _ in range(4)]
        try:
            first_release = client.get("/health").json()["release"]
            wait_until_served(first_release)
            second_release = publish_release(lake, changed_model, Settings()).name
            wait_until_served(second_release)
            wait_until_served(roll_back_release(lake).name)
        finally:
            stop_event.set()
            for sender in senders:
                sender.result()

    def get_listing_ids(rows):
        return [row["listing_id"] for row in rows]

    expected = {
        name: get_listing_ids(to_records(Recommender(model).recommend(guests)))
        for name, model in ((first_release, demo_model), (second_release, changed_model))
    }
    assert expected[first_release] != expected[second_release]
    assert all(
        get_listing_ids(response["results"]) == expected[response["release"]]
        for response in responses
    )
