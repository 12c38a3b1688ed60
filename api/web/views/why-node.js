// Why a node was bought, and for whom.

import { read } from "../api.js";
import { h } from "../dom.js";
import { count, number, price, requests } from "../format.js";
import { card, facts, fullnessMeters, table, tag } from "../parts.js";
import { againstBound } from "./packings.js";

const MOST_TENANTS = 250;

function podTable(pods, link) {
  const row = (each) => [link("pod", each.pod), requests(each.requests)];
  return table(["Pod", ["Requests", "number"]], pods.map(row));
}

export async function sizeCard(cluster, { name, revision }) {
  const [node] = (await read(cluster, "nodes", { node: name, at: revision })).items;
  if (!node) return null; // a planned node that has arrived under another name
  const { labels, allocatable, requested } = node;
  return card(
    "Size and fullness",
    h("div.row", node.unschedulable && tag("cordoned", true), node.closed && tag("closed", true)),
    fullnessMeters(Object.keys(allocatable), (resource) => [requested[resource], allocatable[resource]]),
    facts([
      ["Zone", labels["topology.kubernetes.io/zone"] ?? "not labelled"],
      ["Type", node.instance_type ?? labels["node.kubernetes.io/instance-type"]],
      ["Capacity type", node.capacity_type],
      ["Node pool", node.node_pool ?? labels["karpenter.sh/nodepool"]],
      ["Per hour", node.price !== null && price(node.price)],
    ]),
  );
}

export async function tenantsCard(cluster, { name, revision }, link) {
  const { items, next } = await read(cluster, "placements", {
    node: name,
    at: revision,
    limit: MOST_TENANTS,
  });
  const extent = h("small", `${next ? "the first " : ""}${count(items.length, "pod")}`);
  return card("What it holds", extent, items.length ? podTable(items, link) : h("p.soft", "It is empty."));
}

function offerRow(role, offer, remark) {
  const where = [offer.node_pool, offer.zone, offer.capacity_type].filter(Boolean).join(" · ");
  return [h("span.soft", role), h("div.row", h("b", offer.instance_type), remark), where, price(offer.price)];
}

function some(title, names, total, show) {
  const more = total > names.length && h("span.soft", `and ${number(total - names.length)} more`);
  return total > 0 && h("div.row", h("span.soft", title), names.map(show), more);
}

export function purchaseCards({ kind, purchase }, link) {
  const { next_cheapest: next, plan } = purchase;
  const offers = [
    offerRow("Bought", purchase),
    ...(next ? [offerRow("Next cheapest", next, !next.within_limits && tag("over a limit", true))] : []),
  ];
  const requester = (each) => [h("code", each.request), each.submitter ?? "–", number(each.pods)];
  return [
    card(
      kind === "node" ? "The purchase" : ["The purchase of ", link("node", purchase.node)],
      h("small", purchase.packing),
      table(["", "Type", "From", ["Per hour", "number"]], offers),
      plan &&
        h(
          "div.row.apart.whole-plan",
          h("span.soft", `The whole plan, for ${count(plan.pods, "pod")}`),
          againstBound(plan),
        ),
    ),
    kind === "node" && [
      card(
        "Who caused it",
        null,
        purchase.requests.length
          ? table(["Request", "Submitter", ["Pods", "number"]], purchase.requests.map(requester))
          : h("p.soft", "No request is on record."),
        some("Pools", purchase.pools, purchase.pool_count, (name) => h("span", name)),
        some("Sandboxes", purchase.claims, purchase.claim_count, (name) => link("sandbox", name)),
      ),
      purchase.pods.length > 0 &&
        card(`Bought for ${count(purchase.pods.length, "pod")}`, null, podTable(purchase.pods, link)),
    ],
  ];
}
