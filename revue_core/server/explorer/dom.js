// DOM helpers.

export const findElement = (selector) => document.querySelector(selector);

/** Create an element that contains `text`, which is never parsed as HTML. */
export function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export const formatDate = (date) => new Date(date).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });
