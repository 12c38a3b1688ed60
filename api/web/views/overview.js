// A cluster at a glance: its figures, the map, what waits and what was bought last.

import { addressOf } from "../address.js";
import { read } from "../api.js";
import { h } from "../dom.js";
import { count, number, price, sum } from "../format.js";
import { card, empty, fullnessMeters, tiles } from "../parts.js";
import { mapCard } from "./map.js";
import { planCard } from "./packings.js";
import { headline, waitingTile } from "./waiting.js";

const GROUPS_SHOWN = 3;
const PACKINGS_SHOWN = 12;
const BOXES_SHOWN = 7;

function requestedCard(nodes) {
  const totals = (name) => [sum(nodes.resources[name].requested), sum(nodes.resources[name].allocatable)];
  return card("Requested", null, fullnessMeters(Object.keys(nodes.resources), totals));
}

function waitingCard(cluster, { groups }) {
  if (!groups.length) return card("Waiting", null, h("p.soft", "Nothing waits."));
  const entry = (group) =>
    h("li.counted", h("span", headline(group)), h("b.warn", count(group.count, group.kind)));
  const all = h("small", h("a", { href: addressOf(cluster.name, "waiting") }, "All reasons"));
  return card("Waiting", all, h("ul.entries", groups.slice(0, GROUPS_SHOWN).map(entry)));
}

export async function overviewView(place, cluster) {
  const [nodes, waiting, { plans }] = await Promise.all([
    read(cluster, "overview/nodes"),
    read(cluster, "overview/waiting"),
    read(cluster, "overview/packings", { limit: PACKINGS_SHOWN }),
  ]);
  const bought = nodes.price.filter((each) => each !== null).length;
  const allPackings = h("a", { href: addressOf(cluster.name, "packings") }, "All packings");
  return [
    tiles(
      ["Nodes", number(nodes.names.length), `${number(sum(nodes.planned))} planned`],
      ["Pods", number(sum(nodes.pods)), "on a node"],
      waitingTile(waiting.pods, waiting.sandboxes),
      ["Cost per hour", price(cluster.hourly_cost), `for ${count(bought, "bought node")}`],
      [
        "Backlog",
        number(cluster.queued),
        `${count(cluster.done, "request")} done, ${number(cluster.failed)} failed`,
      ],
    ),
    h(
      "div.split",
      nodes.names.length
        ? mapCard(place, nodes)
        : empty("No nodes", "Submit Nodes, or a NodePool and a catalog so that they can be bought."),
      h(
        "div.stack",
        Object.keys(nodes.resources).length > 0 && requestedCard(nodes),
        waitingCard(cluster, waiting),
      ),
    ),
    plans.length > 0 && planCard(cluster, plans[0], "Latest purchase", BOXES_SHOWN, allPackings),
  ];
}
