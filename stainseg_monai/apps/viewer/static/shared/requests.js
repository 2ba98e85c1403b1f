// Requests to the server that served the page.

import { refusal } from "./notices.js";

export const url = (path, query = {}) => `${path}?${new URLSearchParams(query)}`;

/** The answer's JSON. A failure carries the server's own reason, and the HTTP `status`. */
export async function request(path, query, options) {
  const response = await fetch(url(path, query), options).catch(() => {
    throw refusal("The server does not answer. Start it again, and reload this page.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  const reason = typeof detail === "string" ? detail : `The server failed (${response.status}); see its terminal.`;
  throw Object.assign(refusal(reason), { status: response.status });
}
