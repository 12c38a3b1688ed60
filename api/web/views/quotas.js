// What each team uses and borrows of its quotas, and how many of its pods wait.

import { readAll } from "../api.js";
import { h } from "../dom.js";
import { byImportance, count, inOneUnit, number, resourceTitle, sum } from "../format.js";
import { card, empty, legend, meter, table, tag, tiles } from "../parts.js";

const COLUMNS = [
  "Resource",
  ["", "wide"],
  ...["Used", "Min", "Max", "Borrowed"].map((title) => [title, "number"]),
];
const borrows = (quota) => Object.keys(quota.borrowed).length > 0;

function row(quota, key) {
  const sides = [quota.used, quota.min, quota.max, quota.borrowed].map((side) => side[key]);
  const [used, least = 0, most = 0, borrowed = 0] = sides;
  const whole = Math.max(used, least, most);
  const resource = key.replace(/^(requests|limits)\./, "");
  return [
    quota.kind === "ElasticQuota" ? resourceTitle(key) : key,
    meter([(used - borrowed) / whole, "main"], [borrowed / whole, "second"]),
    ...inOneUnit(resource, ...sides),
  ];
}

function quotaCard(quota) {
  const aside = h(
    "div.row",
    h("small", `${quota.kind} · ${count(quota.waiting, "pod")} waiting in ${quota.namespace}`),
    quota.held_back > 0 && tag(`${number(quota.held_back)} held back`, true),
  );
  const rows = byImportance(Object.keys(quota.used)).map((key) => row(quota, key));
  return card(quota.name, aside, table(COLUMNS, rows));
}

export async function quotasView(place, cluster) {
  const quotas = await readAll(cluster, "quotas");
  if (!quotas.length) return empty("No quotas", "A ResourceQuota or an ElasticQuota limits what a namespace uses.");
  const held = sum(quotas.map((quota) => quota.held_back));
  return [
    tiles(
      ["Quotas", number(quotas.length), `in ${count(new Set(quotas.map((each) => each.namespace)).size, "namespace")}`],
      ["Borrowing", count(quotas.filter(borrows).length, "team"), "above their minimum"],
      ["Held back", count(held, "pod"), "nothing is bought for them", held > 0],
    ),
    quotas.map(quotaCard),
    legend([
      ["main", "Used"],
      ["second", "Borrowed"],
      ["unused", "Left"],
    ]),
  ];
}
