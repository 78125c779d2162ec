// The query form. Its state is a `URLSearchParams`, which the URL fragment stores.
import { createElement, findElement, formatDate } from "./dom.js";

export const form = findElement("#query");
export const fields = form.elements;

const NUMBER_FILTERS = ["min_price", "max_price", "guests", "nights", "within_km", "max_per_host"];
const DATE_FILTERS = ["check_in", "check_out"];
const NAME_FILTERS = ["room_types", "neighbourhoods", "amenities"];
const CHECKBOX_FILTERS = ["include_stayed", "include_unbookable"];
const FILTERS = [...NUMBER_FILTERS, ...DATE_FILTERS, ...NAME_FILTERS, ...CHECKBOX_FILTERS];
const MULTI_VALUE_FIELDS = ["listings", "viewed", "amenities"];

export function setMarketOptions(markets) {
  const selectedMarket = fields.market.value;
  fields.market.replaceChildren(...markets.map((name) => new Option(name, name)));
  if (selectedMarket) selectValue(fields.market, selectedMarket);
  fields.market.hidden = fields.market.length < 2;
}

/** Fill in the filters' options and the example guests from a market's `overview`. */
export function setFieldOptions(overview, onGuestClick) {
  for (const name of ["room_types", "neighbourhoods"]) {
    const selectedValue = fields[name].value;
    fields[name].replaceChildren(new Option("Any", ""), ...overview[name].map((value) => new Option(value, value)));
    selectValue(fields[name], selectedValue);
  }
  findElement("#amenity-names").replaceChildren(...overview.amenities.map((name) => new Option("", name)));
  const chips = overview.example_guests.map(({ guest_id, stays }) => {
    const label = guest_id.length > 5 ? `…${guest_id.slice(-4)}` : guest_id;
    const chip = Object.assign(createElement("button", label), { type: "button", value: guest_id, title: guest_id });
    chip.append(createElement("small", stays === 1 ? "1 stay" : `${stays} stays`));
    chip.onclick = () => onGuestClick(guest_id);
    return chip;
  });
  findElement("#example-guests").replaceChildren(...chips);
  setCalendarRange(overview);
}

function setCalendarRange({ first_night, last_night }) {
  for (const element of form.querySelectorAll("[data-needs-calendar]")) element.hidden = !first_night;
  if (!first_night) return;
  const getNextDay = (date) => new Date(Date.parse(date) + 86_400_000).toISOString().slice(0, 10);
  Object.assign(fields.check_in, { min: first_night, max: last_night });
  Object.assign(fields.check_out, { min: getNextDay(first_night), max: getNextDay(last_night) });
  findElement("#calendar-range").textContent = `Nights from ${formatDate(first_night)} to ${formatDate(last_night)}`;
}

/** Remove the values that do not apply to the market of `overview`, and keep all others. */
export function adaptToMarket(overview) {
  const state = readState();
  for (const name of ["listing", "listings", "viewed", "near", "within_km"]) state.delete(name);
  if (!overview.first_night) for (const name of DATE_FILTERS) state.delete(name);
  for (const name of NAME_FILTERS) {
    const options = new Set(overview[name].map((option) => option.toLowerCase()));
    for (const value of state.getAll(name)) if (!options.has(value.toLowerCase())) state.delete(name, value);
  }
  writeState(state);
}

/** Call `listener` when the user has finished changing a field.
 * A date field fires `change` for each typed digit, so typed dates count when the focus leaves both. */
export function onFieldChanged(listener) {
  const isDateField = (element) => DATE_FILTERS.includes(element?.name);
  const isPairComplete = () => Boolean(fields.check_in.value) === Boolean(fields.check_out.value);
  let isKeyDown = false;
  for (const type of ["keydown", "keyup", "pointerdown"]) {
    // Space and Enter open the picker, which then receives the keyup.
    form.addEventListener(type, ({ key }) => (isKeyDown = type === "keydown" && ![" ", "Enter"].includes(key)));
  }
  form.onchange = ({ target }) => {
    if (!isDateField(target) || (!isKeyDown && isPairComplete())) listener();
  };
  form.addEventListener("focusout", ({ target, relatedTarget }) => {
    if (isDateField(target) && !isDateField(relatedTarget) && isPairComplete()) listener();
  });
}

/** A URL may name a value that is not an option. It is selected anyway, so that the server reports it. */
function selectValue(select, value) {
  const isOption = [...select.options].some((option) => option.value === value);
  if (value && !isOption) select.add(new Option(value, value));
  select.value = value;
}

/** Add `value` to a multi-value field unless it is present, as a chip that removes it on click. */
export function addFieldValue(name, value) {
  if (!value || new FormData(form).getAll(name).includes(value)) return;
  const chip = createElement("button", value, "selected-value");
  Object.assign(chip, { type: "button", ariaLabel: `Remove ${value}` });
  chip.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  chip.onclick = () => {
    chip.remove();
    findElement(`#${name}`).focus();
    form.dispatchEvent(new Event("change"));
  };
  findElement(`[data-values-of=${name}]`).append(chip);
}

/** Return the form's non-empty values. Text typed into a multi-value field is added to it first. */
export function readState() {
  for (const name of MULTI_VALUE_FIELDS) {
    const input = findElement(`#${name}`);
    addFieldValue(name, input.value.trim());
    input.value = "";
  }
  const entries = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  return new URLSearchParams(entries.filter(([, value]) => value));
}

export function writeState(state) {
  form.reset();
  fields.near.value = ""; // `reset` skips hidden fields.
  for (const chip of form.querySelectorAll(".selected-value")) chip.remove();
  for (const [name, value] of state) {
    const field = fields.namedItem(name);
    if (MULTI_VALUE_FIELDS.includes(name)) addFieldValue(name, value);
    else if (field?.type === "checkbox") field.checked = true;
    else if (field?.options) selectValue(field, value);
    else if (field) field.value = value;
  }
}

export function clearFilters() {
  const state = readState();
  for (const name of [...FILTERS, "near"]) state.delete(name);
  writeState(state);
}

/** Show the selected tab, the selected guest and the number of active filters. */
export function renderState(state) {
  for (const section of form.querySelectorAll("[data-mode]")) section.hidden = section.dataset.mode !== state.get("mode");
  for (const chip of findElement("#example-guests").children) chip.ariaPressed = chip.value === state.get("guest");
  findElement("#filters .badge").textContent = FILTERS.filter((name) => state.has(name)).length || "";
}

/** Return the request fields that all list queries share. Throws if a value cannot be parsed. */
export function buildQueryOptions(state) {
  const incompleteDateField = DATE_FILTERS.find((name) => fields[name].validity.badInput);
  if (incompleteDateField) throw new Error(`${getLabel(incompleteDateField)} is not a complete date.`);
  const where = {};
  for (const name of FILTERS.filter((name) => state.has(name))) {
    if (NUMBER_FILTERS.includes(name)) where[name] = parseNumber(state, name);
    else if (NAME_FILTERS.includes(name)) where[name] = state.getAll(name);
    else if (CHECKBOX_FILTERS.includes(name)) where[name] = true;
    else where[name] = state.get(name);
  }
  if (state.has("near")) where.near = state.get("near").split(",").map(Number);
  return { k: state.has("k") ? parseNumber(state, "k") : undefined, where, explain: true };
}

function parseNumber(state, name) {
  const text = state.get(name);
  if (!/^-?\d*\.?\d+$/.test(text)) throw new Error(`${getLabel(name)} takes one number, not “${text}”.`);
  return Number(text);
}

function getLabel(name) {
  const label = (findElement(`#query #${CSS.escape(name)}`) ?? fields.namedItem(name))?.labels?.[0];
  return label && [...label.childNodes].find((node) => node instanceof Text).data.trim();
}

/** Format a validation error from the server, with the form's labels instead of the API's field names. */
export function formatValidationError({ loc, msg }) {
  const name = loc.findLast((segment) => typeof segment === "string");
  // Outside `where`, `guests` is the guest's id and not the party size.
  const label = getLabel(name === "guests" && !loc.includes("where") ? "guest" : name) ?? "A value";
  return msg
    .replace(/^Value error, /, "")
    .replace(/^(Input|String|Tuple|List)\b/, label)
    .replace(/\b[a-z]+(_[a-z]+)+\b/g, (fieldName) => getLabel(fieldName) ?? fieldName)
    .replace(/valid integer.*/, "whole number")
    .replace(/^[a-z]/, (firstLetter) => firstLetter.toUpperCase())
    .replace(/[.?]?$/, (punctuation) => punctuation || ".");
}
