// Renders listings as elements. Hosts write the texts, so they are only assigned to `textContent`.
import { createElement, findElement, formatDate } from "./dom.js";

export function getDisplayName(listing) {
  if (listing.market) return `${listing.room_type ?? "A stay"} in ${listing.market}`;
  return listing.name || `Listing ${listing.listing_id}`;
}

/** Give each stay a `letter`. Stays at the same listing, or in the same other market, get the same one. */
export function assignLetters(stays) {
  const getKey = (stay) => stay.listing_id ?? `market ${stay.market}`;
  const keys = [...new Set(stays.map(getKey))];
  return stays.map((stay) => ({ ...stay, letter: formatLetter(keys.indexOf(getKey(stay))) }));
}

/** Count like spreadsheet columns: A to Z, then AA. */
function formatLetter(index) {
  if (index < 0) return "";
  return formatLetter(Math.floor(index / 26) - 1) + String.fromCharCode(65 + (index % 26));
}

/** Create the badge with a result's rank or a stay's letter, which both the list and the map show. */
export function createBadge({ rank, letter }) {
  return createElement("span", rank ?? letter ?? "", rank ? "marker-badge result" : "marker-badge stay");
}

/** Create a listing's card. `actions` has the handlers `openListing`, `findSimilar`, `addStay` and `markViewed`. */
export function createCard(listing, stays, actions) {
  const card = findElement("#card").content.firstElementChild.cloneNode(true);
  const findChild = (selector) => card.querySelector(selector);
  const joinTexts = (...texts) => texts.filter(Boolean).join(" · ");
  const { listing_id, price, accommodates, rating } = listing;
  card.dataset.listing = listing_id;
  findChild(".marker-badge").replaceWith(createBadge(listing));
  findChild(".name").textContent = getDisplayName(listing);
  findChild(".name").onclick = () => actions.openListing(listing);
  findChild(".price").textContent = price == null ? "no price" : `${price.toLocaleString()} / night`;
  findChild(".subtitle").textContent = joinTexts(listing.neighbourhood, listing.room_type);
  findChild(".details").textContent = joinTexts(
    accommodates && `Sleeps ${accommodates}`,
    rating && `★ ${rating.toFixed(1)}`,
    `id\u00a0${listing_id}`,
  );
  findChild(".reasons").append(...createReasonItems(listing, stays));
  for (const button of card.querySelectorAll("[data-action]")) {
    button.onclick = () => actions[button.dataset.action](listing);
  }
  if (/^https?:\/\//i.test(listing.listing_url ?? "")) {
    Object.assign(findChild("a"), { href: listing.listing_url, hidden: false });
  }
  return card;
}

function createReasonItems({ reasons = [], reason_codes = [] }, stays) {
  return reasons.map((reason, index) => {
    const item = createElement("li", reason);
    const { stay_listing_id, market } = reason_codes[index]?.values ?? {};
    const citedStay = stays.find((stay) => (stay.market ? stay.market === market : stay.listing_id === stay_listing_id));
    if (citedStay) item.append(" ", createBadge(citedStay));
    return item;
  });
}

/** Create a section for each `heading` among `stays`, which may also be a query's input listings. */
export function createStaySections(stays, actions) {
  return [...Map.groupBy(stays, (stay) => stay.heading)].map(([heading, group]) => {
    const section = document.createElement("section");
    section.append(createElement("h2", heading), document.createElement("ul"));
    section.lastChild.append(...group.map((stay) => createStayItem(stay, actions)));
    return section;
  });
}

function createStayItem(stay, actions) {
  // A release has no details of another market's listing, so there is nothing to open.
  const name = createElement(stay.market ? "span" : "button", getDisplayName(stay), "name");
  if (!stay.market) name.onclick = () => actions.openListing(stay);
  const date = stay.check_in ?? stay.date;
  const item = document.createElement("li");
  item.append(createBadge(stay), name);
  if (stay.disliked) item.append(createElement("span", `Disliked, ★ ${stay.stars.toFixed(1)}`, "badge"));
  item.append(createElement("span", date ? formatDate(date) : "", "hint"));
  return item;
}
