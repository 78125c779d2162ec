"""Browser tests of Dagster's web UI on a lake with three markets."""

import re
import shutil
from contextlib import ExitStack, suppress

import httpx
import pytest
from playwright.sync_api import expect

from revue_assets.asset_names import ASSET_NAMES
from revue_assets.automation.instance import open_instance
from revue_assets.automation.schedule import UNCHANGED_REASON
from revue_assets.definitions import build_definitions
from revue_core.data.demo_markets import write_demo_markets
from revue_core.evaluation.gate.checks import CHECKS
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from revue_core.releases.loading import read_live_name
from tests.assets.lake_helpers import evaluate_tick, materialize, run_cli
from tests.assets.processes import find_free_port, start_process, wait_until
from tests.browser import open_browser

pytestmark = pytest.mark.slow
TIMEOUT_MS = 90_000


@pytest.fixture(scope="module")
def markets_lake(trained_lake, quick_settings, tmp_path_factory):
    """A lake with three markets. `home`, converted from a single-market lake, has a trial and two
    releases. `north` has a run that failed on an invalid path. `south` has a modified source."""
    directory = tmp_path_factory.mktemp("web-ui")
    lake = shutil.copytree(trained_lake, directory / "lake")
    north, south = write_demo_markets(directory, markets=2, listings=40, guests=150)
    assert run_cli(lake, "run", "--market", "home") == 0
    for market, source in (("north", north), ("south", south)):
        arguments = ("--market", market, "--data", source, "--config", quick_settings)
        assert run_cli(lake, "run", *arguments) == 0
    assert run_cli(lake, "run") == 0

    trial_config = {
        "resources": {"lake": {"config": {"trial": "blind", "reuse_fresh": True}}},
        "ops": {"ranker_dataset": {"config": {"pairs": {"signals": ["text"]}}}},
    }
    assert materialize(lake, "ranker_dataset*", trial_config, market="home") == 0
    invalid_path_config = {"resources": {"lake": {"config": {"data": str(directory / "nrth")}}}}
    assert materialize(lake, "*", invalid_path_config, market="north") == 1
    shutil.copy(north / "listings.csv.gz", south / "listings.csv.gz")
    return lake


@pytest.fixture(scope="module")
def page(markets_lake):
    port = find_free_port()
    address = f"http://127.0.0.1:{port}"

    def has_status():
        query = '{ assetOrError(assetKey: {path: ["lake_status"]}) { ... on Asset {'
        query += " assetMaterializations { timestamp } } } }"
        with suppress(httpx.TransportError):
            response = httpx.post(f"{address}/graphql", json={"query": query}, trust_env=False)
            return "timestamp" in response.text

    # Otherwise a refresh would read the modified source of `south`, and fail on it.
    stop_command = ("dagster", "sensor", "stop", "source_changes", "-m", "revue_assets")
    with start_process(markets_lake, *stop_command) as process:
        assert process.wait() == 0
    with start_process(markets_lake, "revue", "ui", "--port", port), open_browser() as browser:
        wait_until(has_status)
        context = browser.new_context(base_url=address, viewport={"width": 1500, "height": 1100})
        context.set_default_timeout(TIMEOUT_MS)
        context.route(lambda url: not url.startswith(address), lambda route: route.abort())
        yield context.new_page()


def open_partition(page, asset, market):
    page.goto(f"/assets/{asset}?view=partitions&partition={market}")
    expect(page.get_by_text("View all historical events")).to_be_visible(timeout=TIMEOUT_MS)


def get_row(page, *texts):
    """Return the innermost table row that contains all of `texts`."""
    rows = page.get_by_role("row")
    for text in texts:
        rows = rows.filter(has_text=text)
    return rows.last


def read_report_header(page):
    href = page.locator("a[href^='/revue/reports/']").first.get_attribute("href")
    page.goto(href)
    return page.locator("header").inner_text()


def read_ndcg(lake, trial=None):
    record = AssetStore(Lake(lake, "home", trial).assets).require_record("evaluation")
    return str(round(record.metadata["ndcg@10"], 4))


def test_status_shows_each_market_and_trial_and_live_metrics(page, markets_lake):
    page.goto("/assets/lake_status")
    expect(get_row(page, "south", "Out of date", "the source changed")).to_be_visible(
        timeout=TIMEOUT_MS
    )
    for market in ("home", "north"):
        expect(
            get_row(page, market, read_live_name(Lake(markets_lake, market).directory))
        ).to_contain_text("Up to date")
    trial_row = get_row(page, "blind", "pairs.signals")
    expect(trial_row).to_contain_text(read_ndcg(markets_lake, "blind") + read_ndcg(markets_lake))
    assert re.search(r"Market\s+home\s+Trial\s+blind", read_report_header(page))


def test_evaluation_shows_rounded_market_metrics_not_the_trials(page, markets_lake):
    assert read_ndcg(markets_lake) != read_ndcg(markets_lake, "blind")
    open_partition(page, "evaluation", "home")
    expect(page.get_by_text(read_ndcg(markets_lake), exact=True)).to_be_visible()
    assert not re.search(r"0\.\d{5}", page.inner_text("body"))
    assert "blind" not in read_report_header(page)


def test_evaluation_report_names_its_market(page):
    open_partition(page, "evaluation", "north")
    header = read_report_header(page)
    assert re.search(r"Market\s+north", header)
    assert "None" not in header


def test_no_partition_is_missing_failed_or_unsynced(page):
    open_partition(page, "raw_listings", "north")
    expect(page.get_by_text("Materialized (3)")).to_be_visible()
    query = """query ($keys: [AssetKeyInput!]) { assetNodes(assetKeys: $keys) {
        assetKey { path }
        staleStatusByPartition(partitions: ["home"])
        partitionStats { numMaterialized numFailed }
    } }"""
    variables = {"keys": [{"path": [name]} for name in ASSET_NAMES]}
    response = page.request.post("/graphql", data={"query": query, "variables": variables}).json()
    assert "errors" not in response
    states = {
        node["assetKey"]["path"][0]: (node["partitionStats"], node["staleStatusByPartition"])
        for node in response["data"]["assetNodes"]
    }
    assert states == dict.fromkeys(ASSET_NAMES, ({"numMaterialized": 3, "numFailed": 0}, ["FRESH"]))


def test_release_partition_shows_the_staleness_reason(page):
    open_partition(page, "release", "south")
    expect(page.get_by_text("Out of date. raw_listings: the source changed")).to_be_visible()


def test_asset_launchpad_has_a_trial_field(page):
    page.goto("/assets/ranker")
    page.get_by_role("button", name="Materialize").first.click(modifiers=["Shift"])
    expect(page.locator(".CodeMirror-line", has_text="trial:")).to_be_visible(timeout=TIMEOUT_MS)


def test_rollback_shows_in_the_release_its_checks_and_the_export(page, markets_lake):
    assert run_cli(markets_lake, "rollback", "--market", "home") == 0
    live_name = read_live_name(Lake(markets_lake, "home").directory)
    assert live_name.startswith("0001")
    for asset in ("recommendations", "release"):
        open_partition(page, asset, "home")
        expect(page.get_by_text(live_name, exact=True)).to_be_visible()
    assert live_name in read_report_header(page)
    page.goto("/assets/release?view=checks")
    expect(page.get_by_text("Succeeded")).to_have_count(len(CHECKS), timeout=TIMEOUT_MS)


def test_skip_reason_names_the_markets(markets_lake):
    definitions = build_definitions(lake=markets_lake)
    with ExitStack() as locks, open_instance(Lake(markets_lake)) as instance:
        for market in ("home", "south"):
            locks.enter_context(Lake(markets_lake, market).acquire_lock())
        message = evaluate_tick(definitions, instance).skip_message
    assert message == f"home, south: Another run is using the lake. north: {UNCHANGED_REASON}"
