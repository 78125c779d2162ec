"""Tests of the access control of Dagster's web UI."""

import shutil
import socket
from contextlib import suppress

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.assets.processes import find_free_port, start_process, wait_until

MUTATION = 'mutation { deleteRun(runId: "none") { __typename } }'


@pytest.fixture(scope="module")
def ui_lake(trained_lake, tmp_path_factory):
    return shutil.copytree(trained_lake, tmp_path_factory.mktemp("ui") / "lake")


@pytest.fixture(scope="module")
def ui(ui_lake):
    """An HTTP client of `revue ui` that connects to `localhost` instead of 127.0.0.1."""
    port = find_free_port()

    def is_server_ready():
        with suppress(httpx.TransportError):
            return client.get("/server_info").is_success

    with (
        start_process(ui_lake, "revue", "ui", "--port", port),
        httpx.Client(base_url=f"http://localhost:{port}", timeout=60, trust_env=False) as client,
    ):
        wait_until(is_server_ready)
        yield client


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),  # Through an SSH tunnel.
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 400),
        ({"Origin": "https://other.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_only_local_same_origin_requests_reach_graphql(ui, headers, expected_status):
    response = ui.post("/graphql", json={"query": MUTATION}, headers=headers)
    assert response.status_code == expected_status
    assert ("RunNotFoundError" in response.text) == (expected_status == 200)


@pytest.mark.parametrize(
    ("host", "origin", "is_accepted"),
    [
        ("localhost:9", "http://localhost:9", True),
        ("localhost:9", "https://other.example", False),
        ("rebound.example", "http://rebound.example", False),
    ],
)
def test_only_a_same_origin_websocket_connects(ui, host, origin, is_accepted):
    has_connected = False
    with (
        socket.create_connection(("127.0.0.1", ui.base_url.port)) as tunnel,
        suppress(InvalidStatus),
        connect(f"ws://{host}/graphql", sock=tunnel, origin=origin, subprotocols=["graphql-ws"]),
    ):
        has_connected = True
    assert has_connected == is_accepted


def test_a_get_runs_a_query_but_no_mutation(ui):
    assert ui.get("/graphql", params={"query": "{ version }"}).status_code == 200
    assert ui.get("/graphql", params={"query": MUTATION}).status_code == 403
