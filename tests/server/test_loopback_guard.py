"""A server without a token accepts only local, same-origin requests."""

import pytest
from starlette.testclient import TestClient

from revue_core.server.app import create_app
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.settings import ServerSettings

PROXY_HEADERS = ["Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via"]
PROXY_HEADERS += ["CF-Connecting-IP", "True-Client-IP", "X-Original-URI"]


@pytest.mark.parametrize("header", PROXY_HEADERS)
def test_a_proxied_request_needs_a_token(client, header):
    for host in ("localhost", "public.example"):
        response = client.get("/city", headers={header: "192.0.2.1", "Host": host})
        assert (response.status_code, "REVUE_TOKEN" in response.text) == (403, True)


def test_a_server_with_a_token_accepts_proxied_requests(served_lake):
    settings = ServerSettings(lake=served_lake, token="a-token-for-these-tests")
    client = TestClient(
        create_app(MarketRegistry(settings), settings), base_url="http://public.example"
    )
    headers = dict.fromkeys(PROXY_HEADERS, "192.0.2.1")
    assert client.get("/markets", headers=headers).status_code == 401
    headers["Authorization"] = f"Bearer {settings.token}"
    assert client.get("/markets", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("path", "headers", "expected_status"),
    [
        ("/city", {"Origin": "https://other.example"}, 403),
        ("/city", {"Origin": "null"}, 403),
        ("/city", {"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ("/city", {"Origin": "http://localhost:2", "Host": "localhost:2"}, 200),
        ("/city", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}, 403),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("/?a=1", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
    ],
)
def test_cross_origin_requests_are_rejected_except_parameterless_navigations(
    client, path, headers, expected_status
):
    assert client.get(path, headers=headers).status_code == expected_status
