import { addressOf } from "../address.js";
import { readAll } from "../api.js";
import { h } from "../dom.js";
import { number, price, sum } from "../format.js";
import { card, empty, legend, meter, table, tag, tiles } from "../parts.js";

const range = (least, most) => (least === most ? number(least) : `${number(least)}–${number(most)}`);
const unready = (pool) => Math.max(0, pool.total - pool.allocated - pool.available);

function row(cluster, pool) {
  const whole = Math.max(pool.pool_max, pool.total);
  const outdated = pool.total - pool.updated;
  return [
    h(
      "div.row",
      h("a", { href: addressOf(cluster.name, "pool", { name: pool.name }) }, h("b", pool.name)),
      pool.allocated >= pool.pool_max && tag("full", true),
      outdated > 0 && tag(`${number(outdated)} outdated`),
    ),
    meter(
      [pool.allocated / whole, "main"],
      [pool.available / whole, "second"],
      [unready(pool) / whole, "third"],
    ),
    ...[pool.allocated, pool.available, unready(pool)].map(number),
    range(pool.buffer_min, pool.buffer_max),
    range(pool.pool_min, pool.pool_max),
    pool.recycle,
  ];
}

const shown = (value, format) => (value === null ? "–" : format(value));
const share = (part) => `${Number((part * 100).toFixed(2))}%`;

function warmthRow(pool) {
  const isShort = pool.warm_goal !== null && pool.warm_share !== null && pool.warm_share < pool.warm_goal;
  return [
    h("div.row", h("b", pool.name), isShort && tag("below goal", true)),
    number(pool.claims),
    shown(pool.warm_share, share),
    shown(pool.warm_goal, share),
    shown(pool.idle_hourly_cost, price),
    shown(pool.idle_cost, price),
    shown(pool.buffer, number),
    pool.buffer_reason ?? "It has no goal.",
  ];
}

export async function poolsView(place, cluster) {
  const pools = await readAll(cluster, "pools");
  if (!pools.length) return empty("No pools", "A Pool keeps pods warm, so that a sandbox gets them at once.");
  const total = (figure) => number(sum(pools.map(figure)));
  const numeric = (...titles) => titles.map((title) => [title, "number"]);
  const figures = numeric("In use", "Warm", "Not ready", "Buffer", "Size", "Recycle");
  const warmth = numeric("Claims", "Warm share", "Goal", "Idle per hour", "Idle so far", "Chosen buffer");
  return [
    tiles(
      ["Pools", number(pools.length), `${total((pool) => pool.total)} pods in all`],
      ["In use", total((pool) => pool.allocated), "held by sandboxes"],
      ["Warm", total((pool) => pool.available), "ready to hand out"],
      ["Not ready", total(unready), "starting, waiting or leaving"],
    ),
    card(
      "Pools",
      null,
      table(
        ["Pool", ["", "wide"], ...figures],
        pools.map((pool) => row(cluster, pool)),
      ),
      legend([
        ["main", "In use"],
        ["second", "Warm"],
        ["third", "Not ready"],
        ["unused", "Room to grow"],
      ]),
    ),
    card("Warm claims and idle cost", null, table(["Pool", ...warmth, ["Why", "wide"]], pools.map(warmthRow))),
  ];
}
