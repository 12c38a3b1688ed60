import { queryString } from "./address.js";

// Several services may share an origin, each under a path of its own.
const TOKEN_KEY = `podstow.token:${location.pathname}`;
const PATIENCE_MS = 60_000;
const MOST_KEPT = 20;
const kept = new Map();

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status; // 0 if nothing answered
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

export function setToken(token) {
  kept.clear();
  if (token) sessionStorage.setItem(TOKEN_KEY, token);
  else sessionStorage.removeItem(TOKEN_KEY);
}

export async function get(path, parameters = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` } : {};
  const options = { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`v1/${path}${queryString(parameters)}`, options).catch(() => {
    throw new Refusal(0, "The service does not answer.");
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({})); // a proxy's own error is not JSON
  throw new Refusal(response.status, body.detail ?? `The service answered with status ${response.status}.`);
}

/** A route of one cluster. It is not asked again until `version` changes. */
export function read(cluster, route, parameters = {}, version = cluster.revision) {
  const path = `clusters/${cluster.name}/${route}`;
  const key = path + queryString(parameters);
  let entry = kept.get(key);
  if (entry?.version !== version) {
    entry = { version, answer: get(path, parameters) };
    entry.answer.catch(() => kept.delete(key));
  }
  kept.delete(key);
  kept.set(key, entry);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  return entry.answer;
}

export const thisMinute = () => Math.floor(Date.now() / 60_000);

/** Every item of one of a cluster's paged lists. */
export async function readAll(cluster, list) {
  const items = [];
  let after;
  do {
    const page = await read(cluster, list, { limit: 1000, after });
    items.push(...page.items);
    after = page.next;
  } while (after);
  return items;
}
