// One pool: the sandboxes that draw on it, and what each of its pods is doing.

import { read } from "../api.js";
import { h } from "../dom.js";
import { count, moment, number } from "../format.js";
import { card, explainLink, table, tag, tiles } from "../parts.js";

const MOST_SANDBOXES = 200;
const STATES = {
  held: ["Held", "by a sandbox"],
  recycling: ["Recycling", "given back, and not yet clean"],
  warm: ["Warm", "ready to hand out"],
  starting: ["Starting", "on a node, and not yet ready"],
  waiting: ["Waiting", "without a node"],
  leaving: ["Leaving", "finished, evicted or being deleted"],
};

function sandboxesCard({ items, next }, link) {
  const row = (each) => [
    h("div.row", link("sandbox", each.name), each.missing > 0 && tag(`${number(each.missing)} short`, true)),
    `${number(each.pods.length)} of ${number(each.replicas)}`,
    each.expire_time ? moment(each.expire_time) : "never",
  ];
  return card(
    "Sandboxes",
    h("small", next ? `the first ${number(items.length)}` : count(items.length, "sandbox")),
    items.length
      ? table(["Sandbox", "Pods", "Expires"], items.map(row))
      : h("p.soft", "No sandbox draws on this pool."),
  );
}

function podsCard({ state, count: total, pods }, link) {
  const held = state === "held";
  const row = ({ name, holder, node }) => [
    link("pod", name),
    ...(held ? [link("sandbox", holder)] : []),
    node ? link("node", node) : "–",
  ];
  return card(
    `${STATES[state][0]} pods`,
    h("small", total > pods.length ? `the first ${pods.length} of ${number(total)}` : count(total, "pod")),
    table(held ? ["Pod", "Held by", "Node"] : ["Pod", "Node"], pods.map(row)),
  );
}

export async function poolView(place, cluster) {
  const { name } = place.parameters;
  const [{ pool, states }, sandboxes] = await Promise.all([
    read(cluster, "overview/pool", { name }),
    read(cluster, "sandboxes", { pool: name, limit: MOST_SANDBOXES }),
  ]);
  const link = (kind, other) => explainLink(cluster.name, kind, other);
  const full = pool.allocated >= pool.pool_max && tag("full", true);
  const tile = ([state, [title, remark]]) => {
    const total = states.find((each) => each.state === state)?.count ?? 0;
    return (total || state === "held" || state === "warm") && [title, number(total), remark];
  };
  return [
    h("div.row.answer", h("span.soft", "pool"), h("h2", name), full),
    tiles(...Object.entries(STATES).map(tile), ["Limit", number(pool.pool_max), "pods at most"]),
    sandboxesCard(sandboxes, link),
    states.map((each) => podsCard(each, link)),
  ];
}
