"""The explorer and the API's docs in a real browser, with no access to other origins."""

import re
from itertools import combinations
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from revue_core import Filter
from revue_core.serving.json_output import to_records
from tests.browser import XSS_MARKUP, open_browser, open_page

# Returns the text of each element of `selector` that is occluded or outside the viewport.
FIND_OCCLUDED_SCRIPT = """selector => [...document.querySelectorAll(selector)].filter((element) => {
  const { x, y, width, height } = element.getBoundingClientRect();
  return !element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}).map((element) => element.textContent)"""
GET_LABEL_BOXES_SCRIPT = """() => [...document.querySelectorAll(".map-label span")]
  .filter((label) => !label.style.visibility).map((label) => label.getBoundingClientRect())"""


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(client, browser):
    with open_page(str(client.base_url), browser) as page:
        expect(page.locator("#results .card")).to_have_count(10)
        yield page


def submit_field(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def expect_cards(page, results):
    assert len(results)
    expect(page.locator("#results .name")).to_have_text(results["name"].to_list())
    expect(page.locator(".pin.result")).to_have_count(len(results))


def test_choose_a_guest_filter_search_and_open_a_listing(page, served_recommender):
    chip = page.locator("#example-guests button").nth(1)
    guest = chip.get_attribute("value")
    chip.click()
    results = served_recommender.recommend(guest, explain=True)
    expect_cards(page, results)
    expect(page.locator("#stays .name")).to_have_text(
        served_recommender.history(guest)["name"].to_list()
    )
    expect(page.locator(".reasons").first.locator("li")).to_contain_text(
        list(results["reasons"][0])
    )

    page.get_by_label("Price up to").fill("90")
    page.get_by_label("Room type").select_option("Private room")
    where = Filter(max_price=90, room_types=["Private room"])
    expect_cards(page, served_recommender.recommend(guest, where=where, explain=True))

    page.get_by_text("Phrase").click()
    page.get_by_label("Describe the place").fill("quiet garden")
    page.keyboard.press("Enter")
    results = served_recommender.search("quiet garden", where=where, explain=True)
    expect_cards(page, results)

    page.locator("#results .name").first.click()
    popup = page.locator(".leaflet-popup")
    expect(popup.get_by_role("link")).to_have_attribute("href", results["listing_url"][0])
    popup.get_by_role("button", name="Similar").click()
    expect_cards(
        page, served_recommender.similar(results["listing_id"][0], where=where, explain=True)
    )

    submit_field(page, "Km from a pin", "0")
    expect(page.get_by_role("status")).to_contain_text("No listing")


def test_the_url_fragment_holds_the_form_state_and_is_not_sent_to_the_server(
    page, served_recommender, client
):
    results = served_recommender.recommend(
        served_recommender.guests(min_stays=3).head(100), explain=True
    )
    row = to_records(results.filter(results["reason_codes"].str.contains("stay_listing_id")))[0]
    guest = row["guest_id"]
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url.partition("#")[0]))
    submit_field(page, "Guest id", str(guest))
    unfiltered_results = served_recommender.recommend(guest, explain=True)
    expect_cards(page, unfiltered_results)
    stay_ids = (reason["values"].get("stay_listing_id") for reason in row["reason_codes"])
    cited_listing_id = next(filter(None, stay_ids))
    stays = served_recommender.history(guest)["listing_id"].unique(maintain_order=True)
    letter = chr(ord("A") + stays.index_of(int(cited_listing_id)))
    expect(page.locator(".reasons .marker-badge").first).to_have_text(letter)

    submit_field(page, "Amenities", "wifi")
    submit_field(page, "Price up to", "80")
    where = Filter(max_price=80, amenities=["wifi"])
    filtered_results = served_recommender.recommend(guest, where=where, explain=True)
    expect_cards(page, filtered_results)

    page.reload()
    expect_cards(page, filtered_results)
    expect(page.get_by_role("button", name="Remove wifi")).to_be_visible()
    page.get_by_role("button", name="Clear filters").click()
    expect_cards(page, unfiltered_results)
    page.go_back()
    expect_cards(page, filtered_results)
    expect(page.get_by_label("Price up to")).to_have_value("80")
    assert str(guest) in page.url
    assert str(guest) not in "".join([*requested_urls, client.read_log()])


@pytest.mark.parametrize(("width", "height"), [(390, 800), (1024, 768), (1440, 900)])
def test_pins_results_and_errors_are_visible_at_any_viewport_size(client, browser, width, height):
    with open_page(f"{client.base_url}#k=20&guest=0", browser, width, height) as page:
        page.locator("#example-guests button").first.click()
        expect(page.locator(".pin.stay").first).to_have_text("A")
        expect(page.locator(".pin.result")).to_have_count(20)
        assert page.evaluate(FIND_OCCLUDED_SCRIPT, ".pin, #results .card:first-child .name") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for box, other_box in combinations(page.evaluate(GET_LABEL_BOXES_SCRIPT), 2):
            horizontal_gap = max(box["left"] - other_box["right"], other_box["left"] - box["right"])
            vertical_gap = max(box["top"] - other_box["bottom"], other_box["top"] - box["bottom"])
            assert max(horizontal_gap, vertical_gap) >= 0

        page.locator(".pin.result").last.click()
        expect(page.locator(".leaflet-popup-content-wrapper")).to_be_in_viewport(ratio=0.999)
        assert page.evaluate(FIND_OCCLUDED_SCRIPT, ".leaflet-popup .actions > *") == []
        expect(page.locator("#map")).to_be_in_viewport(ratio=0.99)
        expect(page.locator("#results .card").last).to_be_in_viewport()

        page.locator(".leaflet-popup").get_by_role("button", name="Similar").click()
        expect(page.get_by_role("heading", name="Starting from")).to_be_in_viewport()
        if width < 700:
            page.get_by_text("Filters", exact=True).click()
        submit_field(page, "Party size", "0")
        expect(page.get_by_role("status")).to_contain_text("Party size should be")
        assert page.evaluate(FIND_OCCLUDED_SCRIPT, "#message") == []


def test_pins_and_stays_are_keyboard_accessible(page):
    pin = page.locator(".pin.result").nth(2)
    popup = page.locator(".leaflet-popup")
    pin.press("Enter")
    expect(popup.locator(".name")).to_be_focused()
    expect(popup.locator(".marker-badge").first).to_have_text("3")
    listing = popup.locator(".card").get_attribute("data-listing")
    expect(popup.locator(".details")).to_have_text(re.compile(rf"Sleeps \d+ · .*id\s{listing}"))
    page.keyboard.press("Escape")
    expect(popup).to_have_count(0)
    expect(pin).to_be_focused()

    for key in ("Enter", "Tab", "Tab", "Enter"):  # The last presses "Add as a stay".
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Stayed at")).to_be_visible()
    submit_field(page, "Add a stay", listing)
    expect(page.locator(".selected-value")).to_have_text([listing])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Add one or more listings.")


def test_a_click_after_typing_is_not_lost_and_a_dragged_pin_stays_visible(page):
    name = page.locator("#results .name").nth(1)
    text = name.inner_text()
    page.get_by_label("Results").fill("5")
    name.click(delay=300)
    expect(page.locator("#results .card")).to_have_count(5)
    expect(page.locator(".leaflet-popup .name")).to_have_text(text)

    submit_field(page, "Km from a pin", "50")
    page.wait_for_url("**within_km=50*")
    # Rendering the response moves the map, and the pin with it.
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    previous_url = page.url
    page.locator(".pin.centre").drag_to(page.locator("#map"), target_position={"x": 90, "y": 50})
    expect(page).not_to_have_url(previous_url)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    assert page.evaluate(FIND_OCCLUDED_SCRIPT, ".pin") == []

    def get_centre():
        return [float(value) for value in parse_qs(page.url)["near"][0].split(",")]

    previous_url, previous_centre = page.url, get_centre()
    for key in ("ArrowRight", "ArrowDown"):
        page.locator(".pin.centre").press(key)
        expect(page).not_to_have_url(previous_url)
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        previous_url = page.url
    assert get_centre()[0] < previous_centre[0]
    assert get_centre()[1] > previous_centre[1]
    expect(page.locator(".pin.centre")).to_be_focused()


def test_error_messages_use_the_form_labels(page):
    status = page.get_by_role("status")
    submit_field(page, "Price up to", "50-80")
    expect(status).to_have_text("Price up to takes one number, not “50-80”.")
    page.get_by_label("Price up to").fill("50")
    submit_field(page, "Price from", "80")
    expect(status).to_have_text("Price from is above Price up to.")
    page.get_by_role("button", name="Clear filters").click()
    submit_field(page, "Amenities", "Wiffi")
    expect(status).to_contain_text("Wifi")
    page.get_by_role("button", name="Remove Wiffi").click()
    page.goto(page.url.partition("#")[0] + "#check_in=2030-01-01&check_out=2030-01-03")
    expect(status).to_contain_text("calendar")

    page.goto(page.url.partition("#")[0] + "#mode=search&text=garden&guest=0&personal=on")
    expect(status).to_contain_text("not personal")
    page.route("**/search", lambda route: route.abort())
    page.get_by_role("button", name="Show").click()
    expect(status).to_contain_text("The server is not responding")


def test_markup_is_escaped_and_javascript_urls_are_not_linked(page):
    page.get_by_label("Guest id").fill("0")
    page.get_by_label("Neighbourhood").select_option(XSS_MARKUP)
    expect(page.locator("#results .name")).to_have_text([XSS_MARKUP])
    expect(page.get_by_role("status")).to_contain_text("popular listings")
    expect(page.locator(".map-label", has_text=XSS_MARKUP)).to_have_count(1)

    page.locator(".pin.result").click()
    expect(page.locator(".leaflet-popup .name")).to_have_text(XSS_MARKUP)
    expect(page.locator(".card a[href]")).to_have_count(0)

    page.locator(".leaflet-popup").get_by_role("button", name="Add as a stay").click()
    page.get_by_label("Neighbourhood").select_option("")
    expect(page.locator("#stays .name")).to_have_text([XSS_MARKUP])
    expect(page.locator("#results .card")).to_have_count(10)
    expect(page.locator("img")).to_have_count(0)


def test_the_api_docs_need_no_cdn(client, browser):
    with open_page(f"{client.base_url}/docs", browser) as page:
        expect(page.get_by_role("button", name="POST /similar Similar")).to_be_visible()
