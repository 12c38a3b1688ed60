// Moves under way, what they have saved, and what keeps the rest from being saved.

import { read } from "../api.js";
import { h } from "../dom.js";
import { count, moment, number, price } from "../format.js";
import { card, empty, explainLink, table, tag, tiles } from "../parts.js";

const NODES_SHOWN = 3;
const numeric = (title) => [title, "number"];
const signed = (saving) => (saving < 0 ? "-" : "") + price(Math.abs(saving));
const outlook = (saving) => `to ${saving < 0 ? "add" : "save"} ${price(Math.abs(saving))} an hour`;

function moveTable(cluster, moves) {
  const row = (move) => {
    const types = [...Map.groupBy(move.new, (node) => node.instance_type)];
    const others = move.old.length - NODES_SHOWN;
    return [
      [h("div", h("b", move.name)), h("small", move.reason)],
      [tag(move.phase, move.phase === "Failed"), move.cause && h("div", h("small", move.cause))],
      signed(move.saving),
      [
        move.old.slice(0, NODES_SHOWN).map((node) => h("div", explainLink(cluster.name, "node", node.name))),
        others > 0 && h("small", `and ${number(others)} more`),
      ],
      types.length ? types.map(([type, nodes]) => h("div", `${number(nodes.length)} × ${type}`)) : "free room",
      number(move.pods),
      moment(move.started).replaceAll(" ", "\u00a0"),
    ];
  };
  const columns = ["Move", "Phase", numeric("Saving/h"), "From", "To", numeric("Pods"), "Started"];
  return table(columns, moves.map(row));
}

function blockedCard(cluster, { time, blocked }) {
  const row = ({ obstacle, nodes, waste, node, message }) => [
    h("b", obstacle),
    number(nodes),
    signed(waste),
    [explainLink(cluster.name, "node", node), h("div", h("small", message))],
  ];
  return card(
    "What keeps nodes from moving",
    h("small", `Found ${moment(time)}`),
    table(["Obstacle", numeric("Nodes"), numeric("Waste per hour"), "Worst node"], blocked.map(row)),
  );
}

export async function movesView(place, cluster) {
  const { standing, ended } = await read(cluster, "overview/moves");
  const figures = cluster.moves;
  const search = figures.search;
  if (!search && !standing.length && !ended.length && !figures.done) {
    return empty("No moves", "Under consolidation: Advise or Act, Podstow looks for cheaper nodes for the pods.");
  }
  const all = figures.under_way + figures.advised;
  const part = all > standing.length && h("small", `The newest ${number(standing.length)} of ${number(all)}`);
  return [
    tiles(
      ["Under way", count(figures.under_way, "move"), outlook(figures.under_way_saving)],
      ["Hourly cuts", signed(figures.saved), `summed over ${count(figures.done, "move")}; not today's saving`],
      ["Evictions", number(figures.evictions), `done; ${count(figures.failed, "move")} failed`],
      ["Advised", count(figures.advised, "move"), outlook(figures.advised_saving)],
      search && [
        "Above the floor",
        price(search.above_floor),
        `${price(search.hourly)} an hour against ${price(search.floor)}`,
      ],
    ),
    standing.length > 0 && card("Under way or advised", part, moveTable(cluster, standing)),
    search?.blocked.length > 0 && blockedCard(cluster, search),
    ended.length > 0 && card("Ended", h("small", "The latest"), moveTable(cluster, ended)),
  ];
}
