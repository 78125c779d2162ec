// The map. Leaflet parses strings as HTML, so it is only given elements.
import { createBadge, getDisplayName } from "./cards.js";
import { createElement } from "./dom.js";
import { hideOverlappingLabels, separatePoints } from "./marker_layout.js";

const PIN_SIZE = 26;
const ARROW_KEY_STEPS = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] };
const KEY_DEBOUNCE_MS = 400;
const LINE_COLOUR = "#44515a";
const map = L.map("map", { preferCanvas: true, maxZoom: 18, zoomSnap: 0.25, fadeAnimation: false }).fitWorld();
const backgroundLayer = L.layerGroup().addTo(map);
const leaderLineLayer = L.layerGroup().addTo(map);
const pinLayer = L.layerGroup().addTo(map);
const tileLayer = L.tileLayer("https://tile.openstreetmap.org/{z}/{x}/{y}.png", {
  attribution: '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors',
});
const centreMarker = L.marker([0, 0], {
  draggable: true,
  autoPan: true,
  icon: createIcon(createElement("span", "+", "marker-badge"), "pin centre"),
  title: "Centre of the distance filter. Drag it, or press the arrow keys.",
  zIndexOffset: 2000,
});
const radiusCircle = L.circle([0, 0], { radius: 0, color: LINE_COLOUR, weight: 1, fillOpacity: 0.05, interactive: false });
const popup = L.popup({ offset: [0, -6], autoPanPaddingTopLeft: [48, 8], autoPanPaddingBottomRight: [8, 16] });
L.control.scale({ imperial: false, position: "bottomleft" }).addTo(map);
map.on("zoomend", layOutMarkers);

function createIcon(html, className) {
  return L.divIcon({ html, className, iconSize: [PIN_SIZE, PIN_SIZE] });
}

/** A listing that is known only from bookings may have no coordinates. */
export const hasCoordinates = ({ latitude, longitude }) => latitude != null && longitude != null;
const getPosition = ({ latitude, longitude }) => L.latLng(latitude, longitude);
const getCentreMarkerPositions = () => (map.hasLayer(centreMarker) ? [centreMarker.getLatLng()] : []);
const formatPosition = (position) => `${position.wrap().lat.toFixed(5)},${position.wrap().lng.toFixed(5)}`;

function zoomToFit(positions) {
  const verticalPadding = Math.min(70, map.getSize().y / 5);
  if (positions.length) map.fitBounds(positions, { padding: [70, verticalPadding], maxZoom: 16, animate: false });
}

/** Draw a dot for each listing and the neighbourhoods' names, so that the map is usable without tiles. */
export function drawMarket({ dots, labels }, onDotClick) {
  backgroundLayer.clearLayers();
  zoomToFit(dots.map(getPosition));
  const style = { radius: dots.length > 1000 ? 2.5 : 3.5, stroke: false, fillColor: "#8d9aa3", fillOpacity: 0.5 };
  for (const dot of dots) {
    L.circleMarker(getPosition(dot), style).on("click", () => onDotClick(dot)).addTo(backgroundLayer);
  }
  for (const label of labels) {
    const icon = createIcon(createElement("span", label.name), "map-label");
    L.marker(getPosition(label), { icon, interactive: false, keyboard: false, zIndexOffset: -2000 }).addTo(backgroundLayer);
  }
}

/** Draw a pin for each result and each stayed listing. Where pins overlap, the later ones are moved. */
export function drawPins(listings, onOpen) {
  const locatedListings = listings.filter(hasCoordinates);
  pinLayer.clearLayers();
  for (const listing of locatedListings) {
    if (findPin(listing)) continue;
    const icon = createIcon(createBadge(listing), listing.rank ? "pin result" : "pin stay");
    L.marker(getPosition(listing), { listing, icon, title: getDisplayName(listing) })
      .on("click", () => onOpen(listing))
      .on("keydown", ({ originalEvent: event }) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault(); // Otherwise the same keystroke activates the button that receives the focus.
        onOpen(listing);
      })
      .addTo(pinLayer);
  }
  zoomToFit([...locatedListings.map(getPosition), ...getCentreMarkerPositions()]);
  layOutMarkers();
}

function findPin({ listing_id, rank }) {
  return pinLayer.getLayers().find(({ options: { listing } }) => listing.listing_id === listing_id && listing.rank === rank);
}

/** Separate overlapping pins, draw a leader line to each one's true position, and hide overlapping labels. */
function layOutMarkers() {
  const pins = pinLayer.getLayers();
  const truePositions = pins.map((pin) => getPosition(pin.options.listing));
  const fixedPositions = getCentreMarkerPositions();
  const { min, max } = map.getPixelBounds();
  const boundsInsideControls = L.bounds(min.add([60, 15]), max.subtract([15, 36]));
  const points = [...fixedPositions, ...truePositions].map((position) => map.project(position));
  const pinPoints = separatePoints(points, PIN_SIZE + 3, boundsInsideControls).slice(fixedPositions.length);
  leaderLineLayer.clearLayers();
  pins.forEach((pin, index) => {
    pin.setLatLng(map.unproject(pinPoints[index]));
    const endpoints = [truePositions[index], pin.getLatLng()];
    L.polyline(endpoints, { color: LINE_COLOUR, weight: 1, interactive: false }).addTo(leaderLineLayer);
  });
  if (popup.isOpen()) popup.setLatLng(findPin(popup.options.listing)?.getLatLng() ?? popup.getLatLng());
  hideOverlappingLabels(document.querySelectorAll(".map-label span"), document.querySelectorAll(".pin"));
}

/** Show `content` at a listing's pin, in a popup that fits the map. */
export function openPopup(listing, content) {
  const position = findPin(listing)?.getLatLng() ?? getPosition(listing);
  const width = Math.min(300, map.getSize().x - 90);
  L.setOptions(popup, { listing, minWidth: width, maxWidth: width, maxHeight: map.getSize().y - 75 });
  popup.close().setLatLng(position).setContent(content).openOn(map);
}

export const getPopupListing = () => (popup.isOpen() ? popup.options.listing : undefined);
export const closePopup = () => popup.close();

/** Return the centre of the map as "latitude,longitude". */
export const getCentreCoordinates = () => formatPosition(map.getCenter());

/** Draw a marker at `near` and a circle of radius `within_km`, or remove both if `near` is unset. */
export function drawRadiusFilter({ near, within_km }) {
  for (const layer of [centreMarker, radiusCircle]) {
    if (near) layer.setLatLng(near).addTo(map);
    else layer.remove();
  }
  radiusCircle.setRadius(1000 * Math.max(within_km ?? 0, 0));
}

/** Call `listener` with the centre marker's position after a drag, or after a series of arrow keys. */
export function onCentreMoved(listener) {
  const reportPosition = () => listener(formatPosition(centreMarker.getLatLng()));
  let timerId;
  centreMarker.on("dragend", reportPosition);
  centreMarker.on("keydown", ({ originalEvent: event }) => {
    if (!(event.key in ARROW_KEY_STEPS)) return;
    L.DomEvent.stop(event); // Otherwise the page scrolls too.
    const position = map.unproject(map.project(centreMarker.getLatLng()).add(ARROW_KEY_STEPS[event.key]));
    for (const layer of [centreMarker, radiusCircle]) layer.setLatLng(position);
    map.panInside(position, { padding: [PIN_SIZE, PIN_SIZE], animate: false });
    clearTimeout(timerId);
    timerId = setTimeout(reportPosition, KEY_DEBOUNCE_MS);
  });
}

/** Tiles are the page's only third-party requests, so they are opt-in. */
export function setTilesVisible(isVisible) {
  if (isVisible) tileLayer.addTo(map);
  else tileLayer.remove();
}
