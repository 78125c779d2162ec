"""No request blocks another. A test pauses one inside a function, and sends others meanwhile."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from revue_core.server import messages, query_execution
from revue_core.server.app import create_app
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.settings import ServerSettings
from revue_core.serving import audience, model_scorer
from revue_core.serving.catalogue import Catalogue
from tests.server.server_process import start_server, wait_until

TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def in_process_client(served_lake):
    """A client of a server in this process, whose functions a test can patch."""
    settings = ServerSettings(lake=served_lake)
    registry = MarketRegistry(settings)
    registry.preload_release()
    server = uvicorn.Server(uvicorn.Config(create_app(registry, settings), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        with httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
            yield client
        server.should_exit = True
        thread.join()


@pytest.fixture
def listing(served_recommender):
    return str(
        served_recommender.catalogue.ids.ids[int(served_recommender.model.city.is_listed.argmax())]
    )


@contextmanager
def pause_first_call(owner, name):
    """Patch `owner.name` and yield its calls. The first call blocks until the context exits."""
    function = getattr(owner, name)
    calls = []
    resume_event = threading.Event()

    def record_call(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 1:
            resume_event.wait()
        return function(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, record_call)
        try:
            yield calls
        finally:
            resume_event.set()


def send_raw_post(client, path, body, content_length):
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    headers = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{headers}Content-Length: {content_length}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize(
    ("path", "body", "owner", "name"),
    [
        ("/audience", {}, audience.AudienceRanker, "_compute_exact_scores"),
        (
            "/return-chances",
            {"guests": ["1"], "horizon_days": 77},
            model_scorer,
            "fit_propensity_model",
        ),
        ("/similar", {"where": {"amenities": [*map(str, range(50))]}}, Catalogue, "resolve_filter"),
        ("/similar", {}, Catalogue, "resolve_filter"),
        ("/similar", {"k": 500}, Catalogue, "resolve_filter"),
        ("/similar", {}, messages, "validate_id"),
        ("/similar", {}, query_execution, "to_json"),
        ("/similar", {"listing": "0"}, query_execution, "_find_invalid_field"),
    ],
)
def test_other_requests_are_served_during_a_slow_one(
    in_process_client, served_recommender, listing, path, body, owner, name
):
    body = body if "guests" in body else {"listing": listing} | body
    guests = list(map(str, served_recommender.guests().head(6)))
    with ThreadPoolExecutor() as executor, pause_first_call(owner, name) as calls:
        slow_request = executor.submit(in_process_client.post, path, json=body)
        wait_until(lambda: calls)
        assert in_process_client.get("/health").json()["status"] == "ok"
        for count in (1, 6):
            response = in_process_client.post("/recommend", json={"guests": guests[:count]})
            assert len(response.json()["results"]) == 10 * count
        assert not slow_request.done()
    assert slow_request.result().status_code == (422 if name == "_find_invalid_field" else 200)


def test_an_audience_query_stops_when_its_client_disconnects(
    in_process_client, listing, monkeypatch
):
    finish_event = threading.Event()
    batch_sizes = []
    rank_guests = audience.AudienceRanker.rank_guests
    score_batch = audience.AudienceRanker._compute_exact_scores

    def record_end(*arguments):
        try:
            return rank_guests(*arguments)
        finally:
            finish_event.set()

    def record_batch(self, indices, listing):
        batch_sizes.append(len(indices))
        return score_batch(self, indices, listing)

    monkeypatch.setattr(audience.AudienceRanker, "rank_guests", record_end)
    monkeypatch.setattr(audience.AudienceRanker, "_compute_exact_scores", record_batch)
    monkeypatch.setattr(
        audience, "map_in_threads", lambda function, items: list(map(function, items))
    )
    body = json.dumps({"listing": listing})
    with pause_first_call(audience.AudienceRanker, "_compute_approximate_scores") as calls:
        with send_raw_post(in_process_client, "/audience", body, len(body)):
            wait_until(lambda: calls)
        for _ in range(200):
            if 'route="/audience",status="499"' in in_process_client.get("/metrics").text:
                break
            finish_event.wait(0.05)
    assert finish_event.wait(TIMEOUT_SECONDS)
    assert batch_sizes == []


def test_a_huge_offset_scores_no_guests(in_process_client, listing, monkeypatch):
    monkeypatch.setattr(audience.AudienceRanker, "_compute_exact_scores", None)
    response = in_process_client.post("/audience", json={"listing": listing, "offset": 2**31})
    assert (response.status_code, "offset" in response.text) == (422, True)
    response = in_process_client.post("/audience", json={"listing": listing, "offset": 100_000})
    assert response.json()["results"] == []


def test_a_stalled_request_body_does_not_block_shutdown(served_lake):
    with (
        start_server(served_lake) as client,
        send_raw_post(client, "/search", "{", 100) as connection,
    ):
        client.get("/health")  # The server has then read the stalled request's headers too.
        client.process.terminate()
        client.process.wait(TIMEOUT_SECONDS)
        assert connection.recv(100).startswith(b"HTTP/1.1 503")
