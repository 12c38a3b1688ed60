// Every node as a cell, coloured by how full it is.

import { addressOf } from "../address.js";
import { h } from "../dom.js";
import { amount, byImportance, count, number, percent, price, resourceTitle, sum } from "../format.js";
import { card, choices, chosen, facts, legend, tag } from "../parts.js";
import { pointable } from "../pointing.js";

const LEVELS = [
  ["level-0", "Empty", (share) => share === 0],
  ["level-1", "Under 25%", (share) => share < 0.25],
  ["level-2", "25–50%", (share) => share < 0.5],
  ["level-3", "50–75%", (share) => share < 0.75],
  ["level-4", "75–90%", (share) => share < 0.9],
  ["level-5", "90–100%", (share) => share <= 1],
  ["level-over", "Over 100%", (share) => share > 1],
  ["level-none", "Has none", Number.isNaN],
];
const ALWAYS_IN_LEGEND = 6;
const GROUPINGS = [
  ["zone", "Zone"],
  ["node_pool", "Node pool"],
  ["instance_type", "Type"],
  ["capacity_type", "Capacity"],
  ["none", "None"],
];
const ORDERS = [
  ["fullness", "Fullness"],
  ["name", "Name"],
];
const FULLEST = "fullest";
// The cells share about this many square pixels.
const MAP_AREA = 110_000;

/** NaN where a node has none of the resource and none is asked of it. */
function sharesOf(nodes, resource) {
  const columns = resource === FULLEST ? Object.values(nodes.resources) : [nodes.resources[resource]];
  return nodes.names.map((_, i) => {
    const shares = columns.map(({ requested, allocatable }) => requested[i] / allocatable[i]);
    const known = shares.filter((share) => !Number.isNaN(share));
    return known.length ? Math.max(...known) : NaN;
  });
}

function details(nodes, i) {
  const usage = (resource) => {
    const [used, whole] = [nodes.resources[resource].requested[i], nodes.resources[resource].allocatable[i]];
    return [
      resourceTitle(resource),
      whole > 0 && `${amount(resource, used, whole)} · ${percent(used / whole)}`,
    ];
  };
  return [
    h(
      "div.row",
      h("b", nodes.names[i]),
      nodes.planned[i] && tag("planned"),
      nodes.unschedulable[i] && tag("cordoned", true),
      nodes.closed[i] && tag("closed", true),
    ),
    facts([
      ...byImportance(Object.keys(nodes.resources)).map(usage),
      ["Type", nodes.instance_type[i]],
      ["Capacity type", nodes.capacity_type[i]],
      ["Node pool", nodes.node_pool[i]],
      ["Zone", nodes.zone[i]],
      ["Per hour", nodes.price[i] !== null && price(nodes.price[i])],
    ]),
  ];
}

function grouped(nodes, grouping, shares, order) {
  const indexes = [...nodes.names.keys()];
  const rank = (i) => (Number.isNaN(shares[i]) ? -1 : Math.min(shares[i], Number.MAX_VALUE));
  if (order === "fullness") indexes.sort((a, b) => rank(b) - rank(a));
  const groups = Map.groupBy(indexes, (i) => nodes[grouping]?.[i] ?? "");
  return [...groups].sort(([a], [b]) => !a - !b || a.localeCompare(b, "en", { numeric: true }));
}

export function mapCard(place, nodes) {
  const named = byImportance(Object.keys(nodes.resources)).map((name) => [name, resourceTitle(name)]);
  const resources = [...named, [FULLEST, "Fullest"]];
  const shares = sharesOf(nodes, chosen(place, "resource", resources));
  const levels = shares.map((share) => LEVELS.find(([, , holds]) => holds(share))[0]);
  const grouping = chosen(place, "group", GROUPINGS);
  const groups = grouped(nodes, grouping, shares, chosen(place, "order", ORDERS));

  // Made by hand, as there may be tens of thousands.
  function cell(i) {
    const link = document.createElement("a");
    const marks = [
      nodes.planned[i] && "planned",
      nodes.unschedulable[i] && "cordoned",
      nodes.closed[i] && "closed",
    ].filter(Boolean);
    const fullness = Number.isFinite(shares[i]) ? `${percent(shares[i])} full` : "has none";
    link.href = addressOf(place.cluster, "node", { name: nodes.names[i] });
    link.className = [levels[i], ...marks].join(" ");
    link.ariaLabel = [nodes.names[i], fullness, ...marks].join(", ");
    link.tabIndex = -1;
    link.dataset.index = i;
    return link;
  }

  function group([name, members]) {
    const title = name || `No ${grouping.replace("_", " ")}`;
    const heading =
      (name || groups.length > 1) && h("h3", title, h("small", `\u2002${count(members.length, "node")}`));
    return h("div", heading, h("div.cells", members.map(cell)));
  }

  const size = Math.max(9, Math.min(44, Math.floor(Math.sqrt(MAP_AREA / nodes.names.length))));
  const field = h(
    "div.map",
    { role: "group", "aria-label": "Nodes", style: { "--cell": `${size}px` } },
    groups.map(group),
  );
  const entry = (colour, words, total, always) => (always || total > 0) && [colour, words, number(total)];
  return card(
    "Nodes",
    choices(place, "resource", "Colour", resources),
    legend([
      ...LEVELS.map(([level, words], i) =>
        entry(level, words, levels.filter((each) => each === level).length, i < ALWAYS_IN_LEGEND),
      ),
      entry("neutral.planned", "Planned", sum(nodes.planned)),
      entry("neutral.cordoned", "Cordoned", sum(nodes.unschedulable)),
      entry("neutral.closed", "Closed", sum(nodes.closed)),
    ]),
    pointable(field, (i) => details(nodes, i)),
    h(
      "div.row.apart.controls",
      choices(place, "group", "Group", GROUPINGS),
      choices(place, "order", "Order", ORDERS),
    ),
  );
}
