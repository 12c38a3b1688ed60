// Why a pod, node or sandbox is as it is: the answer, the evidence, and its own history.

import { addressWith } from "../address.js";
import { read } from "../api.js";
import { h } from "../dom.js";
import { number, requests, when } from "../format.js";
import { card, explainLink, facts, tag } from "../parts.js";
import { moveCard, stayingCard } from "./why-move.js";
import { scoringCards, waitCard } from "./why-pod.js";
import { purchaseCards, sizeCard, tenantsCard } from "./why-node.js";
import { sandboxCards } from "./why-sandbox.js";

function factsCard(found, link) {
  const { decided, deleted, profile } = found;
  const weights = Object.entries(profile?.scorers ?? {});
  const pairs = [
    ["Node", found.node && link("node", found.node)],
    ["Requests", found.requests && requests(found.requests)],
    ["Phase", found.phase],
    ["Pool", found.pool && explainLink(found.cluster, "pool", found.pool)],
    [
      "Pods",
      found.kind === "sandbox" && `${number(found.replicas)} asked for, ${number(found.missing)} missing`,
    ],
    ["Decided", decided && when(decided)],
    ["Revision", decided && number(decided.revision)],
    ["Request", decided?.request && h("code", decided.request)],
    ["Submitter", decided?.submitter],
    ["Deleted", deleted && when(deleted)],
    ["Deleted by", deleted?.submitter],
    ["Profile", profile?.name],
    ["Filters run", profile?.filters.join(", ")],
    ["Weights", weights.map(([scorer, weight]) => `${scorer} ${weight}`).join(", ")],
    ["Evidence", found.evidence],
  ];
  return card("Facts", null, facts(pairs));
}

function timelineCard(place, { timeline, timeline_cut }) {
  const step = (each) => {
    const then = h(
      "a",
      { href: addressWith(place, { at: each.revision }), title: "Explain it as of then" },
      when(each),
    );
    return h(
      "li",
      h("h3", each.type),
      h("p", each.summary),
      h("small", then, each.submitter && ` · ${each.submitter}`),
    );
  };
  const cut = timeline_cut && h("small", "the latest");
  return timeline.length > 0 && card("History", cut, h("ol.timeline", timeline.map(step)));
}

async function holderOf(cluster, { name, revision }) {
  return (await read(cluster, "sandboxes", { pod: name, at: revision })).items[0];
}

export async function explanationView(place, cluster) {
  const { name, at } = place.parameters;
  const found = await read(cluster, `explain/${place.view}`, { name, at });
  const link = (kind, other) => explainLink(cluster.name, kind, other, at);
  const present = h("a", { href: addressWith(place, { at: null }) }, "Show the present");
  const stands = (kind) => found.kind === kind && !found.deleted;
  const [size, tenants, holder] = await Promise.all([
    stands("node") && sizeCard(cluster, found),
    stands("node") && tenantsCard(cluster, found, link),
    stands("pod") && holderOf(cluster, found),
  ]);
  const evidence = [
    size,
    found.staying && stayingCard(found.staying),
    found.move && moveCard(found.move, link),
    found.scoring && scoringCards(found.scoring, link),
    found.waiting && waitCard(found, link),
    found.purchase && purchaseCards(found, link),
    tenants,
    found.kind === "sandbox" && sandboxCards(found, link),
  ];
  const answer = h(
    "section.card.answer",
    h(
      "div.row",
      h("span.soft", found.kind),
      h("h2", found.name),
      tag(found.outcome, found.outcome === "waiting"),
      found.planned && tag("planned"),
      found.deleted && tag("deleted", true),
    ),
    h("p.lead", found.summary),
    holder && h("p", "Held by sandbox ", link("sandbox", holder.name), "."),
    found.notes.map((note) => h("p.note", note)),
  );
  return [
    at && h("p.note", `As of revision ${number(found.revision)}. `, present),
    h(
      "div.split.top-aligned",
      h("div.stack", answer, evidence),
      h("div.stack", factsCard(found, link), timelineCard(place, found)),
    ),
  ];
}
