// What waits, grouped by why.

import { read } from "../api.js";
import { h } from "../dom.js";
import { count, number, requests, sum } from "../format.js";
import { empty, explainLink, tag } from "../parts.js";

export function headline({ kind, reasons, packing, examples }) {
  if (kind === "pod" && packing) return "The packer has yet to answer";
  if (kind === "pod" && reasons.length) return reasons.join(" · ");
  return examples[0].message ?? "Not tried yet";
}

export function waitingTile(pods, sandboxes) {
  const [unplaced, short] = [count(pods, "pod"), count(sandboxes, "sandbox")];
  if (sandboxes && !pods) return ["Waiting", short, "short of pods", true];
  return ["Waiting", unplaced, `and ${short} short of pods`, pods];
}

function groupCard(cluster, group) {
  const example = (alike) =>
    h(
      "li",
      h(
        "div.row.apart",
        h(
          "div.row",
          explainLink(cluster.name, group.kind, alike.name),
          alike.count > 1 && h("small", `and ${number(alike.count - 1)} like it`),
        ),
        group.kind === "pod" && h("small", requests(alike.requests)),
      ),
      alike.message !== headline(group) && h("small", alike.message?.replace(group.refusal ?? "", "")),
    );
  const others = group.count - sum(group.examples.map((alike) => alike.count));
  return h(
    "section.card.waiting",
    h("div.counted", h("h2", headline(group)), h("div", tag(count(group.count, group.kind), true))),
    group.refusal && h("p", group.refusal),
    h("ul.entries", group.examples.map(example), others > 0 && h("li.soft", `and ${number(others)} more`)),
  );
}

export async function waitingView(place, cluster) {
  const { groups, pods, sandboxes } = await read(cluster, "overview/waiting");
  if (!groups.length) return empty("Nothing waits", "Every pod has a node, and every sandbox has its pods.");
  const others = pods + sandboxes - sum(groups.map((group) => group.count));
  return [
    groups.map((group) => groupCard(cluster, group)),
    others > 0 &&
      h(
        "p.soft",
        `${number(others)} more wait for rarer reasons. `,
        h("code", "podstow audit pending"),
        " lists them.",
      ),
  ];
}
