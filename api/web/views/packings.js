// What was bought: each node as a box, with a lane for each resource and a block for each pod.

import { addressOf, addressWith } from "../address.js";
import { read } from "../api.js";
import { h, svg } from "../dom.js";
import {
  byImportance,
  count,
  finePercent,
  number,
  percent,
  price,
  requests,
  resourceTitle,
  sum,
  when,
} from "../format.js";
import { empty, facts, legend, meter, tag } from "../parts.js";
import { pointable } from "../pointing.js";

const PER_PAGE = 20;
const HEIGHT = 60;
const LANE = 13;
const GAP = 1;
const SMALLEST_BLOCK = 2.5; // like pods that would be thinner are drawn as one block
const SIZES_IN_DETAILS = 6;

const colourOf = (resource) => (resource === "cpu" ? "main" : resource === "memory" ? "second" : "third");

/** Pod slots get a lane only when they are what runs short. */
function lanesOf({ fullness }) {
  const fullest = Math.max(...Object.values(fullness));
  const matters = (name) =>
    colourOf(name) !== "third" || (fullness[name] > 0 && (name !== "pods" || fullness[name] === fullest));
  return byImportance(Object.keys(fullness)).filter(matters);
}

function lane(box, resource, position) {
  const x = position * (LANE + GAP);
  const scale = box.allocatable[resource] ? HEIGHT / box.allocatable[resource] : 0;
  let top = HEIGHT;
  const block = (height) => {
    top -= height;
    return `M${x} ${top}h${LANE}v${height - Math.min(GAP, height / 3)}h${-LANE}z`;
  };
  const overhead = block((box.overhead[resource] ?? 0) * scale);
  const pods = box.tenants.flatMap((like) => {
    const each = (like.requests[resource] ?? 0) * scale;
    return each < SMALLEST_BLOCK
      ? block(each * like.count)
      : Array.from({ length: like.count }, () => block(each));
  });
  return [
    svg("path", { class: "unused", d: `M${x} 0h${LANE}V${Math.max(0, top)}h${-LANE}z` }),
    svg("path", { class: "neutral", d: overhead }),
    svg("path", { class: colourOf(resource), d: pods.join("") }),
  ];
}

const podsIn = (box) => count(sum(box.tenants.map((like) => like.count)), "pod");

function details(box) {
  const hidden = box.tenants.length - SIZES_IN_DETAILS;
  return [
    h("div.row", h("b", box.name), box.planned && tag("planned")),
    facts([
      ["Room", requests(box.allocatable)],
      ...box.tenants
        .slice(0, SIZES_IN_DETAILS)
        .map((like) => [count(like.count, "pod"), requests(like.requests)]),
      ["and", hidden > 0 && count(hidden, "more size")],
      ["DaemonSets", Object.keys(box.overhead).length > 0 && requests(box.overhead)],
    ]),
  ];
}

function drawnPacking(cluster, packing, mostBoxes) {
  const lanes = lanesOf(packing);
  const boxes = packing.boxes.slice(0, mostBoxes);
  const width = Math.max(1, lanes.length) * (LANE + GAP) - GAP;
  const drawn = (box, index) => {
    const href = addressOf(cluster.name, "node", { name: box.name });
    const attributes = {
      href,
      tabindex: -1,
      "data-index": index,
      "aria-label": `${box.name}, ${podsIn(box)}`,
    };
    const picture = svg(
      "svg",
      { width, height: HEIGHT },
      lanes.map((resource, i) => lane(box, resource, i)),
    );
    return h(box.planned ? "a.awaited" : "a", attributes, picture);
  };
  const more = packing.nodes > boxes.length && h("small", `+${number(packing.nodes - boxes.length)}`);
  const next = packing.runner_up;
  const hint =
    `${packing.name} in node pool ${packing.node_pool}` +
    (next ? `. Next: ${next.instance_type} at ${price(next.price)}` : "");
  return h(
    "div.packing",
    h(
      "h3",
      { title: hint },
      `${number(packing.nodes)} × ${packing.instance_type}`,
      h("small", `\u2002${price(packing.price)} each`),
    ),
    pointable(h("div.boxes", boxes.map(drawn), more), (index) => details(boxes[index])),
    h("small", lanes.map((name) => `${resourceTitle(name)} ${percent(packing.fullness[name])}`).join(" · ")),
  );
}

/** A plan's price against the least that any plan for its pods could cost. */
export function againstBound({ cost, lower_bound: bound }) {
  const paid = h("span", h("b", price(cost)), h("small", " per hour"));
  if (!bound)
    return h("div.bound", h("div.row.apart", paid, h("small", "no bound is known")), meter([1, "neutral"]));
  const gap = Math.max(0, cost / bound - 1);
  const words =
    gap < 1e-6 ? "at the bound: none is cheaper" : `${finePercent(gap)} above the bound of ${price(bound)}`;
  return h(
    "div.bound",
    h("div.row.apart", paid, h("small", words)),
    meter([bound / cost, "main"], [1 - bound / cost, "third"]),
  );
}

/** The plan's price, as the sum of what is drawn and what is not. */
function reckoning({ cost, packings, unlisted }) {
  const drawn = sum(packings.map((each) => each.nodes * each.price));
  const gone = cost - drawn - unlisted.cost;
  const others = `${count(unlisted.nodes, "node")} in ${count(unlisted.packings, "more packing")}`;
  const rest = [
    unlisted.packings > 0 && ` + ${price(unlisted.cost)} for ${others}`,
    gone > 1e-6 && ` + ${price(gone)} for nodes that are no longer there`,
  ];
  return rest.some(Boolean) && h("p.soft", `${price(cost)} = ${price(drawn)} for these nodes`, rest);
}

export function planCard(cluster, plan, title, mostBoxes, link) {
  const about = h(
    "small",
    `${count(plan.pods, "pod")} · ${plan.packer} packer · ${when(plan)}`,
    link && [" · ", link],
  );
  const others = [...new Set(plan.packings.flatMap(lanesOf))].filter((name) => colourOf(name) === "third");
  return h(
    "section.card.plan",
    h("div.row.apart", h("div", h("h2", title), about), againstBound(plan)),
    h(
      "div.packings",
      plan.packings.map((packing) => drawnPacking(cluster, packing, mostBoxes)),
    ),
    reckoning(plan),
    legend([
      ["main", "CPU"],
      ["second", "Memory"],
      others.length > 0 && ["third", others.map(resourceTitle).join(", ")],
      ["neutral", "DaemonSets"],
      ["unused", "Free"],
      plan.packings.some(({ boxes }) => boxes.some((box) => box.planned)) && ["awaited", "Planned"],
    ]),
  );
}

export async function packingsView(place, cluster) {
  const offset = Math.max(0, parseInt(place.parameters.offset) || 0);
  const { plans, total } = await read(cluster, "overview/packings", { offset, limit: PER_PAGE });
  if (!total)
    return empty("No bought nodes", "Podstow buys nodes when pods fit nowhere and a NodePool allows it.");
  const turn = (title, to) => h("a", { href: addressWith(place, { offset: to || null }) }, title);
  const last = Math.min(offset + PER_PAGE, total);
  return [
    plans.map((plan) => planCard(cluster, plan, `Bought at revision ${number(plan.revision)}`)),
    h(
      "nav.row",
      { "aria-label": "Pages" },
      h(
        "span.soft",
        offset < total
          ? `Packings ${number(offset + 1)}–${number(last)} of ${number(total)}`
          : "No more packings",
      ),
      offset > 0 && turn("Newer", Math.max(0, Math.min(offset, total) - PER_PAGE)),
      last < total && turn("Older", last),
    ),
  ];
}
