// The query of each tab. Ids are always strings, since they can exceed JavaScript's safe integers.
// Each function receives the form's state and `client`: `fetchRankedList(path, body)` applies the filters,
// `fetchRows(path, body)` does not, and `viewKind` is the market's kind of event for a view.

const ANONYMOUS_GUEST = "explorer-visitor";

export const queriesByMode = {
  guest: recommendForGuest,
  stays: recommendForStays,
  similar: findSimilarListings,
  search: searchListings,
};

const addHeading = (rows, heading) => rows.map((row) => ({ ...row, heading }));
const fetchListings = async (client, listings, heading) =>
  addHeading(listings.length ? await client.fetchRows("listings", { listings }) : [], heading);

/** Return the request fields that describe the visit: the guest's id, and the listings marked as viewed. */
function describeVisit(state, client) {
  const activity = state.getAll("viewed").map((listing_id) => ({ listing_id, kind: client.viewKind }));
  return { guest: state.get("guest") ?? ANONYMOUS_GUEST, activity };
}

async function fetchVisitHistory(state, client) {
  const guest = state.get("guest");
  const stays = guest ? await client.fetchRows("history", { guest, other_markets: true }) : [];
  return [
    ...(await fetchListings(client, state.getAll("viewed"), "Viewed in this visit")),
    ...addHeading(stays.filter((stay) => stay.upcoming), "Upcoming stays"),
    ...addHeading(stays.filter((stay) => !stay.upcoming && !stay.market), "Past stays"),
    ...addHeading(stays.filter((stay) => !stay.upcoming && stay.market), "Stays in other markets"),
  ];
}

async function recommendForGuest(state, client) {
  const { guest, activity } = describeVisit(state, client);
  const response = await client.fetchRankedList("recommend", { guests: [guest], activity });
  const stays = await fetchVisitHistory(state, client);
  if (response.results[0]?.source === "popular") {
    let cause = stays.length ? "This id is shared by many people" : "This guest has no stay here";
    if (!state.has("guest")) cause = "This visitor has viewed nothing";
    response.notices.push(`${cause}, so these are popular listings.`);
  }
  return { ...response, stays, resultsHeading: "Recommended" };
}

async function recommendForStays(state, client) {
  const listings = state.getAll("listings");
  if (!listings.length) return { notices: ["Add one or more listings."] };
  const response = await client.fetchRankedList("recommend-for-stays", { listings });
  return { ...response, stays: await fetchListings(client, listings, "Stayed at"), resultsHeading: "Recommended" };
}

async function findSimilarListings(state, client) {
  const listing = state.get("listing");
  if (!listing) return { notices: ["Choose a listing."] };
  const response = await client.fetchRankedList("similar", { listing });
  const stays = await fetchListings(client, [listing], "Starting from");
  return { ...response, stays, resultsHeading: "Similar listings" };
}

async function searchListings(state, client) {
  const text = state.get("text");
  if (!text) return { notices: ["Type a phrase."] };
  const isPersonal = state.has("personal");
  const response = await client.fetchRankedList("search", { text, ...(isPersonal && describeVisit(state, client)) });
  const stays = isPersonal ? await fetchVisitHistory(state, client) : [];
  return { ...response, stays, resultsHeading: "Best matches" };
}
