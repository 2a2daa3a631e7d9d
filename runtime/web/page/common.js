// What every part of the page uses: elements, figures as text, and requests that carry the token.

export const $ = (selector, parent = document) => parent.querySelector(selector);
export const fromTemplate = id => $(`template#${id}`).content.firstElementChild.cloneNode(true);
export const stream = new URLSearchParams(location.search).get("stream");

/** A screen reader would announce the same text again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const bitrateText = bps => bps >= 999_500 ? `${+(bps / 1e6).toFixed(2)} Mbit/s` : `${Math.round(bps / 1e3)} kbit/s`;
export const lossText = share => `${(100 * share).toFixed(1)}%`;
export function durationText(seconds) {
  if (seconds < 0.9995) return `${Math.round(1e3 * seconds)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export const token = () => sessionStorage.getItem("token") ?? "";
export const tokenInHex = () => [...token()].map(letter => letter.charCodeAt(0).toString(16)).join("");

export function address(route, query = {}) {
  const url = new URL(`api/${route}`, location.href);
  url.search = new URLSearchParams(stream === null ? query : {stream, ...query});
  return url;
}

/** A failure carries the server's own words, and its `status` if it answered. */
export async function request(route, {query, json, ...options} = {}) {
  const headers = {"Authorization": `Bearer ${token().replace(/[^!-~]/g, "?")}`, "Content-Type": "application/json"};
  const response = await fetch(address(route, query), {headers, body: JSON.stringify(json), ...options})
    .catch(() => Promise.reject(new Error("The receiver does not answer.")));
  if (response.ok) return response;
  const {error} = await response.json().catch(() => ({error: response.statusText}));
  throw Object.assign(new Error(error), {status: response.status});
}

export function showStatus(text, tone) {
  setText($("#status"), text);
  $("#status").dataset.tone = tone;
}

let toastTimer;
export function showError(error) {
  Object.assign($("#toast"), {textContent: error.message, hidden: false});
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").hidden = true, 8000);
}
