// The move that a pod or node had a part in, and why a bought node is still there.

import { h } from "../dom.js";
import { count, moment, price } from "../format.js";
import { card, facts, table, tag } from "../parts.js";

const hourly = (value) => value !== null && `${value < 0 ? "-" : ""}${price(Math.abs(value))} an hour`;

export function moveCard(move, link) {
  const row = (role) => (node) => [
    h("span.soft", role),
    link("node", node.name),
    node.instance_type,
    price(node.price),
  ];
  const rows = [...move.old.map(row("Old")), ...move.new.map(row("New"))];
  return card(
    `Move ${move.name}`,
    tag(move.phase, move.phase === "Failed"),
    facts([
      ["Reason", move.reason],
      ["Moves", count(move.pods, "pod")],
      ["Saving", move.phase !== "Failed" && hourly(move.saving)],
      ["Cause", move.cause],
    ]),
    table(["", "Node", "Type", ["Per hour", "number"]], rows),
  );
}

export function stayingCard({ obstacle, message, until, waste, saving, needed }) {
  return card(
    "Why it is still here",
    tag(obstacle),
    facts([
      ["Because", message],
      ["Until", until && moment(until)],
      ["Waste", hourly(waste)],
      ["Emptying it would save", hourly(saving)],
      ["Its evictions call for", hourly(needed)],
    ]),
  );
}
