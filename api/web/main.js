// Draws what the address names, and again whenever the service has moved on.

import { addressWith, currentPlace } from "./address.js";
import { get, hasToken, setToken, thisMinute } from "./api.js";
import { flatten } from "./dom.js";
import { moment } from "./format.js";
import { hideTip } from "./pointing.js";
import { clusterPage, inCluster } from "./views/cluster.js";
import { clustersPage } from "./views/clusters.js";
import { failure, tokenForm } from "./views/refusals.js";

const REFRESH_MS = 3000;
// A cluster that is slow to read is read less often, so that an open page stays a small load.
const REST_PER_MS_OF_WORK = 10;
const LONGEST_REST_MS = 60_000;
const STALE_MS = 7000;
const TYPING_MS = 180;

const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const stale = document.getElementById("stale");
const forget = document.getElementById("forget");
const search = document.getElementById("search");
const searchField = search.querySelector("input");

let turn = 0; // an answer that arrives after a later turn began is dropped
let shown = null; // what the drawing on screen was made from; null if it is a refusal
let lastWork = 0; // how long the turn before took
let refreshTimer, staleTimer, typingTimer;

/** Gives the focus to the link that has taken this one's place. */
function refocus(old) {
  const twins = old ? [...main.querySelectorAll("a")].filter((link) => link.href === old.href) : [];
  (twins.find((link) => link.textContent === old.textContent) ?? twins[0])?.focus({ preventScroll: true });
}

function show(content) {
  const focused = main.querySelector("a:focus");
  hideTip();
  main.replaceChildren(...flatten(content));
  refocus(focused);
}

/** Drawing again would take away what is being typed or copied. */
function inUse() {
  const selection = getSelection();
  return main.querySelector("input:focus") || (!selection.isCollapsed && main.contains(selection.anchorNode));
}

function setPulse(text, warns = false) {
  if (pulse.textContent !== text) pulse.textContent = text;
  pulse.classList.toggle("warn", warns);
}

/** What is on screen was true at `time`, or else is no data. A timer marks it, since a read may hang. */
function setLastRead(time) {
  clearTimeout(staleTimer);
  stale.hidden = true;
  if (!time) return;
  stale.textContent = `Out of date. Last read at ${moment(time.toISOString())}.`;
  staleTimer = setTimeout(markStale, STALE_MS - (new Date() - time));
}

function markStale() {
  stale.hidden = false;
  setPulse("Out of date", true);
}

function askForToken(error) {
  const refused = hasToken() && error.message;
  setToken(null);
  shown = null;
  document.title = "Podstow";
  show(tokenForm(refused, useToken));
  main.querySelector("input").focus();
  setPulse("");
  setLastRead(null);
}

function useToken(token) {
  setToken(token);
  shown = null;
  main.replaceChildren();
  draw();
}

async function draw({ quietly = false } = {}) {
  const mine = ++turn;
  const started = performance.now();
  const place = currentPlace();
  let status, locked;
  clearTimeout(refreshTimer);
  if (!quietly) main.ariaBusy = "true";
  try {
    status = await get("status");
    const readAt = new Date();
    const clusters = status.clusters.filter(({ name }) => !place.cluster || name === place.cluster);
    const source = JSON.stringify([place, clusters, status.queues, thisMinute()]);
    const held = quietly && source !== shown && inUse();
    if (!quietly || (source !== shown && !held)) {
      const content = await (place.cluster ? clusterPage : clustersPage)(place, status);
      if (mine !== turn) return;
      show(content);
      shown = source;
      document.title = [place.parameters.name, place.cluster, "Podstow"].filter(Boolean).join(" · ");
    }
    if (mine !== turn) return;
    setPulse(held ? "Paused" : "Live");
    if (!held) setLastRead(readAt);
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === undefined) console.error(error);
    locked = error.status === 401;
    if (locked) {
      askForToken(error);
    } else if (quietly && shown && (error.status === 0 || error.status >= 500)) {
      markStale();
    } else {
      shown = null;
      show(status ? inCluster(place, status, failure(error)) : failure(error));
      setPulse(status ? "Live" : "Retrying", !status);
      setLastRead(null);
    }
  }
  if (mine !== turn) return;
  main.ariaBusy = "false";
  search.hidden = Boolean(locked);
  forget.hidden = !hasToken();
  // One slow turn may have been a stall of the service, which is no reason to rest.
  const work = performance.now() - started;
  const rest = Math.min(Math.min(work, lastWork) * REST_PER_MS_OF_WORK, LONGEST_REST_MS);
  lastWork = work;
  if (!locked) refreshTimer = setTimeout(refresh, Math.max(REFRESH_MS, rest));
}

function refresh() {
  if (document.hidden) document.addEventListener("visibilitychange", refresh, { once: true });
  else if (!search.hidden && main.ariaBusy === "false") draw({ quietly: true });
}

const positions = new Map(); // by address: where the reader was on leaving it
let here = null;

/** The browser cannot restore a position itself, since the view is drawn after it tries. */
async function visit(returning) {
  const place = currentPlace();
  const { name, offset, q } = place.parameters;
  const from = here;
  const to = { address: addressWith(place, {}), page: [place.cluster, place.view, name, offset, q].join() };
  // A copy, since the link itself would keep the whole drawing in memory.
  const link = main.querySelector("a:focus-visible")?.cloneNode(true);
  if (main.ariaBusy === "false") positions.set(from.address, { top: scrollY, link });
  here = to;
  history.replaceState("visited", "");
  await draw();
  if (here !== to) return;
  const position = returning ? positions.get(to.address) : null;
  if (position || to.page !== from?.page) scrollTo(0, position?.top ?? 0);
  refocus(position?.link);
}

function arrive() {
  clearTimeout(typingTimer);
  searchField.value = currentPlace().parameters.q ?? "";
  visit(history.state === "visited");
}

/** The search lies over the view, which is back once the search is erased. */
function lookUp() {
  clearTimeout(typingTimer);
  const place = currentPlace();
  const q = searchField.value.trim();
  // One step back leaves the search, however much was typed.
  history[q && !place.parameters.q ? "pushState" : "replaceState"](null, "", addressWith(place, { q }));
  return visit(!q);
}

searchField.addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(lookUp, TYPING_MS);
});
search.addEventListener("submit", async (event) => {
  event.preventDefault();
  await lookUp();
  const found = main.querySelectorAll(".matches a");
  if (found.length === 1) found[0].click();
  else found[0]?.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  searchField.select();
  searchField.focus();
});
forget.addEventListener("click", () => useToken(null));
history.scrollRestoration = "manual";
addEventListener("hashchange", arrive);
arrive();
