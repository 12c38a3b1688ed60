// One cluster: its heading and tabs, around the view that the address names.

import { addressOf } from "../address.js";
import { Refusal } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { tag } from "../parts.js";
import { workerNotes } from "./clusters.js";
import { explanationView } from "./explanation.js";
import { movesView } from "./moves.js";
import { overviewView } from "./overview.js";
import { packingsView } from "./packings.js";
import { poolView } from "./pool.js";
import { poolsView } from "./pools.js";
import { quotasView } from "./quotas.js";
import { searchView } from "./search.js";
import { spendView } from "./spend.js";
import { waitingView } from "./waiting.js";

const TABS = [
  ["", overviewView, "Nodes"],
  ["packings", packingsView, "Packings"],
  ["pools", poolsView, "Pools"],
  ["waiting", waitingView, "Waiting"],
  ["quotas", quotasView, "Quotas"],
  ["moves", movesView, "Moves"],
  ["spend", spendView, "Spend"],
];
const EXPLAINED = ["pod", "node", "sandbox"].map((kind) => [kind, explanationView]);
const VIEWS = new Map([...TABS, ...EXPLAINED, ["pool", poolView]]);

const clusterOf = (place, status) => status.clusters.find(({ name }) => name === place.cluster);

export function inCluster(place, status, content) {
  const cluster = clusterOf(place, status);
  if (!cluster) return content;
  const waiting = cluster.pending_pods + cluster.short_sandboxes;
  const tab = ([view, , title]) => {
    const current = view === place.view && !place.parameters.q;
    const badge = view === "waiting" && waiting > 0 && tag(number(waiting), true);
    return h("a", { href: addressOf(cluster.name, view), "aria-current": current && "page" }, title, badge);
  };
  return [
    h(
      "div.heading",
      h("h1", cluster.name),
      h("small", h("a", { href: "#/" }, "All clusters"), ` · revision ${number(cluster.revision)}`),
    ),
    h("nav.tabs", { "aria-label": "Views" }, TABS.map(tab)),
    workerNotes(status),
    content,
  ];
}

export async function clusterPage(place, status) {
  const cluster = clusterOf(place, status);
  if (!cluster) throw new Refusal(404, `There is no cluster named ${place.cluster} that you may see.`);
  const view = VIEWS.get(place.view);
  if (!view) throw new Refusal(404, `A cluster has no view named ${place.view}.`);
  const content = place.parameters.q ? searchView(place, [cluster]) : view(place, cluster);
  return inCluster(place, status, await content);
}
