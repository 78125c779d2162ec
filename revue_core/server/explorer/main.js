// The entry point. Keeps the URL, the form, the cards and the map in sync.
import { sendRequest } from "./api.js";
import { assignLetters, createCard, createStaySections } from "./cards.js";
import { createElement, findElement } from "./dom.js";
import * as queryForm from "./form.js";
import * as map from "./map.js";
import { queriesByMode } from "./queries.js";

const { fields, form } = queryForm;
const main = findElement("main");
const unlocatedDialog = findElement("#unlocated");
const narrowViewport = matchMedia("(max-width: 44rem)");

let overview; // The response of `/city` for the selected market.
let displayedStays = [];
let latestUpdateId = 0;
let isSwitchingMarket = false; // False when a URL names the market, since its values belong to it.
let focusReturnTarget; // Receives the focus when the popup closes.
// Resolves after the current click. A click is lost if its target moves before mouseup, so rendering awaits this.
let clickFinished;

const actions = {
  openListing(listing) {
    if (!document.activeElement.closest(".leaflet-popup")) focusReturnTarget = document.activeElement;
    const content = createElement("ul", "");
    content.append(createCard(listing, displayedStays, actions));
    if (!map.hasCoordinates(listing)) {
      map.closePopup();
      unlocatedDialog.querySelector("ul").replaceWith(content);
      unlocatedDialog.showModal();
      return;
    }
    map.openPopup(listing, content);
    content.querySelector(".name").focus({ preventScroll: true });
    for (const card of document.querySelectorAll("#results .card")) {
      card.ariaCurrent = card.dataset.listing === listing.listing_id;
    }
    findElement("#results [aria-current=true]")?.scrollIntoView({ block: "nearest" });
  },
  findSimilar({ listing_id }) {
    main.focus({ preventScroll: true }); // The focused button is about to be removed.
    submitForm({ mode: "similar", listing: listing_id });
  },
  addStay({ listing_id }) {
    main.focus({ preventScroll: true });
    queryForm.addFieldValue("listings", listing_id);
    submitForm({ mode: "stays" });
  },
  markViewed({ listing_id }) {
    main.focus({ preventScroll: true });
    queryForm.addFieldValue("viewed", listing_id);
    submitForm({ mode: "guest" });
  },
};

function submitForm(newValues = {}) {
  for (const [name, value] of Object.entries(newValues)) fields[name].value = value;
  map.closePopup();
  unlocatedDialog.close();
  updateResults();
}

/** Run the form's query and render it. `historyMethod` names the method that writes the state to the URL. */
async function updateResults(historyMethod = "pushState") {
  const updateId = ++latestUpdateId;
  main.ariaBusy = true;
  const response = await runQuery(historyMethod).catch((error) => ({
    notices: error.cause?.map(queryForm.formatValidationError) ?? [error.message],
  }));
  await clickFinished;
  if (updateId === latestUpdateId) renderResponse(response); // A slow response must not replace a newer one.
}

async function runQuery(historyMethod) {
  try {
    if (!overview || overview.market !== (fields.market.value || null)) await loadMarket();
    const hasCoordinates = /^-?\d+(\.\d+)?,-?\d+(\.\d+)?$/.test(fields.near.value);
    if (!fields.within_km.value.trim()) fields.near.value = "";
    else if (!hasCoordinates) fields.near.value = map.getCentreCoordinates();
  } finally {
    // Browsers do not send the fragment, so no guest id reaches the log of a server or a proxy.
    const fragment = `#${queryForm.readState()}`;
    if (fragment !== location.hash) history[historyMethod](null, "", fragment);
    queryForm.renderState(queryForm.readState());
  }
  const state = queryForm.readState();
  const options = queryForm.buildQueryOptions(state);
  map.drawRadiusFilter(options.where);
  const fetchRankedList = async (path, body) => {
    const response = await postQuery(path, { ...options, ...body });
    return { ...response, notices: response.notices.map((notice) => notice.message) };
  };
  return queriesByMode[state.get("mode")](state, { fetchRankedList, fetchRows, viewKind: overview.view_kind });
}

// `preview` keeps an operator's look-ups out of an experiment and its exposure log.
const postQuery = (path, body) => sendRequest(path, { market: overview.market, preview: true, ...body });
const fetchRows = async (path, body) => (await postQuery(path, body)).results;

async function loadMarket() {
  queryForm.setMarketOptions((await sendRequest("markets")).markets);
  const market = fields.market.value;
  const response = await sendRequest(market ? `city?${new URLSearchParams({ market })}` : "city");
  if (fields.market.value !== market) return; // Another market was selected during the request.
  overview = response;
  if (isSwitchingMarket) queryForm.adaptToMarket(overview);
  isSwitchingMarket = false;
  findElement("#market-summary").textContent =
    `${overview.listings.toLocaleString()} listings, stays up to ${overview.newest_review}`;
  findElement("#synthetic").hidden = !overview.synthetic;
  queryForm.setFieldOptions(overview, (guest) => submitForm({ guest }));
  map.drawMarket(overview, fetchAndOpenListing);
  if (!location.hash) fields.guest.value ||= overview.example_guests[0]?.guest_id ?? "";
}

function renderResponse({ release, results = [], stays = [], notices, resultsHeading }) {
  displayedStays = assignLetters(stays);
  const listings = [...results, ...displayedStays];
  if (release) findElement("#release").textContent = `Release ${release}`;
  if (release && !results.length && !notices.length) notices = ["No listing matches these filters."];
  findElement("#message").textContent = notices.join(" ");
  findElement("#stays").hidden = !stays.length;
  findElement("#stays").replaceChildren(...createStaySections(displayedStays, actions));
  findElement("#results").hidden = !results.length;
  findElement("#results h2").textContent = resultsHeading;
  findElement("#results ol").replaceChildren(...results.map((listing) => createCard(listing, displayedStays, actions)));
  map.drawPins(listings, actions.openListing);
  main.scrollTo(0, 0);
  if (narrowViewport.matches && main.getBoundingClientRect().top < 0) scrollTo(0, 0);
  // A popup that was opened before this response arrived must not keep its old rank and reasons.
  const popupListing = map.getPopupListing();
  if (popupListing) {
    const { rank, letter, reasons, ...details } = popupListing;
    actions.openListing(listings.find(({ listing_id }) => listing_id === popupListing.listing_id) ?? details);
  }
  main.ariaBusy = false;
}

async function fetchAndOpenListing({ listing_id }) {
  try {
    const [listing] = await fetchRows("listings", { listings: [listing_id] });
    if (!listing) throw new Error("That listing is not in the current release. Reload to update the map.");
    actions.openListing(listing);
  } catch (error) {
    findElement("#message").textContent = error.message;
  }
}

function restoreStateFromUrl() {
  queryForm.writeState(new URLSearchParams(location.hash.slice(1)));
  map.closePopup();
  updateResults("replaceState");
}

function trackClick({ button, target }) {
  // The native popups of these controls consume the mouseup event.
  if (button !== 0 || target.closest("select, [list], [type=date]")) return;
  clickFinished = new Promise((resolve) => {
    addEventListener("mouseup", () => setTimeout(resolve), { once: true, capture: true });
  });
}

function closePopupOnEscape({ key }) {
  if (key !== "Escape" || !map.getPopupListing()) return;
  map.closePopup();
  focusReturnTarget?.focus({ preventScroll: true });
}

addEventListener("mousedown", trackClick, { capture: true });
addEventListener("keydown", closePopupOnEscape, { capture: true });
queryForm.onFieldChanged(async () => {
  map.closePopup();
  await clickFinished;
  if (`#${queryForm.readState()}` !== location.hash) updateResults();
});
form.onsubmit = (event) => {
  event.preventDefault();
  if (narrowViewport.matches) findElement("#filters").open = false;
  submitForm();
};
fields.market.onchange = () => {
  isSwitchingMarket = true;
  submitForm();
};
findElement("#clear").onclick = () => {
  queryForm.clearFilters();
  submitForm();
};
findElement("#tiles").onchange = (event) => map.setTilesVisible(event.target.checked);
findElement("#filters").open = !narrowViewport.matches;
map.onCentreMoved((near) => submitForm({ near }));
onpopstate = restoreStateFromUrl;
restoreStateFromUrl();
