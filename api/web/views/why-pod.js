// How a pod's node was chosen, or why none was.

import { h } from "../dom.js";
import { count, inOneUnit, number, resourceTitle } from "../format.js";
import { card, meter, table, tag } from "../parts.js";

/** Nodes by what turned them away, the commonest first. */
function tally(title, counts, whole) {
  const rows = Object.entries(counts).sort(([, a], [, b]) => b - a);
  const row = ([name, nodes]) => [name, meter([nodes / (whole ?? rows[0][1]), "third"]), number(nodes)];
  return rows.length > 0 && table([title, ["", "wide"], ["Nodes", "number.narrow"]], rows.map(row));
}

function rankingTable({ ranking, weights }, link) {
  const plugins = [...new Set(ranking.flatMap(({ scores }) => Object.keys(scores)))];
  const head = ({ node }, i) => [
    h("div", link("node", node), h("div", i ? "runner-up" : tag("winner"))),
    "contender",
  ];
  const line = (plugin) => {
    const differs = new Set(ranking.map(({ scores }) => scores[plugin])).size > 1;
    const style = differs ? "span" : "span.soft";
    const title = h(style, plugin, weights[plugin] !== undefined && h("small", ` × ${weights[plugin]}`));
    return [title, ...ranking.map(({ scores }) => h(style, scores[plugin] ?? "–"))];
  };
  const totals = [h("b", "Total"), ...ranking.map(({ total }) => h("b", number(total)))];
  return table(["Score × weight", ...ranking.map(head)], [...plugins.map(line), totals]);
}

export function scoringCards(scoring, link) {
  const { nodes, feasible, removed, reasons, profile } = scoring;
  const passed =
    nodes !== null && feasible !== null && `${number(feasible)} of ${count(nodes, "node")} passed`;
  return [
    scoring.ranking.length > 0 &&
      card("Scores", profile && h("small", `profile ${profile}`), rankingTable(scoring, link)),
    card(
      "Filters",
      h("small", passed),
      tally("Removed by", removed, nodes) || h("p.soft", "No filter removed a node."),
      tally("For the reason", reasons, nodes),
    ),
  ];
}

function nearestNode(title, nearest, link) {
  const row = ({ resource, wanted, free, short }) => {
    const [asked, left, lacking] = inOneUnit(resource, wanted, Math.max(0, free), short);
    const picture = meter([free / wanted, "main"], [short / wanted, "third"]);
    return [resourceTitle(resource), picture, asked, left, h("b.warn", lacking)];
  };
  const columns = [
    "Resource",
    ["", "wide"],
    ...["Wanted", "Free", "Short by"].map((each) => [each, "number"]),
  ];
  return [
    h("h3", title, link("node", nearest.node)),
    nearest.lacks.length > 0 && table(columns, nearest.lacks.map(row)),
    nearest.objections.map((objection) => h("p.soft", objection)),
  ];
}

export function waitCard({ waiting, outcome }, link) {
  const { nearest, nearest_now: latest } = waiting;
  const changed = latest && JSON.stringify(latest) !== JSON.stringify(nearest);
  return [
    card(
      outcome === "waiting" ? "Why no node takes it" : "Why no node that was there took it",
      waiting.packing && outcome === "waiting" && tag("the packer has yet to answer"),
      tally("Reason", waiting.reasons) || h("p", waiting.message),
      nearest && nearestNode("Nearest at the decision: ", nearest, link),
      changed && nearestNode("Nearest now: ", latest, link),
    ),
    waiting.refusal && card("Why none can be bought", null, h("p", waiting.refusal)),
  ];
}
