// The first page: the queues and their workers, and every cluster that the caller may see.

import { addressOf } from "../address.js";
import { get, thisMinute } from "../api.js";
import { h } from "../dom.js";
import { count, number, price, sum } from "../format.js";
import { card, empty, meter, table, tiles } from "../parts.js";
import { searchView } from "./search.js";
import { waitingTile } from "./waiting.js";

const SPEND_KEPT_MINUTES = 5;
const spent = new Map();

export function workerNotes(status) {
  if (status.notice) return [h("p.note", status.notice)];
  const idle = status.queues.filter((queue) => queue.backlog && !queue.workers);
  return idle.map((queue) => h("p.note", `No worker serves the ${queue.name} queue, so its work waits.`));
}

function queueTile({ name, workers, backlog, oldest_seconds }) {
  const due = backlog ? `${number(backlog)} due, the oldest for ${number(oldest_seconds)} s` : "no backlog";
  return [`Workers that ${name}`, number(workers), due, !workers];
}

/** A day's spend takes work to add up, so the table is shown first and filled in one cluster at a time. */
async function fillInSpend(cells) {
  for (const [name, cell] of cells) {
    if (!cell.isConnected) return;
    if (thisMinute() - spent.get(name)?.minute < SPEND_KEPT_MINUTES) continue;
    const spend = await get(`clusters/${name}/cost`, { since: "24h" }).catch(() => null);
    if (spend) spent.set(name, { minute: thisMinute(), text: price(spend.total) });
    cell.textContent = spend ? price(spend.total) : "unknown";
  }
}

function clusterTable(clusters) {
  const dearest = clusters.reduce((most, cluster) => Math.max(most, cluster.hourly_cost), 0);
  const cells = new Map(clusters.map(({ name }) => [name, h("span.spent", spent.get(name)?.text ?? "…")]));
  const flagged = (value) => h(value ? "b.warn" : "span.soft", number(value));
  setTimeout(fillInSpend, 0, cells);
  const figures = ["Queued", "Done", "Failed", "Waiting pods", "Short sandboxes", "Last 24 hours", "Per hour"];
  return table(
    ["Cluster", ...figures.map((title) => [title, "number"]), ["", "wide"]],
    clusters.map((cluster) => [
      h("a", { href: addressOf(cluster.name) }, h("b", cluster.name)),
      flagged(cluster.queued),
      number(cluster.done),
      flagged(cluster.failed),
      flagged(cluster.pending_pods),
      flagged(cluster.short_sandboxes),
      cells.get(cluster.name),
      price(cluster.hourly_cost),
      meter([cluster.hourly_cost / dearest, "main"]),
    ]),
  );
}

export async function clustersPage(place, status) {
  const { clusters } = status;
  if (place.parameters.q) return [h("h1", "Search"), await searchView(place, clusters)];
  const total = (field) => sum(clusters.map((cluster) => cluster[field]));
  return [
    h("h1", "Clusters"),
    workerNotes(status),
    tiles(
      ["Backlog", number(total("queued")), "queued requests"],
      ...status.queues.map(queueTile),
      waitingTile(total("pending_pods"), total("short_sandboxes")),
      ["Cost per hour", price(total("hourly_cost")), "of the nodes bought"],
    ),
    clusters.length
      ? card(
          count(clusters.length, "cluster"),
          h("small", "Queued, done and failed count requests"),
          clusterTable(clusters),
        )
      : empty(
          "No clusters yet",
          "A cluster exists from its first request: ",
          h("code", "podstow submit FILE"),
        ),
  ];
}
