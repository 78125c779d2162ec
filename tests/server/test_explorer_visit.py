"""The explorer on a lake with two markets: visits, dates, kinds of stay, and switching markets."""

from dataclasses import replace
from datetime import date

import polars as pl
import pytest
from playwright.sync_api import expect

from revue_core import Recommender, Settings
from revue_core.lake.layout import Lake
from revue_core.model.fit import fit_model
from revue_core.releases.publishing import publish_release
from tests.browser import open_browser, open_page
from tests.server.server_process import start_server
from tests.serving.agency import UNLISTED_INDICES

GUEST = "traveller"


@pytest.fixture(scope="module")
def coast_model(agency, demo_settings):
    """The agency's model, in which `GUEST` has a disliked, an upcoming and a closed home's stay."""
    model = agency.model
    is_closed = pl.int_range(pl.len()) == UNLISTED_INDICES.start
    catalogue = model.features.catalogue.with_columns(
        pl.when(~is_closed).then(pl.col("latitude", "longitude"))
    )
    added_stays = pl.DataFrame(
        {
            "guest_id": GUEST,
            "listing_id": catalogue["listing_id"].gather([20, 21, UNLISTED_INDICES.start]),
            "date": model.stays["date"].max(),
            "check_in": [None, date(2030, 1, 5), None],
            "stars": [1.0, None, 5.0],
        }
    )
    stays = pl.concat([model.stays, added_stays], how="diagonal_relaxed")
    features = replace(model.features, catalogue=catalogue)
    fitted_model = fit_model(
        features,
        stays,
        demo_settings,
        demo_settings.compute,
        cross_market_stays=model.cross_market_stays,
    )
    return replace(fitted_model, calendar=model.calendar)


@pytest.fixture(scope="module")
def open_explorer(tmp_path_factory, coast_model, demo_model):
    root = tmp_path_factory.mktemp("markets")
    publish_release(Lake(root, "coast").directory, coast_model, Settings())
    publish_release(Lake(root, "town").directory, demo_model, Settings())
    with start_server(root) as client, open_browser() as browser:
        yield lambda fragment: open_page(f"{client.base_url}#market=coast&{fragment}", browser)


def test_marking_listings_as_viewed_ranks_for_an_anonymous_visit(open_explorer, coast_model):
    with open_explorer("mode=guest") as page:
        expect(page.get_by_role("status")).to_contain_text("This visitor has viewed nothing")
        activity = []
        for _ in range(2):
            card = page.locator("#results .card").last
            activity.append({"listing_id": card.get_attribute("data-listing"), "kind": "view"})
            card.get_by_role("button", name="Mark as viewed").click()
            expect(page.locator("#stays li")).to_have_count(len(activity))
        expected = Recommender(coast_model).recommend("visitor", activity=activity, explain=True)
        expect(page.locator("#results .name")).to_have_text(expected["name"].to_list())
        expect(page.locator("#stays h2")).to_have_text("Viewed in this visit")
        expect(page.locator(".reasons").first).to_contain_text("looked at")


def test_stays_are_grouped_and_marked_and_a_closed_home_opens_off_the_map(open_explorer):
    with open_explorer(f"guest={GUEST}") as page:
        headings = ["Upcoming stays", "Past stays", "Stays in other markets"]
        expect(page.locator("#stays h2")).to_have_text(headings)
        upcoming, past, cross_market = page.locator("#stays section").all()
        expect(upcoming.locator(".hint")).to_have_text(["5 Jan 2030"])
        expect(past.locator(".badge")).to_have_text(["Disliked, ★ 1.0"])
        expect(cross_market.locator(".name")).to_contain_text(["in other"] * 3)

        past.locator("li", has_not_text="Disliked").get_by_role("button").click()
        expect(page.get_by_role("dialog")).to_contain_text("not on the map")
        expect(page.locator(".leaflet-popup")).to_have_count(0)


def test_typed_dates_make_one_query_and_a_market_switch_keeps_price_and_party(open_explorer):
    with open_explorer(f"guest={GUEST}&max_price=500&guests=2&amenities=Sauna") as page:
        expect(page.locator("#calendar-range")).to_have_text(
            "Nights from 1 Jan 2030 to 20 Jan 2030"
        )
        expect(page.get_by_label("Check-out")).to_have_attribute("max", "2030-01-21")
        expect(page.locator("#results .card")).to_have_count(10)
        history_length = page.evaluate("history.length")
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.get_by_label("Check-in").press_sequentially("01012030")
        page.get_by_label("Check-out").press_sequentially("01032030")
        page.get_by_label("Nights").click()
        page.wait_for_url("**check_in=2030-01-01&check_out=2030-01-03*")
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        assert page.evaluate("history.length") == history_length + 1
        assert sum(url.endswith("/recommend") for url in requested_urls) == 1

        page.get_by_label("Market").select_option("town")
        expect(page.get_by_label("Check-in")).to_be_hidden()
        expect(page.get_by_role("status")).to_contain_text("This guest has no stay here")
        expect(page.get_by_label("Price up to")).to_have_value("500")
        expect(page.get_by_label("Party size")).to_have_value("2")
