// What a period cost: by day, and by whatever the reader chooses.

import { addressWith } from "../address.js";
import { read, thisMinute } from "../api.js";
import { h } from "../dom.js";
import { count, finePercent, moment, number, price, sum } from "../format.js";
import { card, choices, empty, explainLink, meter, table, tiles } from "../parts.js";
import { dateForm, daysCard } from "./days.js";
import { failure } from "./refusals.js";

const PERIODS = [
  ["1h", "Hour"],
  ["24h", "Day"],
  ["7d", "Week"],
  ["30d", "30 days"],
  ["all", "All"],
];
const GROUPINGS = [
  ["namespace", "Namespace"],
  ["workload", "Workload"],
  ["sandbox", "Sandbox"],
  ["submitter", "Submitter"],
  ["node_pool", "Node pool"],
  ["instance_type", "Type"],
  ["zone", "Zone"],
  ["capacity_type", "Capacity"],
];
const OTHER_LINES = {
  ungrouped: ["Without one", "neutral"],
  daemonsets: ["DaemonSets", "neutral"],
  idle: ["Idle room", "third"],
};
const GROUPS_SHOWN = 100;
const UNPRICED_SHOWN = 10;

function labelForm(place, by) {
  const value = by.startsWith("label:") && by.slice("label:".length);
  const form = h(
    "form.fields",
    h("input", { "aria-label": "Label key", placeholder: "or a label key", value }),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const key = form.elements[0].value.trim();
    location.hash = addressWith(place, { by: key && `label:${key}` });
  });
  return form;
}

function abridged(lines) {
  const groups = lines.filter((line) => line.kind === "group");
  const rest = groups.slice(GROUPS_SHOWN);
  if (!rest.length) return lines;
  const summed = { name: `${number(rest.length)} more`, cost: sum(rest.map((line) => line.cost)) };
  return [...groups.slice(0, GROUPS_SHOWN), summed, ...lines.slice(groups.length)];
}

function lineTable(lines, total) {
  const dearest = lines.reduce((most, line) => Math.max(most, line.cost), 0);
  const row = ({ kind, name, cost }) => {
    const [title, colour] = OTHER_LINES[kind] ?? [name, "main"];
    const share = total ? finePercent(cost / total) : "";
    return [
      h(kind === "group" ? "b" : "span.soft", title),
      meter([cost / dearest, colour]),
      share,
      price(cost),
    ];
  };
  return table(["Part", ["", "widest"], ["Share", "number"], ["Cost", "number"]], lines.map(row));
}

function unpricedCard(cluster, unpriced) {
  const row = (node) => [explainLink(cluster.name, "node", node.name), node.reason, number(node.hours)];
  return card(
    `${count(unpriced.length, "node")} without a price`,
    h("small", "Missing from the total"),
    table(["Node", "Reason", ["Hours", "number"]], unpriced.slice(0, UNPRICED_SHOWN).map(row)),
    unpriced.length > UNPRICED_SHOWN && h("small", `and ${number(unpriced.length - UNPRICED_SHOWN)} more`),
  );
}

/** A refusal of what the reader chose is an answer too, so that the controls stay to put it right. */
function refusal(error) {
  if (error.status === 410 || error.status === 422) return { error };
  throw error;
}

async function readSpend(cluster, { since, until }, by) {
  const from = (start) => read(cluster, "cost", { since: start, until, by }, thisMinute());
  try {
    return await from(since === "all" ? null : since);
  } catch (error) {
    if (error.status !== 410) return refusal(error);
    return from(null).then((spend) => ({ ...spend, pruned: true }), refusal);
  }
}

function totals(cluster, spend) {
  const idle = spend.lines.find((line) => line.kind === "idle")?.cost ?? 0;
  return tiles(
    ["Spent", price(spend.total), `over ${number(spend.node_hours)} node hours`],
    ["Idle room", price(idle), spend.total > 0 && `${finePercent(idle / spend.total)} of the total`],
    ["Estimated", price(spend.estimated), "for nodes that Podstow did not buy"],
    ["Cost per hour", price(cluster.hourly_cost), "of the bought nodes, now"],
  );
}

function partsCard(spend, by) {
  if (spend.error?.status === 422 && by.startsWith("label:")) {
    const key = by.slice("label:".length);
    return failure({ status: 422, message: `“${key}” is not a label key, such as team or example.com/app.` });
  }
  if (spend.error) return failure(spend.error);
  if (!spend.node_hours && !spend.total)
    return empty("Nothing was spent", "No node with a price ran in this period.");
  const period = h("small", `${moment(spend.since)} to ${moment(spend.until)}`);
  return card("Where it went", period, lineTable(abridged(spend.lines), spend.total));
}

export async function spendView(place, cluster) {
  const { since = "24h", until, by = "namespace" } = place.parameters;
  const [days, parts] = await Promise.all(
    ["day", by].map((grouping) => readSpend(cluster, { since, until }, grouping)),
  );
  const upToNow = { ...place, parameters: { ...place.parameters, until: null } };
  const controls = [
    h("div.row.apart", choices(upToNow, "since", "Last", PERIODS, !until && since), dateForm(place, days)),
    h("div.row.apart", choices(place, "by", "By", GROUPINGS, by), labelForm(place, by)),
  ];
  if (days.error) return [controls, failure(days.error)];
  return [
    controls,
    days.pruned && h("p.note", `Earlier history has been pruned, so this begins at ${moment(days.since)}.`),
    totals(cluster, days),
    days.total > 0 && daysCard(place, days),
    partsCard(parts, by),
    days.unpriced.length > 0 && unpricedCard(cluster, days.unpriced),
  ];
}
